//go:build !linux

package controlplane

import "os/exec"

// tether leaves the child in its parent's process group: with no parent-death
// signal, Ctrl-C has to reach it directly.
func tether(*exec.Cmd) {}
