package children_test

import (
	"context"
	"crypto/rand"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile/children"
)

// keepPassword generates the owner's password once, and from then on sends the stored one.
func keepPassword(ctx context.Context, secrets *children.Set[*corev1.Secret], owner metav1.Object) error {
	existing, err := secrets.Of(ctx, owner)
	if err != nil {
		return err
	}
	password := rand.Text()
	if len(existing) > 0 {
		password = string(existing[0].Data["password"])
	}
	return secrets.Sync(ctx, owner, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: owner.GetName()},
		StringData: map[string]string{"password": password},
	})
}

// After a lost reply or a change of leader, the server has a child that the cache lacks.
func TestAChildThatTheRunCouldNotSeeIsNotOverwritten(t *testing.T) {
	r := &rig{}
	r.fn = func(ctx context.Context, cm *corev1.ConfigMap) error { return keepPassword(ctx, r.set, cm) }
	with(t, r, func(t *testing.T, r *rig) {
		r.DelayWatch("configmaps", time.Second)
		r.DelayWatch("secrets", 5*time.Second)
		first := &corev1.Secret{ObjectMeta: named("web"), Data: map[string][]byte{"password": []byte("first")}}
		first.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(r.own(), configKind)}
		first.Annotations = map[string]string{mark: "1 secrets"}
		r.Add(first)
		r.Settle()
		assert.Equal(t, "first", string(r.get("web").Data["password"]))
	})
}

func TestAChildThatHasLostTheSelectorsLabelIsStillRepaired(t *testing.T) {
	r := &rig{cache: informer.Options{LabelSelector: "ours"}}
	r.fn = func(ctx context.Context, cm *corev1.ConfigMap) error {
		want := secret("a", "1")
		want.Labels = map[string]string{"ours": "yes"}
		return r.set.Sync(ctx, cm, want)
	}
	with(t, r, func(t *testing.T, r *rig) {
		r.own()
		r.Settle()
		r.patch("a", `{"metadata":{"labels":null}}`)
		r.Settle()
		require.Equal(t, map[string]string{"ours": "yes"}, r.get("a").Labels)
	})
}
