package reconciletest_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

// These tests are about what others do to objects, and about timers that hide a missed change.

var inputKey = reconcile.Key{Namespace: "shop", Name: "input"}

func polling(every time.Duration, fn step) step {
	return func(ctx context.Context, a *app, req *reconcile.Request, w *Widget) error {
		req.RequeueAfter(every)
		return fn(ctx, a, req, w)
	}
}

func TestAuditNamesAChangeThatOnlyATimerPickedUp(t *testing.T) {
	for _, every := range []time.Duration{10 * time.Second, time.Hour} {
		t.Run(every.String(), func(t *testing.T) {
			out := outputOfFailing(t, auditing(withInput(polling(every, unwatched))), "secrets_shop_input", "arrives-last")
			assert.Contains(t, out, `only a timer picked up "create secrets shop/input" by the scenario`)
		})
	}
	t.Run("exempt", auditing(exempting(withInput(polling(time.Hour, unwatched)), "secrets shop/input")))
}

func TestAuditDoesNotBlameAChangeForWhatWasDueAnyway(t *testing.T) {
	reconciletest.Audit(t, func(t *testing.T, h *harness) func() {
		h.Exempt("recreated")
		startWith(h, func(ctx context.Context, a *app, req *reconcile.Request, w *Widget) error {
			if left := time.Until(w.CreationTimestamp.Add(10 * time.Minute)); left > 0 {
				req.RequeueAfter(left)
				return nil
			}
			return fixedName(ctx, a, req, w)
		})
		h.Add(&corev1.ConfigMap{ObjectMeta: named("unrelated")})
		h.Advance(11 * time.Minute)
		return func() { assert.Len(t, secretsOf(t, h), 1) }
	})
}

func TestAuditFindsATimerThatARunDropped(t *testing.T) {
	out := outputOfFailing(t, auditing(createEditAndDelete(func(ctx context.Context, a *app, req *reconcile.Request, w *Widget) error {
		if _, err := a.clients.Kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{}); err != nil {
			return reconcile.Fatal(err)
		}
		return polling(time.Hour, fixedName)(ctx, a, req, w)
	})), "list_nodes_2", "read-fails")
	assert.Contains(t, out, "had no timer, but after a restart it asks to run every 1h0m0s")
}

// keepTier keeps the label "tier" in a child. It writes only if isStale says so.
func keepTier(isStale func(have *corev1.Secret, tier string) bool) step {
	return func(ctx context.Context, a *app, _ *reconcile.Request, w *Widget) error {
		want, tier := childOf(w, w.Name), "tier "+w.Labels["tier"]
		want.Annotations, want.Data = map[string]string{"tier": tier}, map[string][]byte{"tier": []byte(tier)}
		have, err := a.secrets.Get(reconcile.Key{Namespace: "shop", Name: w.Name})
		if err != nil {
			return a.ensure(ctx, want)
		}
		if isStale(have, tier) {
			have.Annotations, have.Data = want.Annotations, want.Data
			_, err = a.secrets.Update(ctx, have, metav1.UpdateOptions{})
		}
		return err
	}
}

func byData(have *corev1.Secret, tier string) bool { return string(have.Data["tier"]) != tier }

// createEditAndDelete asserts nothing.
func createEditAndDelete(fn step) scenario {
	return func(t *testing.T, h *harness) func() {
		h.CollectGarbage()
		h.Add(&corev1.Secret{ObjectMeta: named("input")})
		startWith(h, fn)
		h.Settle()
		setTier(t, h, "gold")
		h.Settle()
		require.NoError(t, widgetsOf(t, h).Delete(t.Context(), "web", metav1.DeleteOptions{}))
		return func() {}
	}
}

// mark sets an annotation on the Secret shop/input, or removes it if value is null.
func mark(value string) step {
	return func(ctx context.Context, a *app, _ *reconcile.Request, _ *Widget) error {
		if _, err := a.secrets.Track(ctx).Get(inputKey); apierrors.IsNotFound(err) {
			return nil
		}
		_, err := a.secrets.Patch(ctx, inputKey, types.MergePatchType, fmt.Appendf(nil, `{"metadata": {"annotations": {"shop.example/used": %s}}}`, value), metav1.PatchOptions{})
		return err
	}
}

func needsInput(_ context.Context, a *app, _ *reconcile.Request, _ *Widget) error {
	_, err := a.secrets.Get(inputKey)
	return err
}

func overwritesItsObject(ctx context.Context, a *app, _ *reconcile.Request, w *Widget) error {
	if w.Annotations["seen"] != "" {
		return nil
	}
	_, err := a.widgets.Patch(ctx, reconcile.Key{Namespace: "shop", Name: w.Name}, types.JSONPatchType,
		[]byte(`[{"op": "add", "path": "/metadata/annotations", "value": {"seen": "true"}}, {"op": "add", "path": "/metadata/labels", "value": {}}]`), metav1.PatchOptions{})
	return err
}

func TestAuditFindsBugsThatOnlyOthersWritesShow(t *testing.T) {
	byAnnotation := func(have *corev1.Secret, tier string) bool { return have.Annotations["tier"] != tier }
	for name, tc := range map[string]struct {
		bug     step
		subtest []string
		says    string
	}{
		"a hash is trusted":       {keepTier(byAnnotation), []string{"secrets_shop_web", "field-edited_data.tier"}, "data.tier of secrets shop/web was not repaired"},
		"a child is made once":    {childThenDone, []string{"secrets_shop_web", "deleted"}, "neither put secrets shop/web back nor reported its loss"},
		"done before the work":    {doneThenChild, []string{"create_secrets_shop_web_1", "keeps-failing"}, "was never made again"},
		"cleanup needs an object": {underFinalizer(idle, needsInput), []string{"step_4_delete_widgets_shop_web", "deleted-first_secrets_shop_input"}, "widgets shop/web is never deleted"},
		"labels are replaced":     {overwritesItsObject, []string{"patch_widgets_shop_web_1", "labelled"}, "someone else's key was removed from metadata.labels of widgets shop/web"},
		"all finalizers go": {underFinalizer(idle, func(ctx context.Context, a *app, _ *reconcile.Request, w *Widget) error { return a.release(ctx, w) }),
			[]string{"step_4_delete_widgets_shop_web", "lingers"}, "someone else's finalizer was removed"},
		"a field is left": {mark(`"true"`), nil, `h.ExemptField("secrets", "metadata.annotations.shop.example/used")`},
	} {
		t.Run(name, func(t *testing.T) {
			assert.Contains(t, outputOfFailing(t, auditing(createEditAndDelete(tc.bug)), tc.subtest...), tc.says)
		})
	}
}

// withoutFaults saves time where a test is about other variations.
func withoutFaults(s scenario) scenario {
	return exempting(s, "fails", "reply-lost", "restart", "watch-lags", "keeps-failing", "keeps-conflicting", "read-fails", "mid-run")
}

func TestAuditPassesControllersThatMindOthersWrites(t *testing.T) {
	t.Run("a child is repaired", auditing(withoutFaults(createEditAndDelete(keepTier(byData)))))
	t.Run("a field is taken out", auditing(withoutFaults(createEditAndDelete(underFinalizer(mark(`"true"`), mark("null"))))))
}

func TestAnExemptFieldMayChangeOrStay(t *testing.T) {
	without := func(resource, path string, s scenario) func(*testing.T) {
		return auditing(func(t *testing.T, h *harness) func() {
			check := withoutFaults(s)(t, h)
			h.ExemptField(resource, path)
			return check
		})
	}
	t.Run("the time", without("widgets", "status.token", justStart(stampsTheTime)))
	t.Run("a key with dots", without("secrets", "metadata.annotations.shop.example/used", createEditAndDelete(mark(`"true"`))))
	mustFail(t, []failingTest{
		{"another field", without("widgets", "status.done", justStart(stampsTheTime)), []string{`h.ExemptField("widgets", "status.token")`}},
		{"another resource", without("secrets", "status.token", justStart(stampsTheTime)), []string{"not idempotent"}},
		{"a position", without("widgets", "status.conditions[0]", justStart(fixedName)), []string{"no positions in lists"}},
		{"a kind", without("Widget", "status", justStart(fixedName)), []string{"lower-case plural"}},
	})
}

func TestTheSameStoryGivesTheSameVariations(t *testing.T) {
	audit := func() (names []string) {
		t.Run("audit", auditing(func(inner *testing.T, h *harness) func() {
			if parts := strings.SplitN(inner.Name(), "/", 3); len(parts) == 3 {
				names = append(names, parts[2])
			}
			return singleFaultsOf(exempting(buckets{}.story, "unreachable", "throttled", "reply-lost", "fails"))(inner, h)
		}))
		return slices.Compact(names)
	}
	first := audit()
	assert.Contains(t, first, "cloud_GET_buckets_web_1/restart")
	assert.Equal(t, first, audit())
}
