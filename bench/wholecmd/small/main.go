// Small is the job on Setpoint with crdclient, so that it links no clientset.
package main

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/bench/wholecmd/job"
	"github.com/setpoint/setpoint/bench/wholecmd/ours"
	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/informer/crdclient"
	"github.com/setpoint/setpoint/reconcile"
)

func main() { job.Main(run) }

func run(ctx context.Context, j *job.Job) error {
	configClient, err := crdclient.New[*corev1.ConfigMap](j.Config, corev1.SchemeGroupVersion.WithResource("configmaps"), crdclient.Options{})
	if err != nil {
		return err
	}
	secretClient, err := crdclient.New[*corev1.Secret](j.Config, corev1.SchemeGroupVersion.WithResource("secrets"), crdclient.Options{})
	if err != nil {
		return err
	}
	configs := informer.New(configClient.Namespace, informer.Options{})
	secrets := informer.New(secretClient.Namespace, informer.Options{})
	c, err := ours.Controller(j, configs, secrets, nil)
	if err != nil {
		return err
	}
	return reconcile.Run(ctx, configs, secrets, c)
}
