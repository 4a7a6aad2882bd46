package reconciletest_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

// Each scenario in this file has a correct controller that a variation could be mistaken about.

// withInput creates a Secret, which fn needs, before the Widget.
func withInput(fn step) scenario {
	return func(t *testing.T, h *harness) func() {
		secrets := h.Kube.CoreV1().Secrets("shop")
		input, err := secrets.Create(t.Context(), &corev1.Secret{ObjectMeta: named("input")}, metav1.CreateOptions{})
		require.NoError(t, err)
		startWith(h, fn)
		return func() {
			all := secretsOf(t, h)
			require.Len(t, all, 2)
			assert.Equal(t, input.UID, all[0].UID)
		}
	}
}

func TestAuditAcceptsFailingUntilAnObjectArrives(t *testing.T) {
	reconciletest.Audit(t, withInput(func(ctx context.Context, a *app, req *reconcile.Request, w *Widget) error {
		if _, err := a.clients.Kube.CoreV1().Secrets("shop").Get(ctx, "input", metav1.GetOptions{}); err != nil {
			return err
		}
		return fixedName(ctx, a, req, w)
	}))
}

// assertsBetweenSteps looks at an outside service, where Audit cannot see it look.
func assertsBetweenSteps(t *testing.T, h *harness) func() {
	var registered atomic.Bool
	set := func(to bool) step {
		return func(context.Context, *app, *reconcile.Request, *Widget) error {
			registered.Store(to)
			return nil
		}
	}
	startWith(h, underFinalizer(set(true), set(false)))
	h.Settle()
	require.True(t, registered.Load())
	require.NoError(t, widgetsOf(t, h).Delete(t.Context(), "web", metav1.DeleteOptions{}))
	return func() { assert.False(t, registered.Load()) }
}

func TestAuditRespectsAssertionsBetweenSteps(t *testing.T) {
	reconciletest.Audit(t, assertsBetweenSteps)
}

func TestAuditRespectsAssertionsInACleanup(t *testing.T) {
	reconciletest.Audit(t, func(t *testing.T, h *harness) func() {
		t.Cleanup(func() { assert.Empty(t, secretsOf(t, h)) })
		return createAndDelete(fixedName, metav1.DeleteOptions{})(t, h)
	})
}

func TestAuditRepeatsAnUpdateThatAVariationMadeStale(t *testing.T) {
	var interrupted atomic.Bool
	reconciletest.Audit(t, func(t *testing.T, h *harness) func() {
		startWith(h, underFinalizer(fixedName, idle))
		h.Settle()
		w, err := widgetsOf(t, h).Get(t.Context(), "web", metav1.GetOptions{})
		require.NoError(t, err)
		halfDone := len(h.Runs()) == 0
		w.Labels = map[string]string{"tier": "gold"}
		_, err = widgetsOf(t, h).Update(t.Context(), w, metav1.UpdateOptions{})
		require.NoError(t, err)
		return func() {
			w, err := widgetsOf(t, h).Get(t.Context(), "web", metav1.GetOptions{})
			require.NoError(t, err)
			assert.Equal(t, "gold", w.Labels["tier"])
			assert.Len(t, w.Finalizers, 1)
			interrupted.CompareAndSwap(false, halfDone)
		}
	})
	assert.True(t, interrupted.Load(), "no step was made in the middle of a run")
}

func TestAuditLeavesTheClockToTheScenario(t *testing.T) {
	expires := func(ctx context.Context, a *app, req *reconcile.Request, w *Widget) error {
		if left := time.Until(w.CreationTimestamp.Add(10 * time.Minute)); left > 0 {
			req.RequeueAfter(left)
			return fixedName(ctx, a, req, w)
		}
		return a.widgets.Delete(ctx, w, metav1.DeleteOptions{})
	}
	reconciletest.Audit(t, func(t *testing.T, h *harness) func() {
		h.CollectGarbage()
		startWith(h, expires)
		h.Settle()
		touch(t, h)
		h.Advance(9*time.Minute + 30*time.Second)
		require.Len(t, secretsOf(t, h), 1)
		h.Advance(time.Minute)
		return func() { assert.Empty(t, secretsOf(t, h)) }
	})
}

func TestAuditAcceptsAnObjectThatOtherKeysShare(t *testing.T) {
	var lock sync.Mutex // held across a write, where a paused run must not hang the other
	shared := func(ctx context.Context, a *app, _ *reconcile.Request, _ *Widget) error {
		lock.Lock()
		defer lock.Unlock()
		_, _ = a.secrets.Track(ctx).Get(reconcile.Key{Namespace: "shop", Name: "shared"})
		return a.ensure(ctx, &corev1.Secret{ObjectMeta: named("shared")})
	}
	reconciletest.Audit(t, func(t *testing.T, h *harness) func() {
		startWith(h, shared)
		h.Add(&Widget{ObjectMeta: named("other")})
		require.NoError(t, widgetsOf(t, h).Delete(t.Context(), "web", metav1.DeleteOptions{}))
		return func() { assert.Len(t, secretsOf(t, h), 1) }
	})
}

func TestAuditAcceptsChildrenThatTheUserKeeps(t *testing.T) {
	living := func(ctx context.Context, a *app, req *reconcile.Request, w *Widget) error {
		if w.DeletionTimestamp != nil {
			return nil
		}
		return fixedName(ctx, a, req, w)
	}
	t.Run("orphaned", auditing(createAndDelete(living, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationOrphan)})))
	t.Run("not collected", auditing(func(t *testing.T, h *harness) func() {
		check := oneChild(fixedName)(t, h)
		h.Settle()
		require.Len(t, secretsOf(t, h), 1)
		require.NoError(t, widgetsOf(t, h).Delete(t.Context(), "web", metav1.DeleteOptions{}))
		return check
	}))
}

func TestAuditRestartsAProcessThatARefusedReadEnds(t *testing.T) {
	reconciletest.Audit(t, func(t *testing.T, h *harness) func() {
		h.Install(widgetCRD)
		h.Add(&Widget{ObjectMeta: named("web")})
		h.Start(func(c reconciletest.Clients) ([]reconcile.Runner, error) {
			parts, err := controller(fixedName)(c)
			return append(parts, reconcile.RunnerFunc(func(ctx context.Context) error {
				_, err := c.Kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
				return err
			})), err
		})
		return func() { assert.Len(t, secretsOf(t, h), 1) }
	})
}

func TestAuditWithTheScenariosOwnFaults(t *testing.T) {
	reconciletest.Audit(t, func(t *testing.T, h *harness) func() {
		h.DelayWatch("secrets", 2*time.Minute)
		h.FailNext("create", "secrets", errBroken)
		check := oneChild(fixedName)(t, h)
		h.Stop()
		touch(t, h)
		h.Restart()
		return check
	})
}

// The scenario plays the Deployment's controller, which can report only on a spec that it has seen.
func TestAuditLetsTheScenarioWriteAChildsStatus(t *testing.T) {
	rollOut := func(ctx context.Context, a *app, _ *reconcile.Request, w *Widget) error {
		deployments := a.clients.Kube.AppsV1().Deployments("shop")
		d, err := deployments.Get(ctx, "web", metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			d, err = deployments.Create(ctx, &appsv1.Deployment{ObjectMeta: childOf(w, "web").ObjectMeta}, metav1.CreateOptions{})
		}
		if err == nil && !d.Spec.Paused {
			d.Spec.Paused = true
			_, err = deployments.Update(ctx, d, metav1.UpdateOptions{})
		}
		return err
	}
	reconciletest.Audit(t, func(t *testing.T, h *harness) func() {
		h.Exempt("deleted") // nothing watches Deployments
		startWith(h, rollOut)
		h.Settle()
		deployments := h.Kube.AppsV1().Deployments("shop")
		d, err := deployments.Patch(t.Context(), "web", types.MergePatchType, []byte(`{"status": {"observedGeneration": 2}}`), metav1.PatchOptions{}, "status")
		require.NoError(t, err)
		return func() { assert.Equal(t, d.Generation, d.Status.ObservedGeneration) }
	})
}
