package informer_test

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
)

// Each benchmark here has a small and a large size, which should cost about the same.

// idleServer has one Pod, "a", in each namespace, and reports only what is sent to events.
type idleServer struct {
	*server
	namespace string
	events    chan watch.Event
}

func (s idleServer) in(namespace string) idleServer { s.namespace = namespace; return s }

func (idleServer) IsWatchListSemanticsUnSupported() bool { return true }

func (s idleServer) List(context.Context, metav1.ListOptions) (*corev1.PodList, error) {
	return &corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: "1"}, Items: []corev1.Pod{{
		ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: "a", ResourceVersion: "1", Labels: map[string]string{"app": "x"}},
	}}}, nil
}

func (s idleServer) Watch(context.Context, metav1.ListOptions) (watch.Interface, error) {
	return watch.NewProxyWatcher(s.events), nil
}

func runUntilTheEnd(b *testing.B, pods *informer.Informer[*corev1.Pod], more ...reconcile.Runner) {
	done := make(chan error)
	go func() { done <- reconcile.Run(b.Context(), append(more, pods)...) }()
	b.Cleanup(func() { require.NoError(b, <-done) })
	require.NoError(b, pods.WaitForSync(b.Context()))
}

func numbered(count int) (names []string) {
	for n := range count {
		names = append(names, "n"+strconv.Itoa(n))
	}
	return names
}

func atSizes(b *testing.B, small, large int, run func(b *testing.B, size int)) {
	for _, size := range []int{small, large} {
		b.Run(fmt.Sprint(size), func(b *testing.B) { run(b, size) })
	}
}

func BenchmarkGetAmongNamespaces(b *testing.B) {
	atSizes(b, 1, 1000, func(b *testing.B, size int) {
		namespaces := numbered(size)
		pods := informer.New(idleServer{}.in, informer.Options{Namespaces: namespaces})
		runUntilTheEnd(b, pods)
		for b.Loop() {
			if _, err := pods.Get(informer.Key{Namespace: namespaces[size-1], Name: "a"}); err != nil {
				b.Fatal(err)
			}
		}
	})
}

func BenchmarkIndexLookupAmongPendingWrites(b *testing.B) {
	atSizes(b, 1, 50_000, func(b *testing.B, size int) {
		pods := informer.New(idleServer{}.in, informer.Options{Namespaces: []string{"ns"}})
		index := pods.NewIndex(byApp)
		runUntilTheEnd(b, pods)
		for _, name := range numbered(size) {
			_, err := pods.Write(b.Context(), func(context.Context) (*corev1.Pod, error) {
				return pod(name, labelled("y"), func(p *corev1.Pod) { p.ResourceVersion = "2" }), nil
			})
			require.NoError(b, err)
		}
		require.Equal(b, size, pods.Stats().Overlaid)
		for b.Loop() {
			if found, err := index.List("x"); err != nil || len(found) != 1 {
				b.Fatal(found, err)
			}
		}
	})
}

func BenchmarkEventThatNoKeyTracks(b *testing.B) {
	atSizes(b, 1000, 100_000, func(b *testing.B, size int) {
		server, keys := idleServer{events: make(chan watch.Event, 100)}, make(chan informer.Key)
		pods := informer.New(server.in, informer.Options{Namespaces: []string{"ns"}})
		var runs sync.WaitGroup
		c, err := reconcile.New("bench", func(ctx context.Context, req *reconcile.Request) error {
			_, _ = pods.Track(ctx).Get(req.Key)
			_, _ = pods.Track(ctx).List("ns", labels.SelectorFromSet(labels.Set{"app": "x", "owner": req.Key.Name}))
			return nil
		}, reconcile.Options{Sources: []informer.Source{informer.Channel(keys)}, OnRun: func(reconcile.Result) { runs.Done() }})
		require.NoError(b, err)
		runUntilTheEnd(b, pods, c)
		runs.Add(size)
		for _, name := range numbered(size) {
			keys <- key(name)
		}
		runs.Wait()
		for version := 2; b.Loop(); version++ {
			server.events <- watch.Event{Type: watch.Modified, Object: pod("a", labelled("x"), func(p *corev1.Pod) { p.ResourceVersion = strconv.Itoa(version) })}
		}
	})
}

func BenchmarkAddAndRemoveOneNamespace(b *testing.B) {
	atSizes(b, 10, 1000, func(b *testing.B, size int) {
		namespaces := numbered(size + 1)
		pods := informer.New(idleServer{}.in, informer.Options{Namespaces: namespaces[:size]})
		runUntilTheEnd(b, pods)
		for b.Loop() {
			require.NoError(b, pods.SetNamespaces(namespaces))
			_, err := pods.Track(b.Context()).Get(informer.Key{Namespace: namespaces[size], Name: "a"})
			require.NoError(b, err)
			require.NoError(b, pods.SetNamespaces(namespaces[:size]))
		}
	})
}
