// Command operatorours is the benchmark's operator as the tutorial teaches it, with default options.
package main

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/app"
	"github.com/setpoint/setpoint/bench/operatorcmd/foo"
	"github.com/setpoint/setpoint/bench/operatorcmd/probe"
	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/children"
	"github.com/setpoint/setpoint/reconcile/status"
)

var reruns = make(chan informer.Key)

func main() {
	go probe.Serve(func(name string) { reruns <- informer.Key{Namespace: metav1.NamespaceDefault, Name: name} })
	app.Main("foo", setup)
}

func setup(a *app.App) error {
	app.Define[*foo.Foo](a, foo.CRD, "v1")
	foos := app.Watch[*foo.Foo](a, informer.Options{})
	c := controller{
		settings:    app.Watch[*corev1.ConfigMap](a, informer.Options{}),
		configs:     app.Own[*corev1.ConfigMap](a, foos, children.Options{}),
		services:    app.Own[*corev1.Service](a, foos, children.Options{}),
		deployments: app.Own[*appsv1.Deployment](a, foos, children.Options{}),
	}
	return app.Reconcile(a, foos, app.Steps[*foo.Foo]{
		Apply:   c.sync,
		Options: reconcile.Options{Sources: []informer.Source{informer.Channel(reruns)}},
	})
}

type controller struct {
	settings    *informer.Informer[*corev1.ConfigMap]
	configs     *children.Set[*corev1.ConfigMap]
	services    *children.Set[*corev1.Service]
	deployments *children.Set[*appsv1.Deployment]
}

func (c controller) sync(ctx context.Context, _ *reconcile.Request, f *foo.Foo) error {
	defer probe.Ran()
	settings, err := c.settings.Track(ctx).Get(informer.Key{Namespace: f.Namespace, Name: f.Spec.ConfigMapName})
	if err != nil {
		return err
	}
	name := metav1.ObjectMeta{Name: f.Name}
	cm, s, d := &corev1.ConfigMap{ObjectMeta: name}, &corev1.Service{ObjectMeta: name}, &appsv1.Deployment{ObjectMeta: name}
	foo.FillConfigMap(cm, f)
	foo.FillService(s, f)
	foo.FillDeployment(d, f, settings)
	if _, err := c.configs.Apply(ctx, f, cm); err != nil {
		return err
	}
	if _, err := c.services.Apply(ctx, f, s); err != nil {
		return err
	}
	if d, err = c.deployments.Apply(ctx, f, d); err != nil {
		return err
	}
	f.Status.AvailableReplicas = d.Status.AvailableReplicas
	if !foo.RolledOut(d) {
		status.Progressing(ctx, "RollingOut", "Deployment "+d.Name+" is rolling out")
	}
	return nil
}
