// Package leaselabel holds the label by which packages lease and app find a program's Leases.
package leaselabel

// Gate is on each of a program's Leases, with the program's name as its value. It is a stored format.
const Gate = "lease.setpoint.example/gate"
