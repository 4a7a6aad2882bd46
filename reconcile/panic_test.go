package reconcile_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/util/workqueue"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
)

func TestANilPointerInsideAnErrorIsAFailedRun(t *testing.T) {
	for _, inner := range []error{(*apierrors.StatusError)(nil), (*reconcile.FatalError)(nil)} {
		onDefaultQueue(t, func(r *rig) {
			r.start(failWith(fmt.Errorf("saving: %w", inner)), reconcile.Options{})
			r.trigger("a")
			require.Len(r, r.ran("a"), 1)
			assert.Error(r, r.ran("a")[0].Err)
		})
	}
}

type panickingBackoff struct {
	workqueue.TypedRateLimiter[reconcile.Key]
}

type panickingGate struct{ gate }

func (g *panickingGate) Enter(ctx context.Context, k reconcile.Key) (context.Context, func(), bool) {
	if k.Name == "bad" {
		panic("in the gate")
	}
	return ctx, func() {}, true
}

func TestNoCallbackCrashesTheProcess(t *testing.T) {
	t.Run("Backoff and Gate", func(t *testing.T) {
		onDefaultQueue(t, func(r *rig) {
			r.start(func(_ context.Context, req *reconcile.Request) error {
				if req.Attempt == 1 {
					return errBoom
				}
				return nil
			}, reconcile.Options{Backoff: panickingBackoff{}, Gate: &panickingGate{}})
			r.trigger("bad", "a")
			r.sleep(time.Second)
			assert.Len(r, r.ran("a"), 2)
			assert.Empty(r, r.ran("bad"))
			assert.Contains(r, r.log(), `callback="Backoff"`)
			assert.Contains(r, r.log(), `callback="Gate"`)
		})
	})
	t.Run("Transform and replay", func(t *testing.T) {
		onDefaultQueue(t, func(r *rig) {
			pods := informer.New(fake.NewClientset(pod("a"), pod("bad")).CoreV1().Pods, informer.Options{Transform: func(obj metav1.Object) {
				if obj.GetName() == "bad" {
					panic("in the Transform")
				}
			}})
			r.start(succeed, reconcile.Options{Sources: []informer.Source{pods.Changes()}}, pods)
			r.sink.Synced(func(func(reconcile.Key)) { panic("in the replay") })
			r.sink.Add(informer.Trigger{Key: informer.Everything()})
			assert.Len(r, r.ran("a"), 2)
			_, err := pods.Get(key("bad"))
			require.ErrorContains(r, err, "cannot be decoded")
			assert.Contains(r, r.log(), "in the Transform")
			assert.False(r, apierrors.IsNotFound(err))
			assert.Contains(r, r.log(), "in the replay")
		})
	})
	t.Run("OnRun, a source and a part", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			runs := 0
			c, err := reconcile.New("test", func(context.Context, *reconcile.Request) error { runs++; return nil }, reconcile.Options{
				Workers: 1,
				OnRun:   func(reconcile.Result) { panic("in OnRun") },
				Sources: []informer.Source{sourceFunc(func(_ context.Context, sink informer.Sink) error {
					sink.Add(informer.Trigger{Key: key("a")})
					sink.Add(informer.Trigger{Key: key("b")})
					time.Sleep(time.Second)
					panic("in the source")
				})},
			})
			require.NoError(t, err)
			require.ErrorContains(t, c.Run(t.Context()), "in the source")
			assert.Equal(t, 2, runs)
			part := reconcile.RunnerFunc(func(context.Context) error { panic("in the part") })
			require.ErrorContains(t, reconcile.Run(t.Context(), part), "in the part")
		})
	})
}

func TestAWrappedControllerBeginsNoRunAfterTheStop(t *testing.T) {
	for name, wrap := range map[string]func(*reconcile.Controller) reconcile.RunnerFunc{
		"RunnerFunc": func(c *reconcile.Controller) reconcile.RunnerFunc { return c.Run },
		"nested Run": func(c *reconcile.Controller) reconcile.RunnerFunc {
			return func(ctx context.Context) error { return reconcile.Run(ctx, c) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, stop := context.WithTimeout(t.Context(), 2500*time.Millisecond)
				defer stop()
				var late atomic.Int64
				c, err := reconcile.New("test", func(_ context.Context, req *reconcile.Request) error {
					if ctx.Err() != nil {
						late.Add(1)
					}
					req.RequeueAfter(time.Second)
					return nil
				}, reconcile.Options{Sources: []informer.Source{sourceFunc(func(_ context.Context, sink informer.Sink) error {
					sink.Add(informer.Trigger{Key: key("a")})
					return nil
				})}})
				require.NoError(t, err)
				slowToStop := reconcile.RunnerFunc(func(ctx context.Context) error { <-ctx.Done(); time.Sleep(8 * time.Second); return nil })
				require.NoError(t, reconcile.Run(ctx, wrap(c), slowToStop))
				assert.Zero(t, late.Load())
			})
		})
	}
}
