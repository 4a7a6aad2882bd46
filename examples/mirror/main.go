// Command mirror is the README's controller. It keeps a Secret beside each
// ConfigMap that is labelled mirror=true.
package main

import "github.com/setpoint/setpoint/app"

func main() { app.Main("mirror", setup) }
