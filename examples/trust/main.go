// Command trust delivers bundles of CA certificates to the namespaces of a cluster.
//
// The API is in types.go, and the logic begins in bundle.go. This file connects them.
package main

import (
	_ "embed"
	"errors"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/app"
	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/informer/compact"
	"github.com/setpoint/setpoint/informer/crdclient"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/children"
	"github.com/setpoint/setpoint/reconcile/status"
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

//go:embed config/trust.setpoint.example_bundles.yaml
var crd []byte

//go:embed config/manifests.yaml
var webhooks []byte

// revision must rise whenever either manifest changes, so that an old replica does not undo that.
const revision = 1

func main() { app.Main("trust", setup) }

func setup(a *app.App) error {
	client, err := crdclient.New[*Bundle](a.Config, bundleResource, crdclient.Options{})
	if err != nil {
		return err
	}
	bundles := informer.NewCluster(client, informer.Options{})
	o := &operator{
		sourceNamespace: a.Namespace,
		namespaces:      informer.NewCluster(a.Kube.CoreV1().Namespaces(), informer.Options{}),
		configMaps:      informer.New(a.Kube.CoreV1().ConfigMaps, informer.Options{Store: compact.Store()}), // all of the cluster's
		secrets:         informer.New(a.Kube.CoreV1().Secrets, informer.Options{Namespaces: []string{a.Namespace}}),
	}
	a.Add(bundles, o.namespaces, o.configMaps, o.secrets)
	o.targets, err = children.New(o.configMaps, children.Options{Kind: corev1.SchemeGroupVersion.WithKind("ConfigMap"), Owner: bundleKind})

	deliver := status.Keep(bundles, status.Options[*Bundle]{
		Conditions:         func(b *Bundle) *[]metav1.Condition { return &b.Status.Conditions },
		ObservedGeneration: func(b *Bundle) *int64 { return &b.Status.ObservedGeneration },
		Events:             a.Events,
	}, o.deliver)
	validators := map[string]http.Handler{"validate.trust.setpoint.example": admission.Validate(validate)}
	return errors.Join(err,
		a.Controller("bundle", reconcile.For(bundles, deliver), reconcile.Options{Sources: []informer.Source{bundles.Changes()}}),
		a.Webhook(webhook.ServerOptions{
			CRDs:      []webhook.CRD{{Manifest: crd, Revision: revision}},
			Admission: []webhook.Admission{{Manifest: webhooks, Handlers: validators, Revision: revision}},
		}))
}
