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

// restore deletes the owner and its Secret web, and makes them anew as a backup tool does:
// with new UIDs, no references, and itself as the only manager.
func (r *rig) restore(edit func(*corev1.Secret)) {
	saved := r.get("web")
	require.NoError(r.t, r.Kube.CoreV1().ConfigMaps("shop").Delete(r.t.Context(), "web", metav1.DeleteOptions{}))
	r.remove("web")
	saved.ObjectMeta = metav1.ObjectMeta{Namespace: "shop", Name: "web", Labels: saved.Labels, Annotations: saved.Annotations}
	edit(saved)
	r.Add(saved)
	r.own()
}

func TestAGeneratedValueSurvives(t *testing.T) {
	for name, c := range map[string]struct {
		rig     *rig
		trouble func(*rig)
	}{
		"a restore":            {&rig{}, func(r *rig) { r.restore(func(*corev1.Secret) {}) }},
		"a restore with Adopt": {&rig{opts: children.Options{Adopt: true}}, func(r *rig) { r.restore(func(*corev1.Secret) {}) }},
		"an adoption":          {&rig{opts: children.Options{Adopt: true}}, func(r *rig) { r.restore(func(s *corev1.Secret) { s.Annotations = nil }) }},
		"a lost reference":     {&rig{opts: children.Options{Adopt: true}}, func(r *rig) { r.patch("web", `{"metadata":{"ownerReferences":null}}`) }},
		"a lost mark":          {&rig{}, func(r *rig) { r.patch("web", `{"metadata":{"annotations":null}}`) }},
		"a lost label":         {&rig{cache: informer.Options{LabelSelector: "ours"}}, func(r *rig) { r.patch("web", `{"metadata":{"labels":null}}`) }},
	} {
		t.Run(name, func(t *testing.T) {
			c.rig.fn = func(ctx context.Context, cm *corev1.ConfigMap) error {
				return keepLabelledPassword(ctx, c.rig.set, cm, func() {})
			}
			with(t, c.rig, func(t *testing.T, r *rig) {
				r.own()
				r.Settle()
				before := r.get("web").Data
				r.Stop()
				c.trouble(r)
				r.Restart()
				r.Settle()
				require.NoError(t, r.lastError())
				assert.Equal(t, before, r.get("web").Data)
				assert.True(t, metav1.IsControlledBy(r.get("web"), r.own()))
			})
		})
	}
}

// keepLabelledPassword is keepPassword, which calls between after Of.
func keepLabelledPassword(ctx context.Context, secrets *children.Set[*corev1.Secret], owner *corev1.ConfigMap, between func()) error {
	existing, err := secrets.Of(ctx, owner)
	if err != nil {
		return err
	}
	want := secret("web", rand.Text())
	if len(existing) > 0 {
		want = secret("web", string(existing[0].Data["value"]))
	}
	want.Labels, want.Annotations = map[string]string{"ours": "yes"}, owner.Data
	between()
	return secrets.Sync(ctx, owner, want)
}

func TestAGeneratedValueSurvivesAnEventBetweenOfAndSync(t *testing.T) {
	r := &rig{}
	r.fn = func(ctx context.Context, cm *corev1.ConfigMap) error {
		return keepLabelledPassword(ctx, r.set, cm, func() { time.Sleep(2 * time.Second) })
	}
	with(t, r, func(t *testing.T, r *rig) {
		var first string
		r.onRequest = func(_ string, done bool) error {
			if done && first == "" {
				first = r.stored()
				return assert.AnError
			}
			return nil
		}
		r.DelayWatch("secrets", time.Second)
		r.own()
		r.Settle()
		assert.Equal(t, first, r.stored())
	})
}

func TestARotationThatTheCacheLacksSurvives(t *testing.T) {
	r := &rig{}
	r.fn = func(ctx context.Context, cm *corev1.ConfigMap) error {
		return keepLabelledPassword(ctx, r.set, cm, func() {})
	}
	with(t, r, func(t *testing.T, r *rig) {
		r.own()
		r.Settle()
		r.DelayWatch("secrets", time.Minute)
		r.patch("web", drift)
		r.own("note=new")
		r.Advance(time.Hour)
		assert.Equal(t, "web=9 new", r.stored()+" "+r.get("web").Annotations["note"])
	})
}
