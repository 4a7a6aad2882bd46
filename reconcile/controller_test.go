package reconcile_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/util/workqueue"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
)

func pod(name string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name}}
}

func TestNewNamesTheBadOption(t *testing.T) {
	sources := []informer.Source{new(informer.Handler)}
	for want, opts := range map[string]reconcile.Options{
		"Sources is empty": {},
		"Sources[1]":       {Sources: append(sources, nil)},
		"WaitFor[0]":       {Sources: sources, WaitFor: []informer.Cache{nil}},
		"Workers":          {Sources: sources, Workers: -1},
	} {
		_, err := reconcile.New("x", succeed, opts)
		require.ErrorContains(t, err, want)
	}
	_, err := reconcile.New("", succeed, reconcile.Options{Sources: sources})
	require.ErrorContains(t, err, "name")
	_, err = reconcile.New("x", reconcile.For[*corev1.Pod](nil, nil), reconcile.Options{Sources: sources})
	require.ErrorContains(t, err, "nil")
}

func TestNoKeyOverlapsAndNoTriggerIsLost(t *testing.T) {
	onBothQueues(t, func(r *rig) {
		var wanted, served, inside [8]atomic.Int64
		r.start(func(_ context.Context, req *reconcile.Request) error {
			n := req.Key.Name[0] - '0'
			assert.EqualValues(r, 1, inside[n].Add(1))
			defer inside[n].Add(-1)
			seen := wanted[n].Load()
			time.Sleep(time.Duration(seen%3) * time.Millisecond)
			if seen%5 == 0 && req.Attempt < 3 {
				return errBoom
			}
			served[n].Store(seen)
			return nil
		}, reconcile.Options{})
		for seed := range uint64(20) {
			for producer := range uint64(4) {
				go func() {
					random := rand.New(rand.NewPCG(seed, producer))
					for range 50 {
						n := random.IntN(len(wanted))
						wanted[n].Add(1)
						r.sink.Add(informer.Trigger{Key: key(fmt.Sprint(n)), Background: random.IntN(2) == 0})
						time.Sleep(time.Duration(random.IntN(2)) * time.Millisecond)
					}
				}()
			}
			r.sleep(time.Minute)
			for n := range wanted {
				require.Equal(r, wanted[n].Load(), served[n].Load(), "seed %d", seed)
			}
		}
	})
}

func TestNamespacesTakeTurnsByDefault(t *testing.T) {
	onDefaultQueue(t, func(r *rig) {
		r.start(func(context.Context, *reconcile.Request) error { time.Sleep(time.Second); return nil }, reconcile.Options{})
		for n := range 100 {
			r.sink.Add(informer.Trigger{Key: reconcile.Key{Namespace: "noisy", Name: fmt.Sprint(n)}})
		}
		r.trigger("a")
		assert.Equal(r, 4, r.Stats().Running)
		r.sleep(2 * time.Second)
		assert.Len(r, r.ran("a"), 1)
	})
}

// forbidding returns a clientset that refuses to list Secrets until allow is called.
func forbidding(objects ...runtime.Object) (kube *fake.Clientset, allow func()) {
	var allowed atomic.Bool
	kube = fake.NewClientset(objects...)
	kube.PrependReactor("list", "secrets", func(clienttesting.Action) (bool, runtime.Object, error) {
		return !allowed.Load(), nil, apierrors.NewForbidden(corev1.Resource("secrets"), "", errors.New("no role"))
	})
	return kube, func() { allowed.Store(true) }
}

func TestNoRunBeginsBeforeEveryCacheHasSynced(t *testing.T) {
	onBothQueues(t, func(r *rig) {
		kube, allow := forbidding(pod("a"))
		pods, secrets := informer.New(kube.CoreV1().Pods, informer.Options{}), informer.New(kube.CoreV1().Secrets, informer.Options{})
		keys := make(chan reconcile.Key)
		poll := informer.Poll(time.Hour, func(context.Context) ([]reconcile.Key, error) {
			_, err := secrets.List("", nil)
			assert.NoError(r, err)
			return []reconcile.Key{key("polled")}, nil
		}, informer.PollOptions{})
		r.start(succeed, reconcile.Options{
			Sources: []informer.Source{pods.Changes(), pods.Changes(), informer.Channel(keys), poll}, WaitFor: []informer.Cache{secrets},
		}, pods, secrets)
		keys <- key("sent")
		assert.True(r, apierrors.IsServiceUnavailable(r.sink.Offer(informer.Trigger{Key: key("posted")})))
		ready := reconcile.Readiness(map[string]func() error{"test": r.Check, "webhook": func() error { return nil }})
		status, body := get(ready, "")
		assert.Equal(r, http.StatusServiceUnavailable, status)
		assert.Regexp(r, "^test: not ready: .*list Secret: secrets is forbidden: no role\nwebhook: ok\n$", body)
		assert.Contains(r, r.log(), "no role")
		status, _ = get(ready, "check=webhook")
		assert.Equal(r, http.StatusOK, status)
		status, _ = get(ready, "check=typo")
		assert.Equal(r, http.StatusNotFound, status)
		assert.Empty(r, r.ran("a"))

		allow()
		r.sleep(time.Minute)
		assert.Len(r, r.ran("a"), 1)
		assert.Len(r, r.ran("sent"), 1)
		assert.Len(r, r.ran("polled"), 1)
		assert.Empty(r, r.ran("posted"))
		assert.Len(r, r.Stats().Caches, 2)
		status, _ = get(ready, "")
		assert.Equal(r, http.StatusOK, status)
	})
}

func TestSyncDeadlineReturnsTheCause(t *testing.T) {
	for want, started := range map[string]bool{"list Secret: secrets is forbidden: no role": true, "informer for Secret was never started": false} {
		onBothQueues(t, func(r *rig) {
			kube, _ := forbidding()
			secrets := informer.New(kube.CoreV1().Secrets, informer.Options{})
			var parts []reconcile.Runner
			if started {
				parts = append(parts, secrets)
			}
			r.start(succeed, reconcile.Options{Sources: []informer.Source{secrets.Changes()}}, parts...)
			r.sleep(4 * time.Second)
			assert.Contains(r, r.log(), want)
			r.sleep(2 * time.Minute)
			assert.ErrorContains(r, r.stop(), want)
		})
	}
}

func TestStopBeforeSyncIsCleanAndPrompt(t *testing.T) {
	onBothQueues(t, func(r *rig) {
		kube, _ := forbidding()
		secrets := informer.New(kube.CoreV1().Secrets, informer.Options{})
		r.start(succeed, reconcile.Options{Sources: []informer.Source{secrets.Changes()}}, secrets)
		require.NoError(r, r.stop())
		assert.Zero(r, time.Since(r.began))
	})
}

func TestStopGivesGraceThenCancelsAndLeavesTheBacklog(t *testing.T) {
	onBothQueues(t, func(r *rig) {
		r.start(func(ctx context.Context, req *reconcile.Request) error {
			if req.Key.Name == "quick" {
				time.Sleep(time.Second)
			} else {
				<-ctx.Done()
			}
			return ctx.Err()
		}, reconcile.Options{Workers: 2})
		r.trigger("quick", "long", "backlog")
		require.NoError(r, r.stop())
		assert.Equal(r, 10*time.Second, time.Since(r.began))
		assert.Equal(r, reconcile.OutcomeSuccess, r.ran("quick")[0].Outcome)
		assert.Equal(r, reconcile.OutcomeInterrupted, r.ran("long")[0].Outcome)
		assert.Empty(r, r.ran("backlog"))
		assert.Empty(r, r.log())
	})
}

func TestStuckRunFailsLivenessAndIsNamedAtTheStop(t *testing.T) {
	onBothQueues(t, func(r *rig) {
		release := make(chan struct{})
		defer close(release)
		r.start(func(context.Context, *reconcile.Request) error { <-release; return nil }, reconcile.Options{})
		r.trigger("a")
		r.sleep(4 * time.Minute)
		status, _ := get(reconcile.Liveness(r.Controller), "")
		assert.Equal(r, http.StatusOK, status)
		r.sleep(time.Minute)
		status, body := get(reconcile.Liveness(r.Controller), "")
		assert.Equal(r, http.StatusServiceUnavailable, status)
		assert.Contains(r, body, "ns/a")
		assert.ErrorContains(r, r.stop(), `ignore cancellation: ["ns/a"]`)
	})
}

func TestFailingSourceSlowsNoOtherUnlessItEscalates(t *testing.T) {
	onBothQueues(t, func(r *rig) {
		var escalate atomic.Bool
		broken := informer.Poll(time.Microsecond, func(context.Context) ([]reconcile.Key, error) { return nil, errBoom }, informer.PollOptions{
			OnError: func(_ context.Context, err error) error {
				if escalate.Load() {
					return err
				}
				return nil
			},
		})
		r.start(succeed, reconcile.Options{Sources: []informer.Source{broken}})
		r.sleep(time.Second)
		r.trigger("a")
		assert.Equal(r, []time.Duration{time.Second}, r.times("a"))
		escalate.Store(true)
		r.sleep(time.Minute)
		assert.ErrorIs(r, r.stop(), errBoom)
	})
}

func TestOffersAreBounded(t *testing.T) {
	onBothQueues(t, func(r *rig) {
		var mended atomic.Bool
		r.start(func(context.Context, *reconcile.Request) error {
			if mended.Load() {
				return errFatal
			}
			return reconcile.RetryAfter(errBoom, time.Minute)
		}, reconcile.Options{})
		offer := func(name string) error { return r.sink.Offer(informer.Trigger{Key: key(name)}) }
		for round := range 12 {
			mended.Store(false)
			for n := range 1000 {
				require.NoError(r, offer(fmt.Sprint(round, "-", n)))
			}
			synctest.Wait()
			assert.True(r, apierrors.IsTooManyRequests(offer("one more")))
			require.NoError(r, offer(fmt.Sprint(round, "-0")), "a pending key takes no more room")
			mended.Store(true)
			r.sleep(time.Minute)
		}
		assert.Equal(r, 10_000, r.Stats().Fatal, "made-up names do not pile up")
	})
}

func TestEverythingRunsEachKnownKeyOnce(t *testing.T) {
	onBothQueues(t, func(r *rig) {
		pods := informer.New(fake.NewClientset(pod("cached")).CoreV1().Pods, informer.Options{})
		mapped := pods.Map(func(context.Context, *corev1.Pod) ([]reconcile.Key, error) {
			return []reconcile.Key{key("mapped")}, nil
		})
		r.start(failWith(errFatal), reconcile.Options{Sources: []informer.Source{pods.Changes(), mapped}}, pods)
		r.trigger("outside")
		require.NoError(r, r.sink.Offer(informer.Trigger{Key: informer.Everything()}))
		assert.Len(r, r.ran("cached"), 2)
		assert.Len(r, r.ran("outside"), 2)
		assert.GreaterOrEqual(r, len(r.ran("mapped")), 2)
	})
}

func TestRunStopsLastToFirstAndReturnsTheFirstError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var order []int
		part := func(n int, err error) reconcile.Runner {
			return reconcile.RunnerFunc(func(ctx context.Context) error {
				<-ctx.Done()
				time.Sleep(time.Duration(n) * time.Second)
				order = append(order, n)
				return err
			})
		}
		early := reconcile.RunnerFunc(func(context.Context) error { return nil })
		failing := reconcile.RunnerFunc(func(context.Context) error { time.Sleep(time.Hour); return errBoom })
		require.Equal(t, errBoom, reconcile.Run(t.Context(), part(1, errFatal), early, part(2, nil), failing, part(3, nil)))
		assert.Equal(t, []int{3, 2, 1}, order)

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.NoError(t, reconcile.Run(ctx, part(1, context.Canceled)))
		require.ErrorContains(t, reconcile.Run(ctx, early, (*reconcile.Controller)(nil)), "part 2 is nil")
	})
}

func TestGracePeriodsDoNotAddUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var parts []reconcile.Runner
		for n := range 4 {
			keys := make(chan reconcile.Key, 1)
			keys <- key("a")
			c, err := reconcile.New(fmt.Sprint(n), func(ctx context.Context, _ *reconcile.Request) error { <-ctx.Done(); return ctx.Err() },
				reconcile.Options{Sources: []informer.Source{informer.Channel(keys)}})
			require.NoError(t, err)
			parts = append(parts, c)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		began := time.Now()
		require.NoError(t, reconcile.Run(ctx, parts...))
		assert.Equal(t, 11*time.Second, time.Since(began))
	})
}

func TestQueueShutDownByAnotherEndsRun(t *testing.T) {
	onDefaultQueue(t, func(r *rig) {
		q := workqueue.NewTyped[reconcile.Key]()
		defer q.ShutDown()
		c, err := reconcile.New("c", succeed, reconcile.Options{Queue: q, Sources: []informer.Source{new(informer.Handler)}})
		require.NoError(r, err)
		time.AfterFunc(time.Second, q.ShutDown)
		assert.ErrorContains(r, c.Run(r.Context()), "each controller needs its own")
	})
}

func TestControllersCannotShareAQueue(t *testing.T) {
	opts := reconcile.Options{Queue: workqueue.NewTyped[reconcile.Key](), Sources: []informer.Source{new(informer.Handler)}}
	a, err := reconcile.New("a", succeed, opts)
	require.NoError(t, err)
	b, err := reconcile.New("b", succeed, opts)
	require.NoError(t, err)
	assert.ErrorContains(t, reconcile.Run(t.Context(), a, b), "a and b share a queue")
}

func TestKeyOfTheWrongScopeIsFatal(t *testing.T) {
	for name, build := range map[string]func(*fake.Clientset) (*informer.Informer[*corev1.Pod], reconcile.Key){
		"a namespace too many": func(kube *fake.Clientset) (*informer.Informer[*corev1.Pod], reconcile.Key) {
			return informer.NewCluster(kube.CoreV1().Pods(""), informer.Options{}), key("a")
		},
		"no namespace": func(kube *fake.Clientset) (*informer.Informer[*corev1.Pod], reconcile.Key) {
			return informer.New(kube.CoreV1().Pods, informer.Options{}), reconcile.Key{Name: "a"}
		},
	} {
		onDefaultQueue(t, func(r *rig) {
			pods, k := build(fake.NewClientset(pod("a")))
			r.start(reconcile.For(pods, nothing), reconcile.Options{WaitFor: []informer.Cache{pods}}, pods)
			r.sink.Add(informer.Trigger{Key: k})
			synctest.Wait()
			assert.Equal(r, 1, r.Stats().Fatal, name)
			assert.Contains(r, r.log(), "Owners against ClusterOwners", name)
		})
	}
}
