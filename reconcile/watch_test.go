package reconcile_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	k8sruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
)

// watchPods runs an informer and has the controller watch it, until stop.
func (r *rig) watchPods(pods *informer.Informer[*corev1.Pod]) (stop func()) {
	ctx, cancel := context.WithCancel(r.Context())
	done := make(chan error)
	go func() {
		done <- reconcile.Run(ctx, pods, reconcile.RunnerFunc(func(ctx context.Context) error { return r.Watch(ctx, pods.Changes()) }))
	}()
	synctest.Wait()
	return func() { cancel(); assert.NoError(r, <-done) }
}

func TestAWatchedSourceCountsOnlyWhileItLives(t *testing.T) {
	onBothQueues(t, func(r *rig) {
		r.start(succeed, reconcile.Options{})
		kube, back := fake.NewSimpleClientset(pod("a")), new(atomic.Bool)
		kube.PrependReactor("list", "pods", func(clienttesting.Action) (bool, k8sruntime.Object, error) { return !back.Load(), nil, errBoom })
		stop := r.watchPods(informer.New(kube.CoreV1().Pods, informer.Options{}))
		require.ErrorContains(r, r.Check(), "list Pod")
		r.trigger("other")
		assert.Len(r, r.ran("other"), 1, "it holds back no other key")

		back.Store(true)
		r.sleep(time.Minute)
		require.NoError(r, r.Check())
		assert.Len(r, r.Stats().Caches, 1)
		r.sink.Add(informer.Trigger{Key: informer.Everything()})
		assert.Len(r, r.ran("a"), 2)

		stop()
		r.sink.Add(informer.Trigger{Key: informer.Everything()})
		assert.Len(r, r.ran("a"), 2)
		assert.Empty(r, r.Stats().Caches)
		assert.NoError(r, r.Check())
	})
}

func TestWatchReturnsItsSourcesErrorAndEndsWithTheController(t *testing.T) {
	onDefaultQueue(t, func(r *rig) {
		r.start(succeed, reconcile.Options{})
		require.ErrorIs(r, r.Watch(r.Context(), sourceFunc(func(context.Context, informer.Sink) error { return errBoom })), errBoom)
		require.ErrorContains(r, r.Watch(r.Context(), nil), "nil")
		require.NoError(r, r.Check())

		done := make(chan error)
		go func() { done <- r.Watch(r.Context(), informer.Channel(make(chan reconcile.Key))) }()
		synctest.Wait()
		require.NoError(r, r.stop())
		assert.NoError(r, <-done)
	})
}

func TestANewLeaderRunsEveryObjectOfALiveWatch(t *testing.T) {
	onDefaultQueue(t, func(r *rig) {
		const count = 10_500 // more than can be parked
		g := &gate{}
		r.start(succeed, reconcile.Options{Gate: g})
		_, children := newFamily(count)
		ctx, stop := context.WithCancel(r.Context())
		defer stop()
		go func() { assert.NoError(r, children.Run(ctx)) }()
		go func() { assert.NoError(r, r.Watch(ctx, children.Changes())) }()
		synctest.Wait()
		g.open(all, all)
		assert.Len(r, r.runs, count)
	})
}

func TestWatchesAndNamespacesThatComeAndGoLeaveNothingBehind(t *testing.T) {
	onDefaultQueue(t, func(r *rig) {
		server := tenantServer{}
		lasting := informer.New(server.in, informer.Options{})
		require.NoError(r, lasting.SetNamespaces(nil))
		r.start(func(ctx context.Context, req *reconcile.Request) error {
			req.RequeueAfter(time.Hour)
			_, err := lasting.Track(ctx).List(req.Key.Namespace, nil)
			return err
		}, reconcile.Options{Sources: []informer.Source{lasting.Changes()}}, lasting)
		cycles := func(from, to int) (heap int64, goroutines int) {
			for n := from; n < to; n++ {
				tenant := []string{fmt.Sprint("tenant-", n)}
				require.NoError(r, lasting.SetNamespaces(tenant))
				stop := r.watchPods(informer.New(server.in, informer.Options{Namespaces: tenant}))
				r.sleep(time.Second)
				stop()
			}
			require.NoError(r, lasting.SetNamespaces(nil))
			r.sleep(time.Minute)
			require.GreaterOrEqual(r, len(r.runs), (to-from)*tenantPods)
			r.runs = nil
			return heapBytes(), runtime.NumGoroutine()
		}
		heapBefore, goroutinesBefore := cycles(0, 200) // fills the history
		heap, goroutines := cycles(200, 700)
		assert.Less(r, heap-heapBefore, int64(200_000), "one leaked cache for each cycle would be megabytes")
		assert.LessOrEqual(r, goroutines, goroutinesBefore)
	})
}

func TestASharedInformerIsASource(t *testing.T) {
	onBothQueues(t, func(r *rig) {
		p := pod("a")
		p.Labels = map[string]string{"for": "first"}
		kube := fake.NewSimpleClientset(p)
		factory := informers.NewSharedInformerFactory(kube, 0)
		calls := 0
		r.start(succeed, reconcile.Options{Sources: []informer.Source{
			informer.FromSharedInformer(factory.Core().V1().Pods().Informer(), func(obj metav1.Object) []reconcile.Key {
				calls++
				return []reconcile.Key{key(obj.GetLabels()["for"])}
			}),
		}})
		r.trigger("early")
		assert.Empty(r, r.ran("early"), "nothing runs before the sync")
		require.ErrorContains(r, r.Check(), "factory was started")

		factory.Start(r.Context().Done())
		r.sleep(time.Second)
		require.NoError(r, r.Check())
		p.Labels["for"] = "second"
		_, err := kube.CoreV1().Pods("ns").Update(r.Context(), p, metav1.UpdateOptions{})
		r.sleep(time.Second)
		require.NoError(r, errors.Join(err, kube.CoreV1().Pods("ns").Delete(r.Context(), "a", metav1.DeleteOptions{})))
		assert.Equal(r, []int{1, 2, 2}, []int{len(r.ran("early")), len(r.ran("first")), len(r.ran("second"))})

		require.NoError(r, r.stop())
		before := calls
		_, err = kube.CoreV1().Pods("ns").Create(r.Context(), p, metav1.CreateOptions{})
		require.NoError(r, err)
		r.sleep(time.Second)
		assert.Equal(r, before, calls, "the handler is removed")
	})
}
