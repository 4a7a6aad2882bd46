// Package ours is the job on Setpoint, apart from the choice of clients.
package ours

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/bench/wholecmd/job"
	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
)

// Controller returns the job's controller. The gate may be nil.
func Controller(j *job.Job, configs *informer.Informer[*corev1.ConfigMap], secrets *informer.Informer[*corev1.Secret], gate reconcile.Gate) (*reconcile.Controller, error) {
	byOwner := secrets.NewIndex(func(s *corev1.Secret) []string { return job.Owner(s) })
	run := func(ctx context.Context, _ *reconcile.Request, cm *corev1.ConfigMap) error {
		if cm.Labels[job.ParentLabel] != "" {
			children, err := byOwner.List(string(cm.UID))
			if err != nil {
				return err
			}
			if len(children) == 0 {
				if _, err := secrets.Create(ctx, job.Child(cm), metav1.CreateOptions{}); err != nil {
					return err
				}
			}
			if !metav1.HasAnnotation(cm.ObjectMeta, job.ReadyAnnotation) {
				metav1.SetMetaDataAnnotation(&cm.ObjectMeta, job.ReadyAnnotation, "true")
				_, err := configs.Update(ctx, cm, metav1.UpdateOptions{})
				return err
			}
		}
		j.Settled(cm)
		return nil
	}
	return reconcile.New("job", reconcile.For(configs, run), reconcile.Options{
		Sources: []informer.Source{configs.Changes(), secrets.Owners(schema.GroupKind{Kind: "ConfigMap"})},
		Workers: job.Workers,
		Gate:    gate,
	})
}
