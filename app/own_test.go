package app_test

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/app"
	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/children"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

// An ownerProgram gives each ConfigMap a Secret for each of its keys.
type ownerProgram struct {
	name          string // the default is shop
	opts          children.Options
	steps         app.Steps[*corev1.ConfigMap]
	before, after func(*app.App) // around its call of Own

	secrets *informer.Informer[*corev1.Secret]
}

func (p *ownerProgram) start(h *reconciletest.Harness) {
	h.Start(func(c reconciletest.Clients) ([]reconcile.Runner, error) {
		parts, err := app.Parts(cmp.Or(p.name, "shop"), c.Config, func(a *app.App) error {
			if p.before != nil {
				p.before(a)
			}
			var set *children.Set[*corev1.Secret]
			configs, steps := app.Watch[*corev1.ConfigMap](a, informer.Options{}), p.steps
			steps.Apply = func(ctx context.Context, _ *reconcile.Request, cm *corev1.ConfigMap) error {
				var want []*corev1.Secret
				for name, value := range cm.Data {
					want = append(want, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, StringData: map[string]string{"value": value}})
				}
				return set.Sync(ctx, cm, want...)
			}
			err := app.Reconcile(a, configs, steps)
			if set = app.Own[*corev1.Secret](a, configs, p.opts); p.after != nil {
				p.after(a)
			}
			return err
		})
		for _, part := range parts {
			if secrets, ok := part.(*informer.Informer[*corev1.Secret]); ok {
				p.secrets = secrets
			}
		}
		return parts, err
	})
}

func addOwner(t *testing.T, h *reconciletest.Harness, data map[string]string) *corev1.ConfigMap {
	cm, err := h.Kube.CoreV1().ConfigMaps("shop").Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "web"}, Data: data}, metav1.CreateOptions{})
	require.NoError(t, err)
	return cm
}

func storedSecrets(t *testing.T, h *reconciletest.Harness) string {
	list, err := h.Kube.CoreV1().Secrets("").List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	var pairs []string
	for _, s := range list.Items {
		pairs = append(pairs, s.Name+"="+string(s.Data["value"]))
	}
	return strings.Join(pairs, " ")
}

func TestOwnCachesOnlyItsChildrenUnlessTheProgramNeedsMore(t *testing.T) {
	watch := func(a *app.App) { app.Watch[*corev1.Secret](a, informer.Options{}) }
	patch := func(a *app.App) {
		app.Patch[*corev1.Secret](a, app.Watch[*corev1.ConfigMap](a, informer.Options{}), children.Options{})
	}
	for name, p := range map[string]*ownerProgram{
		"alone": {}, "watched before": {before: watch}, "watched after": {after: watch}, "patched before": {before: patch}, "patched after": {after: patch},
	} {
		t.Run(name, func(t *testing.T) {
			reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
				h.Add(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "theirs"}})
				addOwner(t, h, map[string]string{"a": "1"})
				p.start(h)
				h.Settle()
				cached, err := p.secrets.List("", nil)
				require.NoError(t, err)
				assert.Len(t, cached, map[bool]int{true: 1, false: 2}[name == "alone"])
				assert.Equal(t, map[string]string{"setpoint.example/program.v1": "shop"}, cached[0].Labels)
				assert.Regexp(t, "^[0-9a-f]{16} shop/configmap$", cached[0].Annotations["setpoint.example/child.v1"])
			})
		})
	}
}

func TestOwnFindsTheUnlabelledChildrenOfAnEarlierRelease(t *testing.T) {
	reconciletest.Audit(t, func(t *testing.T, h *reconciletest.Harness) func() {
		h.Exempt("arrives-last") // the earlier release has stopped before this one looks
		owner := addOwner(t, h, map[string]string{"wanted": "1"})
		for _, name := range []string{"wanted", "unwanted", "theirs"} {
			manager := map[bool]string{false: "setpoint/ConfigMap/644bd9b84ee388ce", true: "another"}[name == "theirs"]
			body := fmt.Sprintf(`{"apiVersion":"v1","kind":"Secret","data":{"value":"MQ=="},"metadata":{"name":%q,"ownerReferences":[
				{"apiVersion":"v1","kind":"ConfigMap","name":"web","uid":%q,"controller":true,"blockOwnerDeletion":true}]}}`, name, owner.UID)
			_, err := h.Kube.CoreV1().Secrets("shop").Patch(t.Context(), name, types.ApplyPatchType, []byte(body), metav1.PatchOptions{FieldManager: manager})
			require.NoError(t, err)
		}
		new(ownerProgram).start(h)
		return func() { assert.Equal(t, "theirs=1 wanted=1", storedSecrets(t, h)) }
	})
}

func TestAStrangerOutsideTheCacheIsFatalAndItsEndWakesTheOwner(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		h.Add(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "a"}})
		addOwner(t, h, map[string]string{"a": "1"})
		new(ownerProgram).start(h)
		h.Settle()
		require.Len(t, h.Runs(), 1)
		assert.ErrorIs(t, h.Runs()[0].Err, children.ErrNotOwned)
		assert.Equal(t, reconcile.OutcomeFatal, h.Runs()[0].Outcome)

		require.NoError(t, h.Kube.CoreV1().Secrets("shop").Delete(t.Context(), "a", metav1.DeleteOptions{}))
		h.Settle()
		assert.Equal(t, "a=1", storedSecrets(t, h))
	})
}

func TestARepairRecordsAnEvent(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		addOwner(t, h, map[string]string{"a": "1"})
		new(ownerProgram).start(h)
		h.Settle()
		_, err := h.Kube.CoreV1().Secrets("shop").Patch(t.Context(), "a", types.MergePatchType, []byte(`{"data":{"value":"OQ=="}}`), metav1.PatchOptions{FieldManager: "rival"})
		require.NoError(t, err)
		h.Settle()
		events, err := h.Kube.CoreV1().Events("shop").List(t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		require.Len(t, events.Items, 1)
		e := events.Items[0]
		assert.Equal(t, `web ChildRepaired Repaired Secret shop/a: .data.value, set by manager "rival"`, e.InvolvedObject.Name+" "+e.Reason+" "+e.Message)
	})
}

func TestChildrenAnywhereOutliveTheCleanupButNotTheirOwner(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		var atCleanup string
		p := &ownerProgram{opts: children.Options{Anywhere: true}}
		p.steps.Finalizer = "example.com/cleanup"
		p.steps.Cleanup = func(context.Context, *reconcile.Request, *corev1.ConfigMap) error {
			atCleanup = storedSecrets(t, h)
			return nil
		}
		addOwner(t, h, map[string]string{"a": "1"})
		p.start(h)
		h.Settle()
		configs := h.Kube.CoreV1().ConfigMaps("shop")
		owner, err := configs.Get(t.Context(), "web", metav1.GetOptions{})
		require.NoError(t, err)
		assert.Equal(t, []string{"children.setpoint.example/shop.configmap", "example.com/cleanup"}, owner.Finalizers)

		require.NoError(t, configs.Delete(t.Context(), "web", metav1.DeleteOptions{}))
		h.Settle()
		assert.Equal(t, "a=1", atCleanup)
		assert.Empty(t, storedSecrets(t, h))
		_, err = configs.Get(t.Context(), "web", metav1.GetOptions{})
		assert.ErrorContains(t, err, "not found")
	})
}

func TestAProgramThatNoLongerNeedsItsFinalizerStillRemovesIt(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		p := &ownerProgram{opts: children.Options{Anywhere: true}}
		addOwner(t, h, map[string]string{"a": "1"})
		p.start(h)
		h.Settle()
		p.opts.Anywhere = false
		h.Restart()
		h.Settle()
		child, err := h.Kube.CoreV1().Secrets("shop").Get(t.Context(), "a", metav1.GetOptions{})
		require.NoError(t, err)
		assert.NotNil(t, metav1.GetControllerOf(child))

		require.NoError(t, h.Kube.CoreV1().ConfigMaps("shop").Delete(t.Context(), "web", metav1.DeleteOptions{}))
		h.Settle()
		_, err = h.Kube.CoreV1().ConfigMaps("shop").Get(t.Context(), "web", metav1.GetOptions{})
		assert.ErrorContains(t, err, "not found")
	})
}
