package main

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/children"
	"github.com/setpoint/setpoint/reconcile/status"
)

type operator struct {
	sourceNamespace string
	namespaces      *informer.Informer[*corev1.Namespace]
	configMaps      *informer.Informer[*corev1.ConfigMap]
	secrets         *informer.Informer[*corev1.Secret]
	targets         *children.Set[*corev1.ConfigMap]
}

// deliver makes the cluster agree with one Bundle. Every read is tracked, so it runs
// again whenever a source, a namespace or one of its ConfigMaps changes.
//
// If it returns early, the ConfigMaps keep the last good certificates.
func (o *operator) deliver(ctx context.Context, _ *reconcile.Request, b *Bundle) error {
	if problems := b.problems(); len(problems) > 0 { // stored while the webhook was not installed
		return fatal("Invalid", problems.ToAggregate())
	}
	certificates, err := o.collect(ctx, b.Spec.Sources)
	if err != nil {
		return err
	}
	if len(certificates) == 0 {
		return fatal("NoCertificates", errors.New("no object matches the sources"))
	}
	merged, err := cert.EncodeCertificates(certificates...)
	if err != nil {
		return err
	}

	selector, err := metav1.LabelSelectorAsSelector(&b.Spec.Target.NamespaceSelector)
	if err != nil {
		return err
	}
	namespaces, err := o.namespaces.Track(ctx).List("", selector)
	if err != nil {
		return err
	}
	data := map[string]string{b.Spec.Target.Key: string(merged)}
	var want []*corev1.ConfigMap
	for _, ns := range namespaces {
		if ns.DeletionTimestamp == nil { // the server refuses new objects in the others
			want = append(want, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: ns.Name, Name: b.Name}, Data: data})
		}
	}
	if err := o.targets.Sync(ctx, b, want...); err != nil {
		return err
	}
	b.Status.Certificates, b.Status.Namespaces = int32(len(certificates)), int32(len(want))
	return nil
}

// fatal is for a failure that no retry will mend. The Bundle is reported as stalled,
// and runs again when something that it has read changes.
func fatal(reason string, err error) error { return reconcile.Fatal(status.Reason(reason, err)) }
