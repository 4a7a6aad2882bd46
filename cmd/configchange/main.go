// Command configchange is Setpoint's reference operator. It rolls out a new
// numbered version of an application whenever its pod template changes.
//
// The logic is in internal/rollout, and the API in internal/api. This file only
// hands them to package app, which adds the flags, the lease, probes and metrics.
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
