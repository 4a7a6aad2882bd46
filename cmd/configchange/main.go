package main

import (
	"github.com/setpoint/setpoint/app"
	"github.com/setpoint/setpoint/cmd/configchange/internal/api"
	"github.com/setpoint/setpoint/cmd/configchange/internal/rollout"
	"github.com/setpoint/setpoint/webhook"
)

func main() { app.Main("configchange", setup) }

func setup(a *app.App) error {
	if err := rollout.Add(a); err != nil {
		return err
	}
	converter, err := api.NewConverter(nil)
	if err != nil {
		return err
	}
	return a.Webhook(webhook.ServerOptions{CRDs: []webhook.CRD{{Manifest: api.Manifest, Revision: api.Revision, Handler: converter}}})
}
