// Command tutorial keeps a Deployment for each Foo.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/record"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/informer/crdclient"
	"github.com/setpoint/setpoint/reconcile"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	config, err := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	if err != nil {
		return err
	}
	parts, err := build(ctx, config, kubernetes.NewForConfigOrDie(config))
	if err != nil {
		return err
	}
	return reconcile.Run(ctx, parts...)
}

func build(ctx context.Context, config *rest.Config, kube kubernetes.Interface) ([]reconcile.Runner, error) {
	client, err := crdclient.New[*Foo](config, fooResource, crdclient.Options{})
	if err != nil {
		return nil, err
	}
	foos := informer.New(client.Namespace, informer.Options{})
	deployments := informer.New(kube.AppsV1().Deployments, informer.Options{})
	broadcaster := record.NewBroadcaster(record.WithContext(ctx))
	broadcaster.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: kube.CoreV1().Events("")})
	events := broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: "foo"})

	sync := func(ctx context.Context, _ *reconcile.Request, foo *Foo) error {
		d, err := deployments.Get(informer.Key{Namespace: foo.Namespace, Name: foo.Spec.DeploymentName})
		switch {
		case apierrors.IsNotFound(err):
			d, err = deployments.Create(ctx, newDeployment(foo), metav1.CreateOptions{})
		case err != nil: // reported below
		case !metav1.IsControlledBy(d, foo):
			err = reconcile.RetryAfter(fmt.Errorf("deployment %s is not owned by this Foo", d.Name), time.Minute)
		case *d.Spec.Replicas != foo.Spec.Replicas:
			d.Spec.Replicas = &foo.Spec.Replicas
			d, err = deployments.Update(ctx, d, metav1.UpdateOptions{})
		}
		if err == nil && foo.Status.AvailableReplicas != d.Status.AvailableReplicas {
			foo.Status.AvailableReplicas = d.Status.AvailableReplicas
			_, err = foos.UpdateStatus(ctx, foo, metav1.UpdateOptions{})
		}
		if err == nil {
			events.Event(foo, corev1.EventTypeNormal, "Synced", "The Deployment is up to date")
		} else if !apierrors.IsConflict(err) {
			events.Event(foo, corev1.EventTypeWarning, "SyncFailed", err.Error())
		}
		return err
	}
	c, err := reconcile.New("foo", reconcile.For(foos, sync), reconcile.Options{
		Sources: []informer.Source{foos.Changes(informer.GenerationChanged), deployments.Owners(fooKind.GroupKind())},
	})
	return []reconcile.Runner{foos, deployments, c}, err
}

func newDeployment(foo *Foo) *appsv1.Deployment {
	labels := map[string]string{"foo": string(foo.UID)}
	d := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: foo.Namespace, Name: foo.Spec.DeploymentName}}
	d.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(foo, fooKind)}
	d.Spec.Replicas = &foo.Spec.Replicas
	d.Spec.Selector = &metav1.LabelSelector{MatchLabels: labels}
	d.Spec.Template.Labels = labels
	d.Spec.Template.Spec.Containers = []corev1.Container{{Name: "web", Image: "nginx"}}
	return d
}
