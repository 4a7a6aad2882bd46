// +groupName=recipes.setpoint.example
// +versionName=v1

// Package recipes holds the code of those recipes in docs/recipes.md that no other example shows.
// It is the set-up function of an operator with two kinds, and has no main.
package recipes

import (
	_ "embed"
	"errors"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/app"
	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile/children"
)

//go:generate controller-gen object crd paths=. output:dir=config output:object:dir=.

var (
	//go:embed config/recipes.setpoint.example_buckets.yaml
	bucketCRD []byte
	//go:embed config/recipes.setpoint.example_archives.yaml
	archiveCRD []byte
)

// Setup adds a controller for Buckets, and one for Archives.
func Setup(a *app.App, cloud Cloud) error {
	app.Define[*Bucket](a, bucketCRD, "v1")
	app.Define[*Archive](a, archiveCRD, "v1")
	buckets := app.Watch[*Bucket](a, informer.Options{})
	archives := app.Watch[*Archive](a, informer.Options{})
	secretNames := app.Watch[*metav1.PartialObjectMetadata](a, informer.Options{
		Kind:              informer.Kind{GroupVersionKind: corev1.SchemeGroupVersion.WithKind("Secret"), Resource: "secrets", Namespaced: true},
		Transform:         func(o metav1.Object) { o.SetAnnotations(nil) }, // kubectl apply keeps a copy of the values there
		DropManagedFields: true,
	})
	c := archiver{kube: a.Kube, buckets: buckets, secretNames: secretNames, settings: app.Own[*corev1.Secret](a, archives, children.Options{})}
	return errors.Join(
		app.Reconcile(a, buckets, app.Steps[*Bucket]{Apply: cloud.put, Cleanup: cloud.remove, Finalizer: "recipes.setpoint.example/bucket"}),
		app.Reconcile(a, archives, app.Steps[*Archive]{Apply: c.sync}),
	)
}
