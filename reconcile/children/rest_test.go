package children_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/test/seeds"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/children"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

func TestNoWriteAtRestAtScale(t *testing.T) {
	owners := int(seeds.Count(20, 1000))
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		for n := range owners {
			h.Add(&corev1.ConfigMap{ObjectMeta: named(fmt.Sprint("web", n))})
		}
		var set *children.Set[*corev1.Service]
		h.Start(func(c reconciletest.Clients) (_ []reconcile.Runner, err error) {
			configs := informer.New(c.Kube.CoreV1().ConfigMaps, informer.Options{Resync: time.Hour})
			services := informer.New(c.Kube.CoreV1().Services, informer.Options{Resync: time.Hour})
			if set, err = children.New(services, children.Options{Kind: corev1.SchemeGroupVersion.WithKind("Service"), Owner: configKind}); err != nil {
				return nil, err
			}
			ctl, err := reconcile.New("services", reconcile.For(configs, func(ctx context.Context, _ *reconcile.Request, cm *corev1.ConfigMap) error {
				var want []*corev1.Service
				for n := range 5 {
					want = append(want, &corev1.Service{ObjectMeta: named(fmt.Sprint(cm.Name, "-", n)), Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80}}}})
				}
				return set.Sync(ctx, cm, want...)
			}), reconcile.Options{Sources: []informer.Source{configs.Changes()}})
			return []reconcile.Runner{configs, services, ctl}, err
		})
		h.Settle()
		require.Len(t, h.Writes(), 5*owners)

		runs := len(h.Runs())
		for n := range 5 * owners {
			_, err := h.Kube.CoreV1().Services("shop").Patch(t.Context(), fmt.Sprint("web", n/5, "-", n%5), types.MergePatchType,
				[]byte(`{"status":{"loadBalancer":{"ingress":[{"hostname":"web.example"}]}}}`), metav1.PatchOptions{}, "status")
			require.NoError(t, err)
		}
		h.Settle()
		require.GreaterOrEqual(t, len(h.Runs()), runs+owners, "each owner hears of its children's status")
		runs = len(h.Runs())
		h.Advance(90 * time.Minute)
		require.GreaterOrEqual(t, len(h.Runs()), runs+owners, "each owner is resynced")
		assert.Len(t, h.Writes(), 5*owners)

		assert.Equal(t, 5*owners, set.Remembered())
		require.NoError(t, h.Kube.CoreV1().ConfigMaps("shop").DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
		h.Settle()
		assert.Zero(t, set.Remembered(), "memory returns when the owners go")
	})
}

func TestAFailedRunForgetsNothingAndHoardsNothing(t *testing.T) {
	r, fail := &rig{}, error(nil)
	r.fn = func(ctx context.Context, cm *corev1.ConfigMap) error {
		if cm.Data["a"] == "early" {
			return assert.AnError
		}
		require.NoError(t, r.set.Sync(ctx, cm, render(cm)...))
		return fail
	}
	with(t, r, func(t *testing.T, r *rig) {
		fail = assert.AnError
		r.own("a=1")
		r.Advance(time.Minute)
		r.own("a=early")
		r.Advance(time.Minute)
		fail = nil
		r.own("a=1")
		r.Settle()
		assert.Len(t, r.Writes(), 1)
		r.own()
		r.Settle()
		assert.Zero(t, r.set.Remembered())
	})
}

func TestMemoryIsBoundedOutsideARun(t *testing.T) {
	with(t, &rig{fn: idle}, func(t *testing.T, r *rig) {
		owner := r.own()
		for n := range 50 {
			require.NoError(t, r.set.Sync(t.Context(), owner, secret("kept", "1"), secret(fmt.Sprint("s", n), "1")))
			r.Settle()
		}
		assert.Len(t, r.Writes(), 1+50+49)
		assert.Less(t, r.set.Remembered(), 10)
	})
}

func TestAFightIsSlowedAndNamed(t *testing.T) {
	for name, c := range map[string]struct {
		cache       informer.Options
		patch, want string
	}{
		"a change":               {patch: drift, want: `Secret shop/a: .data.value, set by manager \"rival\"`},
		"with no managedFields":  {informer.Options{DropManagedFields: true}, drift, `Secret shop/a: .data.value, set by manager \"rival\"`},
		"with the value dropped": {informer.Options{Transform: dropData}, drift, `Secret shop/a: .data.value, set by manager \"rival\"`},
		"a removal":              {patch: `{"data":{"value":null}}`, want: "Secret shop/a: .data, removed by a writer that left no record"},
	} {
		t.Run(name, func(t *testing.T) {
			with(t, &rig{cache: c.cache}, func(t *testing.T, r *rig) {
				r.own("a=1")
				r.Settle()
				fight := func(d time.Duration) (repairs int) {
					for range d / (50 * time.Millisecond) {
						if r.stored() == "a=1" {
							repairs++
							r.patch("a", c.patch)
						}
						r.Advance(50 * time.Millisecond)
					}
					return repairs
				}
				fight(2 * time.Second)
				assert.InDelta(t, 10, fight(10*time.Second), 1)
				assert.Contains(t, r.log.String(), c.want)

				r.Advance(time.Minute)
				assert.Equal(t, "a=1", r.stored())
			})
		})
	}
}
