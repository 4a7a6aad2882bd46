package informer_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
)

func TestKeysThatComeWithAnErrorStillRunAndAStuckMapShows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(pod("a"))
		pods := informer.New(s.client, informer.Options{})
		ran := make(chan string, 10)
		c, err := reconcile.New("test", func(_ context.Context, req *reconcile.Request) error { ran <- req.Key.Name; return nil },
			reconcile.Options{Sources: []informer.Source{pods.Map(func(context.Context, *corev1.Pod) ([]informer.Key, error) {
				if s.get("cure") != nil {
					return nil, nil
				}
				return []informer.Key{key("target")}, errors.New("one object cannot be decoded")
			})}})
		require.NoError(t, err)
		background(t, func(ctx context.Context) error { return reconcile.Run(ctx, pods, c) })
		time.Sleep(time.Minute)
		require.Len(t, ran, 1, "once, and not at each retry")
		require.ErrorContains(t, c.Stats().SourceErr, "ns/a: one object cannot be decoded")
		s.put(pod("cure"))
		time.Sleep(2 * time.Minute)
		assert.NoError(t, c.Stats().SourceErr)
	})
}

func TestReplaysCannotPushAChangeOutOfASlowMap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(pod("a", labelled("first")))
		pods := s.start(t, informer.Options{})
		source := pods.Map(func(_ context.Context, p *corev1.Pod) ([]informer.Key, error) {
			time.Sleep(time.Second)
			return []informer.Key{key(p.Labels["app"])}, nil
		})
		got, replays := &triggers{}, make(chan func(func(informer.Key)), 1)
		background(t, func(ctx context.Context) error {
			return source.Run(ctx, informer.Sink{Add: got.add, Synced: func(replay func(func(informer.Key))) { replays <- replay }})
		})
		replay := <-replays
		time.Sleep(time.Minute)
		got.take()
		for n := range 64 {
			replay(func(informer.Key) {})
			if n == 4 {
				s.put(pod("a", labelled("second")))
			}
			synctest.Wait()
		}
		time.Sleep(time.Minute)
		assert.Subset(t, got.take(), []string{"ns/first changed", "ns/second changed"})
	})
}

func TestAMapWaitsForTheControllersOtherCaches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		quick, slow := newServer(), newServer()
		for n := range 700 {
			quick.put(pod(fmt.Sprint(n)))
		}
		slow.stream = func() (watch.Interface, error) { time.Sleep(2 * time.Second); return nil, assert.AnError }
		mapped, read := informer.New(quick.client, informer.Options{}), informer.New(slow.client, informer.Options{})
		calls := 0
		c, err := reconcile.New("test", func(context.Context, *reconcile.Request) error { return nil }, reconcile.Options{
			WaitFor: []informer.Cache{read},
			Sources: []informer.Source{mapped.Map(func(context.Context, *corev1.Pod) ([]informer.Key, error) {
				calls++
				_, err := read.List("", nil)
				return nil, err
			})},
		})
		require.NoError(t, err)
		log := background(t, func(ctx context.Context) error { return reconcile.Run(ctx, mapped, read, c) })
		time.Sleep(10 * time.Second)
		synctest.Wait()
		assert.Equal(t, 700, calls)
		assert.Empty(t, log())
	})
}

func TestMapIsRetriedForOldAndNew(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(pod("a", labelled("old")))
		pods := s.start(t, informer.Options{})
		calls := map[string]int{}
		got := listen(t, pods.Map(func(_ context.Context, p *corev1.Pod) ([]informer.Key, error) {
			app := p.Labels["app"]
			switch calls[app]++; calls[app] % 3 {
			case 1:
				return nil, errors.New("not now")
			case 2:
				panic("nor now")
			}
			return []informer.Key{key(app)}, nil
		}))
		assert.Empty(t, got.take())
		time.Sleep(time.Second)
		assert.Equal(t, []string{"ns/old initial list of Pod (background)"}, got.take())
		s.put(pod("a", labelled("new")))
		s.remove("a")
		time.Sleep(time.Second)
		assert.ElementsMatch(t, []string{"ns/old changed", "ns/new changed", "ns/new deleted"}, got.take())
	})
}

func TestSlowMapHoldsUpNoOtherSource(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer()
		pods := s.start(t, informer.Options{})
		listen(t, pods.Map(func(ctx context.Context, _ *corev1.Pod) ([]informer.Key, error) { <-ctx.Done(); return nil, ctx.Err() }))
		changes := listen(t, pods.Changes())
		s.put(pod("a"))
		s.put(pod("b"))
		assert.Equal(t, []string{"ns/a created", "ns/b created"}, changes.take())
	})
}

func TestSlowMapSkipsAheadAndStopsPromptly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(pod("a"))
		source := s.start(t, informer.Options{}).Map(func(_ context.Context, p *corev1.Pod) ([]informer.Key, error) {
			time.Sleep(100 * time.Millisecond)
			return []informer.Key{key(p.Labels["app"])}, nil
		})
		var got triggers
		ctx, cancel := context.WithCancel(t.Context())
		done := make(chan error)
		go func() { done <- source.Run(ctx, informer.Sink{Add: got.add}) }()
		churn := func() {
			for n := range 1000 {
				s.put(pod("a", labelled(fmt.Sprint(n))))
				time.Sleep(50 * time.Millisecond)
			}
		}
		churn()
		time.Sleep(7 * time.Second)
		assert.Contains(t, got.take(), "ns/999 changed")
		churn()
		began := time.Now()
		cancel()
		assert.NoError(t, <-done)
		assert.LessOrEqual(t, time.Since(began), 100*time.Millisecond)
	})
}
