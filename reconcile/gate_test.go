package reconcile_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
)

// gate admits the keys that a test has opened it for.
type gate struct {
	mu        sync.Mutex
	admits    func(reconcile.Key) bool
	cancels   []context.CancelFunc
	onOpen    func(func(reconcile.Key) bool)
	onRefusal func()
}

func (g *gate) Enter(ctx context.Context, k reconcile.Key) (context.Context, func(), bool) {
	g.mu.Lock()
	if g.admits == nil || !g.admits(k) {
		g.mu.Unlock()
		if g.onRefusal != nil {
			g.onRefusal()
		}
		return nil, nil, false
	}
	defer g.mu.Unlock()
	ctx, cancel := context.WithCancel(ctx)
	g.cancels = append(g.cancels, cancel)
	return ctx, cancel, true
}

func (g *gate) OnOpen(f func(func(reconcile.Key) bool)) func() {
	g.onOpen = f
	return func() {}
}

func (g *gate) open(admits, gained func(reconcile.Key) bool) {
	g.mu.Lock()
	g.admits = admits
	g.mu.Unlock()
	g.onOpen(gained)
	synctest.Wait()
}

func (g *gate) close() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.admits = nil
	for _, cancel := range g.cancels {
		cancel()
	}
}

func all(reconcile.Key) bool { return true }

func TestOpeningRunsParkedAndGainedKeys(t *testing.T) {
	onBothQueues(t, func(r *rig) {
		kube, g := fake.NewClientset(pod("first"), pod("second"), pod("deleted")), &gate{}
		pods := informer.New(kube.CoreV1().Pods, informer.Options{})
		r.start(succeed, reconcile.Options{Sources: []informer.Source{pods.Changes()}, Gate: g}, pods)
		require.NoError(r, kube.CoreV1().Pods("ns").Delete(r.Context(), "deleted", metav1.DeleteOptions{}))
		r.trigger("sent")
		assert.True(r, apierrors.IsServiceUnavailable(r.sink.Offer(informer.Trigger{Key: key("posted")})))
		require.NoError(r, r.Check(), "a standby is ready")
		assert.Equal(r, 4, r.Stats().Parked)

		isFirst := func(k reconcile.Key) bool { return k.Name == "first" }
		g.open(isFirst, isFirst)
		assert.Len(r, r.ran("first"), 1)
		assert.Empty(r, r.ran("second"))
		g.open(all, func(k reconcile.Key) bool { return !isFirst(k) })
		for _, name := range []string{"first", "second", "deleted", "sent"} {
			assert.Len(r, r.ran(name), 1, name)
		}
		assert.Zero(r, r.Stats().Parked)

		g.close()
		g.open(all, all)
		assert.Len(r, r.ran("first"), 2, "another replica may have left it half done")
	})
}

func TestLosingTheGateInterruptsWithoutAFailure(t *testing.T) {
	onBothQueues(t, func(r *rig) {
		g := &gate{admits: all}
		r.start(func(ctx context.Context, _ *reconcile.Request) error {
			select {
			case <-ctx.Done():
			case <-time.After(time.Second):
			}
			return ctx.Err()
		}, reconcile.Options{Gate: g, Workers: 1})
		r.trigger("running", "waiting")
		g.close()
		r.sleep(time.Hour)
		assert.Empty(r, r.ran("waiting"))
		g.open(all, all)
		r.sleep(time.Minute)
		runs := r.ran("running")
		require.Len(r, runs, 2)
		assert.Equal(r, reconcile.OutcomeInterrupted, runs[0].Outcome)
		assert.Equal(r, 1, runs[1].Attempt)
		assert.Len(r, r.ran("waiting"), 1)
		assert.Empty(r, r.log())
	})
}

func TestKeyRefusedJustBeforeTheGateOpensIsNotLost(t *testing.T) {
	onBothQueues(t, func(r *rig) {
		g := &gate{}
		g.onRefusal = func() {
			g.mu.Lock()
			g.admits = all
			g.mu.Unlock()
			g.onOpen(func(reconcile.Key) bool { return false }) // the pass over parked keys finds nothing
			synctest.Wait()
		}
		r.start(succeed, reconcile.Options{Gate: g})
		r.trigger("a")
		assert.Len(r, r.ran("a"), 1)
	})
}

// churn is a source with a cache, whose keys a test adds by hand.
type churn struct {
	informer.Source
	cache informer.Cache
	sink  informer.Sink
}

func (c *churn) Cache() informer.Cache { return c.cache }

func (c *churn) Run(ctx context.Context, sink informer.Sink) error {
	c.sink = sink
	return c.Source.Run(ctx, sink)
}

func TestParkingIsBoundedAndChurnSparesOutsideKeys(t *testing.T) {
	onBothQueues(t, func(r *rig) {
		g, pods := &gate{}, informer.New(fake.NewClientset(pod("cached")).CoreV1().Pods, informer.Options{})
		source := &churn{Source: pods.Changes(), cache: pods}
		r.start(succeed, reconcile.Options{Sources: []informer.Source{source}, Gate: g}, pods)
		r.trigger("sent")
		for n := range 25_000 {
			source.sink.Add(informer.Trigger{Key: key(fmt.Sprint(n))})
		}
		assert.Equal(r, 10_001, r.Stats().Parked)
		g.open(all, all)
		for name, want := range map[string]int{"cached": 1, "sent": 1, "24999": 1, "0": 0} {
			assert.Len(r, r.ran(name), want, name)
		}
	})
}
