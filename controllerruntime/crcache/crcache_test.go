package crcache_test

import (
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/go-logr/logr/funcr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/setpoint/setpoint/controllerruntime/crcache"
	"github.com/setpoint/setpoint/internal/test/cluster"
)

// readEveryWay returns the results of each kind of read.
func readEveryWay(t *testing.T, c cache.Cache) (results []any) {
	require.NoError(t, c.IndexField(t.Context(), &corev1.Pod{}, "node", func(obj client.Object) []string { return []string{obj.(*corev1.Pod).Spec.NodeName} }))
	require.NoError(t, c.IndexField(t.Context(), &corev1.Pod{}, "app", func(obj client.Object) []string { return []string{obj.(*corev1.Pod).Labels["app"]} }))
	runtime.GC() // so that reads have to unpack
	for _, opts := range [][]client.ListOption{
		nil,
		{client.InNamespace("shop"), client.MatchingLabels{"app": "web"}},
		{client.MatchingFields{"node": "node-a", "app": "web"}},
		{client.UnsafeDisableDeepCopy},
	} {
		var list corev1.PodList
		require.NoError(t, c.List(t.Context(), &list, opts...))
		require.NotEmpty(t, list.Items)
		slices.SortFunc(list.Items, func(a, b corev1.Pod) int { return strings.Compare(a.Name, b.Name) })
		for _, pod := range list.Items {
			results = append(results, pod.ObjectMeta, pod.Spec)
		}
	}
	for _, opts := range [][]client.GetOption{nil, {client.UnsafeDisableDeepCopy}} {
		var pod corev1.Pod
		require.NoError(t, c.Get(t.Context(), client.ObjectKey{Namespace: "shop", Name: "a"}, &pod, opts...))
		results = append(results, pod.ObjectMeta, pod.Spec)
	}
	return results
}

func TestReadsGiveWhatTheStockCacheDoesWhereverAnOptionIsSet(t *testing.T) {
	rename := func(obj any) (any, error) { obj.(*corev1.Pod).Spec.Hostname = "transformed"; return obj, nil }
	namespaces := map[string]cache.Config{"shop": {Transform: rename, UnsafeDisableDeepCopy: new(true)}, "bank": {}}
	for name, opts := range map[string]cache.Options{
		"nowhere":                {},
		"as the default":         {DefaultTransform: rename, DefaultUnsafeDisableDeepCopy: new(true)},
		"for a namespace":        {DefaultNamespaces: namespaces},
		"for a kind":             {ByObject: map[client.Object]cache.ByObject{&corev1.Pod{}: {Transform: rename, UnsafeDisableDeepCopy: new(true)}}},
		"for a kind's namespace": {ByObject: map[client.Object]cache.ByObject{&corev1.Pod{}: {Namespaces: namespaces}}},
	} {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, readEveryWay(t, start(t, cache.New, somePods, opts)), readEveryWay(t, start(t, crcache.New, somePods, opts)))
			assert.NotNil(t, namespaces["shop"].UnsafeDisableDeepCopy, "the caller's options are not edited")
		})
	}
}

func TestAnInformerThatIsHandedOutGivesRealObjects(t *testing.T) {
	c := start(t, crcache.New, somePods, cache.Options{})
	byObject, err := c.GetInformer(t.Context(), &corev1.Pod{})
	require.NoError(t, err)
	byKind, err := c.GetInformerForKind(t.Context(), podKind)
	require.NoError(t, err)
	for _, informer := range []cache.Informer{byObject, byKind} {
		assert.ElementsMatch(t, somePods, informer.(toolscache.SharedIndexInformer).GetIndexer().List())
	}
}

func liveHeap() float64 {
	runtime.GC()
	runtime.GC() // the first only moves what sync.Pools hold aside
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc)
}

func TestPodsArePackedAndAListByLabelUnpacksOnlyItsMatches(t *testing.T) {
	pods := podServer(slices.Collect(cluster.New(1).Pods(300, 10)))
	for name, newList := range map[string]func() client.ObjectList{
		"typed": func() client.ObjectList { return &corev1.PodList{} },
		"unstructured": func() client.ObjectList {
			return &unstructured.UnstructuredList{Object: map[string]any{"apiVersion": "v1", "kind": "PodList"}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			measure := func(newCache cache.NewCacheFunc) (heap, allocations float64) {
				before := liveHeap()
				c := start(t, newCache, pods, cache.Options{})
				allocations = testing.AllocsPerRun(1, func() {
					runtime.GC()
					require.NoError(t, c.List(t.Context(), newList(), client.MatchingLabels(pods[0].Labels)))
				})
				return liveHeap() - before, allocations
			}
			stockHeap, stockAllocations := measure(cache.New)
			heap, allocations := measure(crcache.New)
			assert.Less(t, heap, stockHeap/3)
			assert.Less(t, allocations, 2*stockAllocations, "unpacking every Pod would take 30 times as many")
		})
	}
}

// lastLogged is crcache's last line. It is shared because controller-runtime's logger can be set
// only once, and only in the first 30 seconds of a process.
var lastLogged atomic.Value

func TestMain(m *testing.M) {
	log.SetLogger(funcr.New(func(name, line string) {
		if name == "crcache" {
			lastLogged.Store(line)
		}
	}, funcr.Options{}))
	m.Run()
}

func TestAnotherInformerIsUsedAndThatIsLogged(t *testing.T) {
	lastLogged.Store("")
	c := start(t, crcache.New, somePods, cache.Options{NewInformer: toolscache.NewSharedIndexInformer})
	informer, err := c.GetInformer(t.Context(), &corev1.Pod{})
	require.NoError(t, err)
	assert.IsType(t, toolscache.NewSharedIndexInformer(nil, &corev1.Pod{}, 0, nil), informer)
	assert.Contains(t, lastLogged.Load(), "not packed, because cache.Options.NewInformer is set")
}
