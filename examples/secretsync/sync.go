package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/children"
	"github.com/setpoint/setpoint/reconcile/status"
)

// acceptLabel is on a Namespace, and names the one from which it takes copies. Without it,
// anyone who may create a SecretSync could put Secrets in every namespace.
const acceptLabel = "secretsync.setpoint.example/accept-from"

type controller struct {
	provider    *provider
	namespaces  *informer.Informer[*corev1.Namespace]
	deployments *informer.Informer[*appsv1.Deployment]
	users       *informer.Index[*appsv1.Deployment] // by the names of the Secrets that they use
	created     *children.Set[*corev1.Secret]
	copies      *children.Set[*corev1.Secret]
	merged      *children.Patches[*corev1.Secret]
}

// sync fetches the values of one SecretSync, and delivers them. If the provider fails, it
// returns before any Sync, so the last values stay.
func (c controller) sync(ctx context.Context, req *reconcile.Request, s *SecretSync) error {
	interval := time.Duration(s.Spec.RefreshSeconds) * time.Second
	req.RequeueAfter(wait.Jitter(interval, 0.1))
	fetched, err := c.provider.fetch(ctx, s.Namespace, s.Spec.Source)
	if err != nil {
		return err
	}
	return errors.Join(c.deliver(ctx, s, fetched), c.copy(ctx, s, fetched))
}

// deliver writes the target, and only then restarts its users, so that new pods get the new values.
func (c controller) deliver(ctx context.Context, s *SecretSync, fetched secret) error {
	write := c.created.Sync
	if s.Spec.Merge { // immutable, so the other of the two has nothing to remove
		write = c.merged.Sync
	}
	want := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: s.Spec.Target}, StringData: fetched.Values}
	if err := write(ctx, s, want); err != nil {
		return err
	}
	s.Status.Version = fetched.Version
	return c.restartUsers(ctx, s)
}

// copy keeps the values in each listed namespace that accepts them, and in no other.
func (c controller) copy(ctx context.Context, s *SecretSync, fetched secret) error {
	accepting, err := c.namespaces.Track(ctx).List("", labels.SelectorFromSet(labels.Set{acceptLabel: s.Namespace}))
	if err != nil {
		return err
	}
	accepts := map[string]bool{}
	for _, namespace := range accepting {
		accepts[namespace.Name] = namespace.Name != s.Namespace && namespace.DeletionTimestamp == nil
	}
	var want []*corev1.Secret
	for _, namespace := range s.Spec.CopyTo {
		if !accepts[namespace] {
			status.Progressing(ctx, "NotAccepted", fmt.Sprintf("namespace %s does not accept copies from %s", namespace, s.Namespace))
			continue
		}
		want = append(want, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: s.Spec.Target}, StringData: fetched.Values})
	}
	return c.copies.Sync(ctx, s, want...)
}
