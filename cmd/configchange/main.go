// Command configchange is Setpoint's reference operator. It rolls out a new
// numbered version of an application whenever its pod template changes.
//
// The logic is in internal/rollout, and the API in internal/api. This file only
// hands them to package app, which adds the flags, the lease, probes and metrics.
package main

import (
	"github.com/setpoint/setpoint/app"
	"github.com/setpoint/setpoint/cmd/configchange/internal/api"
	v1 "github.com/setpoint/setpoint/cmd/configchange/internal/api/v1"
	"github.com/setpoint/setpoint/cmd/configchange/internal/rollout"
	"github.com/setpoint/setpoint/informer/crdclient"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/webhook"
)

func main() { app.Main("configchange", setup) }

func setup(a *app.App) error {
	configs, err := crdclient.New[*v1.DeploymentConfig](a.Config, v1.Resource, crdclient.Options{})
	if err != nil {
		return err
	}
	op, err := rollout.New(rollout.Clients{
		Configs: configs.Namespace, Apps: a.Kube.AppsV1(), Dynamic: a.Dynamic, Mapper: a.Mapper, Events: a.Events,
		NewController: a.NewController,
	}, reconcile.Options{})
	if err != nil {
		return err
	}
	a.Add(op.Configs, op.ReplicaSets, op.PodMonitors)

	converter, err := api.NewConverter(nil)
	if err != nil {
		return err
	}
	return a.Webhook(webhook.ServerOptions{CRDs: []webhook.CRD{{Manifest: api.Manifest, Revision: api.Revision, Handler: converter}}})
}
