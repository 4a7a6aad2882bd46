// Full is the job on Setpoint with crdclient, leader election and the REST mapper.
package main

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/bench/wholecmd/job"
	"github.com/setpoint/setpoint/bench/wholecmd/ours"
	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/informer/crdclient"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/lease"
	"github.com/setpoint/setpoint/restmapper"
)

func main() { job.Main(run) }

func run(ctx context.Context, j *job.Job) error {
	server, err := discovery.NewDiscoveryClientForConfig(j.Config)
	if err != nil {
		return err
	}
	mapper := restmapper.New(server, restmapper.Options{})
	configs, err := watch[*corev1.ConfigMap](j.Config, mapper, "ConfigMap")
	if err != nil {
		return err
	}
	secrets, err := watch[*corev1.Secret](j.Config, mapper, "Secret")
	if err != nil {
		return err
	}
	gate, err := lease.New(j.Config, lease.Options{Namespace: job.Namespace, Name: "job"})
	if err != nil {
		return err
	}
	c, err := ours.Controller(j, configs, secrets, gate)
	if err != nil {
		return err
	}
	return reconcile.Run(ctx, configs, secrets, gate, c)
}

func watch[T crdclient.Object](config *rest.Config, mapper *restmapper.Mapper, kind string) (*informer.Informer[T], error) {
	mapping, err := mapper.RESTMapping(schema.GroupKind{Kind: kind})
	if err != nil {
		return nil, err
	}
	client, err := crdclient.New[T](config, mapping.Resource, crdclient.Options{})
	if err != nil {
		return nil, err
	}
	return informer.New(client.Namespace, informer.Options{}), nil
}
