// Clientset is the job on Setpoint with client-go's generated clientset.
package main

import (
	"context"

	"k8s.io/client-go/kubernetes"

	"github.com/setpoint/setpoint/bench/wholecmd/job"
	"github.com/setpoint/setpoint/bench/wholecmd/ours"
	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
)

func main() { job.Main(run) }

func run(ctx context.Context, j *job.Job) error {
	kube, err := kubernetes.NewForConfig(j.Config)
	if err != nil {
		return err
	}
	configs := informer.New(kube.CoreV1().ConfigMaps, informer.Options{})
	secrets := informer.New(kube.CoreV1().Secrets, informer.Options{})
	c, err := ours.Controller(j, configs, secrets, nil)
	if err != nil {
		return err
	}
	return reconcile.Run(ctx, configs, secrets, c)
}
