// Command tutorial keeps a Deployment for each Foo.
package main

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/app"
	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/children"
	"github.com/setpoint/setpoint/reconcile/status"
)

//go:embed crd.yaml
var crd []byte

func main() { app.Main("foo", setup) }

func setup(a *app.App) error {
	app.Define[*Foo](a, crd, "v1")
	foos := app.Watch[*Foo](a, informer.Options{})
	c := controller{
		configs:     app.Watch[*corev1.ConfigMap](a, informer.Options{}),
		deployments: app.Own[*appsv1.Deployment](a, foos, children.Options{}),
	}
	return app.Reconcile(a, foos, app.Steps[*Foo]{Apply: c.sync})
}

type controller struct {
	configs     *informer.Informer[*corev1.ConfigMap]
	deployments *children.Set[*appsv1.Deployment]
}

func (c controller) sync(ctx context.Context, _ *reconcile.Request, foo *Foo) error {
	want := newDeployment(foo)
	if name := foo.Spec.ConfigMapName; name != "" {
		config, err := c.configs.Track(ctx).Get(informer.Key{Namespace: foo.Namespace, Name: name})
		if apierrors.IsNotFound(err) {
			return reconcile.Fatal(status.Reason("ConfigMapMissing", err))
		}
		if err != nil {
			return err
		}
		useConfig(&want.Spec.Template, config)
	}

	d, err := c.deployments.Apply(ctx, foo, want)
	if err != nil {
		return err
	}

	foo.Status.AvailableReplicas = d.Status.AvailableReplicas
	if !rolledOut(d) {
		status.Progressing(ctx, "RollingOut", fmt.Sprintf("Deployment %s is rolling out", d.Name))
	}
	return nil
}

func newDeployment(foo *Foo) *appsv1.Deployment {
	labels := map[string]string{"foo": string(foo.UID)}
	d := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: foo.Spec.DeploymentName}}
	d.Spec.Replicas = &foo.Spec.Replicas
	d.Spec.Selector = &metav1.LabelSelector{MatchLabels: labels}
	d.Spec.Template.Labels = labels
	d.Spec.Template.Spec.Containers = []corev1.Container{{Name: "web", Image: "nginx"}}
	return d
}

// useConfig gives the pods their environment. A pod reads that only when it starts, so
// the template also gets a digest of the data: when that changes, the pods are replaced.
func useConfig(template *corev1.PodTemplateSpec, config *corev1.ConfigMap) {
	source := &corev1.ConfigMapEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: config.Name}}
	template.Spec.Containers[0].EnvFrom = []corev1.EnvFromSource{{ConfigMapRef: source}}
	digest := sha256.Sum256(fmt.Appendf(nil, "%q", config.Data)) // fmt sorts a map's keys
	template.Annotations = map[string]string{"tutorial.example/config": fmt.Sprintf("%x", digest)}
}

// rolledOut reports whether all the pods are of the current template, and available.
func rolledOut(d *appsv1.Deployment) bool {
	s, want := d.Status, *d.Spec.Replicas
	return s.ObservedGeneration == d.Generation && s.Replicas == want && s.UpdatedReplicas == want && s.AvailableReplicas == want
}
