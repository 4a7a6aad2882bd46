// Command trust delivers bundles of CA certificates to the namespaces of a cluster.
//
// The API is in types.go, and the logic begins in bundle.go. This file connects them.
package main

import (
	_ "embed"
	"errors"
	"net/http"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/app"
	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile/children"
	"github.com/setpoint/setpoint/webhook"
	"github.com/setpoint/setpoint/webhook/admission"
)

//go:generate controller-gen object crd webhook rbac:roleName=trust paths=. output:dir=config output:object:dir=.

// The controller's rights:
// +kubebuilder:rbac:groups=trust.setpoint.example,resources=bundles,verbs=list;watch
// +kubebuilder:rbac:groups=trust.setpoint.example,resources=bundles/status,verbs=patch
// +kubebuilder:rbac:groups=trust.setpoint.example,resources=bundles/finalizers,verbs=update
// +kubebuilder:rbac:groups="",resources=namespaces,verbs=list;watch
// +kubebuilder:rbac:groups="",resources=configmaps,verbs=list;watch;create;patch;delete
// +kubebuilder:rbac:groups="",resources=events,verbs=create;patch
// +kubebuilder:rbac:groups="",resources=secrets,verbs=list;watch,namespace=trust
//
// Those of the lease and the webhook server:
// +kubebuilder:rbac:groups=coordination.k8s.io,resources=leases,verbs=get;list;watch;create;update;delete,namespace=trust
// +kubebuilder:rbac:groups="",resources=secrets,verbs=create,namespace=trust
// +kubebuilder:rbac:groups="",resources=secrets,resourceNames=trust-webhook,verbs=get;update,namespace=trust
// +kubebuilder:rbac:groups=apiextensions.k8s.io,resources=customresourcedefinitions,resourceNames=bundles.trust.setpoint.example,verbs=get;watch;create;patch
// +kubebuilder:rbac:groups=admissionregistration.k8s.io,resources=validatingwebhookconfigurations,resourceNames=trust,verbs=get;watch;create;patch
// +kubebuilder:rbac:groups=admissionregistration.k8s.io,resources=mutatingwebhookconfigurations;validatingwebhookconfigurations,verbs=list

//go:embed config/trust.setpoint.example_bundles.yaml
var crd []byte

//go:embed config/manifests.yaml
var webhooks []byte

// revision is raised to roll the CRD or the webhooks back to an earlier manifest.
// A new manifest needs no higher one. Never lower it.
const revision = 1

func main() { app.Main("trust", setup) }

func setup(a *app.App) error {
	app.Define[*Bundle](a, crd, "v1")
	bundles := app.Watch[*Bundle](a, informer.Options{})
	o := &operator{
		sourceNamespace: a.Namespace,
		namespaces:      app.Watch[*corev1.Namespace](a, informer.Options{}),
		configMaps:      app.Watch[*corev1.ConfigMap](a, informer.Options{}),
		secrets:         app.Watch[*corev1.Secret](a, informer.Options{Namespaces: []string{a.Namespace}}),
		targets:         app.Own[*corev1.ConfigMap](a, bundles, children.Options{}),
	}
	validators := map[string]http.Handler{"validate.trust.setpoint.example": admission.Validate(validate)}
	return errors.Join(
		app.Reconcile(a, bundles, app.Steps[*Bundle]{Apply: o.deliver}),
		a.Webhook(webhook.ServerOptions{
			CRDs:      []webhook.CRD{{Manifest: crd, Revision: revision}},
			Admission: []webhook.Admission{{Manifest: webhooks, Handlers: validators, Revision: revision}},
		}))
}
