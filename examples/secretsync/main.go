// +groupName=secretsync.setpoint.example
// +versionName=v1

// Command secretsync fetches secrets from an outside provider on a timer, puts them in
// Secrets, and restarts the Deployments that use those.
//
// The API is in types.go, and the logic begins in sync.go. This file connects them.
package main

import (
	_ "embed"
	"errors"
	"flag"
	"net/http"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/app"
	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile/children"
	"github.com/setpoint/setpoint/reconcile/status"
	"github.com/setpoint/setpoint/webhook"
)

//go:generate controller-gen object crd rbac:roleName=secretsync paths=. output:dir=config output:object:dir=.

// The controller's rights:
// +kubebuilder:rbac:groups=secretsync.setpoint.example,resources=secretsyncs,verbs=list;watch;patch
// +kubebuilder:rbac:groups=secretsync.setpoint.example,resources=secretsyncs/status,verbs=patch
// +kubebuilder:rbac:groups=secretsync.setpoint.example,resources=secretsyncs/finalizers,verbs=update
// +kubebuilder:rbac:groups="",resources=secrets,verbs=list;watch;create;patch;delete
// +kubebuilder:rbac:groups="",resources=namespaces,verbs=list;watch
// +kubebuilder:rbac:groups=apps,resources=deployments,verbs=list;watch;update
// +kubebuilder:rbac:groups="",resources=events,verbs=create;patch
//
// Those of the lease, and to install the CRD:
// +kubebuilder:rbac:groups=coordination.k8s.io,resources=leases,verbs=get;list;watch;create;update;delete,namespace=secretsync
// +kubebuilder:rbac:groups=apiextensions.k8s.io,resources=customresourcedefinitions,resourceNames=secretsyncs.secretsync.setpoint.example,verbs=get;watch;create;patch

//go:embed config/secretsync.setpoint.example_secretsyncs.yaml
var crd []byte

func main() {
	p := &provider{client: &http.Client{Timeout: 10 * time.Second}}
	flag.StringVar(&p.url, "provider-url", "", "the base URL of the provider (required)")
	app.Main("secretsync", func(a *app.App) error { return setup(a, p) })
}

func setup(a *app.App, p *provider) error {
	app.Define[*SecretSync](a, crd, "v1")
	syncs := app.Watch[*SecretSync](a, informer.Options{})
	// A namespace that is taken off the list loses its copy even while another write fails, hence PruneAlways.
	c := controller{
		provider:    p,
		namespaces:  app.Watch[*corev1.Namespace](a, informer.Options{}),
		deployments: app.Watch[*appsv1.Deployment](a, informer.Options{}),
		created:     app.Own[*corev1.Secret](a, syncs, children.Options{Name: "secretsync/target"}),
		copies:      app.Own[*corev1.Secret](a, syncs, children.Options{Name: "secretsync/copy", Anywhere: true, PruneAlways: true}),
		merged:      app.Patch[*corev1.Secret](a, syncs, children.Options{}),
	}
	c.users = c.deployments.NewIndex(secretsUsedBy)
	steps := app.Steps[*SecretSync]{
		Apply:  c.sync,
		Status: status.Options[*SecretSync]{Paused: func(s *SecretSync) bool { return s.Spec.Paused }},
	}
	return errors.Join(p.check(), app.Reconcile(a, syncs, steps), a.Webhook(webhook.ServerOptions{CRDs: []webhook.CRD{{Manifest: crd}}}))
}
