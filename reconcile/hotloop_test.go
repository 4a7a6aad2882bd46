package reconcile_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/util/workqueue"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
)

func TestAskingForAnImmediateRunIsAHotLoop(t *testing.T) {
	requeue := func(d time.Duration, err error) reconcile.Func {
		return func(_ context.Context, req *reconcile.Request) error { req.RequeueAfter(d); return err }
	}
	for name, c := range map[string]struct {
		fn      reconcile.Func
		backoff workqueue.TypedRateLimiter[reconcile.Key]
	}{
		"zero":             {fn: requeue(0, nil)},
		"negative":         {fn: requeue(-time.Hour, nil)},
		"five nanoseconds": {fn: requeue(5, nil)},
		"with a failure":   {fn: requeue(0, errBoom)},
		"RetryAfter":       {fn: failWith(reconcile.RetryAfter(errBoom, 5))},
		"Backoff":          {failWith(errBoom), workqueue.NewTypedItemFastSlowRateLimiter[reconcile.Key](0, 0, 1)},
	} {
		t.Run(name, func(t *testing.T) {
			onBothQueues(t, func(r *rig) {
				var runs atomic.Int64
				r.start(func(ctx context.Context, req *reconcile.Request) error {
					if runs.Add(1) > 1000 {
						return nil // or a loop with no delay would keep the virtual clock from moving
					}
					return c.fn(ctx, req)
				}, reconcile.Options{Backoff: c.backoff})
				r.trigger("a")
				r.sleep(10*time.Second + 500*time.Millisecond)
				assert.Len(r, r.ran("a"), 31)
				assert.Equal(r, 1, strings.Count(r.log(), "check the units"))
			})
		})
	}
}

func TestPollingAndShortBurstsAreNoHotLoop(t *testing.T) {
	onBothQueues(t, func(r *rig) {
		runs := 0
		r.start(func(_ context.Context, req *reconcile.Request) error {
			if runs++; runs%10 == 0 {
				req.RequeueAfter(100 * time.Millisecond)
			} else {
				req.RequeueAfter(0)
			}
			return nil
		}, reconcile.Options{})
		r.trigger("a")
		r.sleep(950 * time.Millisecond)
		assert.Len(r, r.ran("a"), 100)
		assert.Empty(r, r.log())
	})
}

func TestASlowRunThatTriggersItselfIsNamed(t *testing.T) {
	withPod(t, 0, func(r *podRig) {
		r.run(func(ctx context.Context, _ *reconcile.Request, p *corev1.Pod) error {
			time.Sleep(1100 * time.Millisecond)
			return r.stamp(ctx, p)
		}, reconcile.Options{})
		r.sleep(time.Minute)
		assert.Equal(r, 1, strings.Count(r.log(), "keeps triggering itself"))
	})
}

func TestALoopThroughALateWatchIsNamed(t *testing.T) {
	withPod(t, 1500*time.Millisecond, func(r *podRig) {
		r.run(func(ctx context.Context, _ *reconcile.Request, p *corev1.Pod) error { return r.stamp(ctx, p) }, reconcile.Options{})
		r.sleep(time.Minute)
		assert.Equal(r, 1, strings.Count(r.log(), "keeps triggering itself"))
	})
}

func TestALoopOfUnrecordedWritesIsSlowedWhenItsEventsComeAfterTheRun(t *testing.T) {
	withPod(t, 5*time.Millisecond, func(r *podRig) {
		r.run(func(_ context.Context, _ *reconcile.Request, p *corev1.Pod) error { return r.stamp(r.Context(), p) }, reconcile.Options{})
		r.sleep(500 * time.Millisecond)
		assert.Len(r, r.ran("a"), 22)
		assert.Contains(r, r.log(), "keeps triggering itself")
	})
}

func TestAWriteInEachPeriodicRunIsNoHotLoop(t *testing.T) {
	withPod(t, 0, func(r *podRig) {
		var next time.Time
		r.run(func(ctx context.Context, req *reconcile.Request, p *corev1.Pod) (err error) {
			if !time.Now().Before(next) {
				next, err = time.Now().Add(time.Second), r.stamp(ctx, p)
			}
			req.RequeueAfter(time.Until(next))
			return err
		}, reconcile.Options{})
		r.sleep(time.Minute)
		assert.Greater(r, len(r.ran("a")), 100)
		assert.Empty(r, r.log())
	})
}

func TestAControllerThatWritesNothingIsNotToldToWriteLess(t *testing.T) {
	withPod(t, 0, func(r *podRig) {
		r.run(nothing, reconcile.Options{})
		for n := range 100 {
			r.sleep(500 * time.Millisecond)
			r.patch(fmt.Sprintf(`{"status":{"message":"%d"}}`, n), "status")
		}
		assert.Contains(r, r.log(), "GenerationChanged")
		assert.NotContains(r, r.log(), "triggering itself")
		assert.NotContains(r, r.log(), "write only")
	})
}

func TestHotLoopWarningsShareTheLogsBudget(t *testing.T) {
	onDefaultQueue(t, func(r *rig) {
		r.start(func(_ context.Context, req *reconcile.Request) error {
			req.RequeueAfter(time.Millisecond)
			return nil
		}, reconcile.Options{HotLoopLimit: 2})
		for n := range 300 {
			r.sink.Add(informer.Trigger{Key: key(fmt.Sprint(n))})
		}
		r.sleep(100 * time.Millisecond)
		assert.Equal(r, 300, r.Stats().Slowed)
		assert.Equal(r, 100, strings.Count(r.log(), "Warning"))
	})
}

func TestAMapToEverythingComesToRest(t *testing.T) {
	onBothQueues(t, func(r *rig) {
		kube := fake.NewClientset(pod("a"), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "settings"}})
		pods, settings := informer.New(kube.CoreV1().Pods, informer.Options{}), informer.New(kube.CoreV1().ConfigMaps, informer.Options{})
		r.start(succeed, reconcile.Options{Sources: []informer.Source{
			pods.Changes(),
			settings.Map(func(context.Context, *corev1.ConfigMap) ([]reconcile.Key, error) {
				time.Sleep(10 * time.Millisecond)
				return []reconcile.Key{informer.Everything()}, nil
			}),
		}}, pods, settings)
		r.sleep(time.Minute)
		require.Len(r, r.ran("a"), 2)
		require.NoError(r, kube.CoreV1().ConfigMaps("ns").Delete(r.Context(), "settings", metav1.DeleteOptions{}))
		r.sleep(time.Minute)
		assert.Len(r, r.ran("a"), 3)
	})
}

func TestBackgroundWorkStaysBehindANewObject(t *testing.T) {
	for name, again := range map[string]reconcile.Func{
		"RequeueAfter": func(_ context.Context, req *reconcile.Request) error { req.RequeueAfter(time.Minute); return nil },
		"retries":      failWith(errBoom),
	} {
		t.Run(name, func(t *testing.T) {
			onDefaultQueue(t, func(r *rig) {
				r.start(func(ctx context.Context, req *reconcile.Request) error {
					time.Sleep(time.Second)
					return again(ctx, req)
				}, reconcile.Options{})
				for n := range 600 {
					r.sink.Add(informer.Trigger{Key: key(fmt.Sprint(n)), Background: true})
				}
				r.sleep(10 * time.Minute)
				require.Greater(r, r.Stats().Waiting, 300)
				r.trigger("new")
				r.sleep(2 * time.Second)
				assert.NotEmpty(r, r.ran("new"))
				assert.Positive(r, r.Stats().Shards[0].Retries, "they still count as retries")
			})
		})
	}
}
