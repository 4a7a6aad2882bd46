// Peer is the job on controller-runtime. Its metrics server is off, as Setpoint
// runs none here; protobuf and streaming lists are its defaults too.
package main

import (
	"context"
	"flag"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/setpoint/setpoint/bench/wholecmd/job"
)

var consistent = flag.Bool("read-your-writes", false, "turn on the client's read-your-writes consistency")

func main() { job.Main(run) }

func run(ctx context.Context, j *job.Job) error {
	log.SetLogger(klog.Background())
	mgr, err := manager.New(j.Config, manager.Options{
		Metrics: metricsserver.Options{BindAddress: "0"},
		Client:  client.Options{Cache: &client.CacheOptions{EnableReadYourWritesConsistency: consistent}},
	})
	if err != nil {
		return err
	}
	if err := mgr.GetFieldIndexer().IndexField(ctx, &corev1.Secret{}, "owner", func(s client.Object) []string { return job.Owner(s) }); err != nil {
		return err
	}
	err = builder.ControllerManagedBy(mgr).
		For(&corev1.ConfigMap{}).
		Owns(&corev1.Secret{}).
		WithOptions(controller.Options{MaxConcurrentReconciles: job.Workers}).
		Complete(reconcile.Func(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
			return reconcile.Result{}, reconcileOne(ctx, j, mgr.GetClient(), req.NamespacedName)
		}))
	if err != nil {
		return err
	}
	return mgr.Start(ctx)
}

func reconcileOne(ctx context.Context, j *job.Job, c client.Client, key client.ObjectKey) error {
	cm := &corev1.ConfigMap{}
	if err := c.Get(ctx, key, cm); err != nil {
		return client.IgnoreNotFound(err)
	}
	if cm.Labels[job.ParentLabel] != "" {
		var children corev1.SecretList
		if err := c.List(ctx, &children, client.MatchingFields{"owner": string(cm.UID)}); err != nil {
			return err
		}
		if len(children.Items) == 0 {
			if err := c.Create(ctx, job.Child(cm)); err != nil {
				return err
			}
		}
		if !metav1.HasAnnotation(cm.ObjectMeta, job.ReadyAnnotation) {
			metav1.SetMetaDataAnnotation(&cm.ObjectMeta, job.ReadyAnnotation, "true")
			return c.Update(ctx, cm)
		}
	}
	j.Settled(cm)
	return nil
}
