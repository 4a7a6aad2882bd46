// Command tenants counts objects for a changing set of namespaces, with rights only
// in those namespaces.
//
// A namespace is a tenant while it has the label tenants.setpoint.example/enabled=true.
// A tenant asks for a count with a ConfigMap that has the label
// tenants.setpoint.example/count, and apiVersion and kind in its data. The program
// writes the number of such objects in that namespace to the ConfigMap's count.
//
// It needs list and watch on namespaces, and rights on Leases in its own namespace. In each
// tenant it needs list, watch and update on ConfigMaps, and list and watch on the kinds to count.
package main

import "github.com/setpoint/setpoint/app"

func main() {
	app.Main("tenants", func(a *app.App) error {
		_, err := newCounter(a)
		return err
	})
}
