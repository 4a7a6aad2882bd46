package crcache_test

import (
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// These tests are of controller-runtime, not of this package. They fail if a new release
// changes something that this package relies on.

// A spy stands in for a Pod, and records what it is asked. Its other methods panic.
type spy struct {
	metav1.Object
	pod   *corev1.Pod
	calls *[]string
}

func (s spy) record(call string) { *s.calls = append(*s.calls, call+" "+s.pod.Name) }

func (s spy) GetLabels() map[string]string     { s.record("labels"); return s.pod.Labels }
func (s spy) DeepCopyObject() runtime.Object   { s.record("copy"); return s.pod.DeepCopy() }
func (s spy) GetObjectKind() schema.ObjectKind { s.record("kind"); return s.pod.GetObjectKind() }

// A spyIndexer gives a spy in the place of each Pod.
type spyIndexer struct {
	toolscache.Indexer
	calls *[]string
}

func (x spyIndexer) GetByKey(key string) (any, bool, error) {
	item, exists, err := x.Indexer.GetByKey(key)
	return spy{pod: item.(*corev1.Pod), calls: x.calls}, exists, err
}

func (x spyIndexer) ByIndex(name, value string) ([]any, error) {
	items, err := x.Indexer.ByIndex(name, value)
	for n, item := range items {
		items[n] = spy{pod: item.(*corev1.Pod), calls: x.calls}
	}
	return items, err
}

type spyInformer struct {
	toolscache.SharedIndexInformer
	calls *[]string
}

func (i spyInformer) GetIndexer() toolscache.Indexer {
	return spyIndexer{i.SharedIndexInformer.GetIndexer(), i.calls}
}

func TestTheReaderAsksAStoredObjectOnlyForItsLabelsAndItsCopy(t *testing.T) {
	const changed = "controller-runtime's reader treats stored objects in a new way, so the stand-ins of crcache may be wrong or slow"
	var calls []string
	c := start(t, cache.New, somePods, cache.Options{
		NewInformer: func(lw toolscache.ListerWatcher, example runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
			return spyInformer{toolscache.NewSharedIndexInformer(lw, example, resync, indexers), &calls}
		},
	})
	var got corev1.Pod
	var list corev1.PodList
	require.NotPanics(t, func() {
		require.NoError(t, c.Get(t.Context(), client.ObjectKey{Namespace: "bank", Name: "c"}, &got), changed)
		require.NoError(t, c.List(t.Context(), &list, client.InNamespace("shop"), client.MatchingLabels{"app": "web"}), changed)
	}, changed)
	assert.ElementsMatch(t, []string{"copy c", "labels a", "labels b", "copy a"}, calls, changed)
	require.Len(t, list.Items, 1, changed)
	assert.Equal(t, []string{"node-c", "node-a"}, []string{got.Spec.NodeName, list.Items[0].Spec.NodeName}, changed)
}

func TestControllerRuntimeHasNoOptionThatIsNewToUs(t *testing.T) {
	for typ, known := range map[reflect.Type][]string{
		reflect.TypeFor[cache.Options](): {
			"HTTPClient", "Scheme", "Mapper", "SyncPeriod", "ReaderFailOnMissingInformer", "DefaultNamespaces", "DefaultLabelSelector", "DefaultFieldSelector",
			"DefaultTransform", "DefaultWatchErrorHandler", "DefaultUnsafeDisableDeepCopy", "DefaultEnableWatchBookmarks", "ByObject", "NewInformer",
		},
		reflect.TypeFor[cache.ByObject](): {"Namespaces", "Label", "Field", "Transform", "UnsafeDisableDeepCopy", "EnableWatchBookmarks", "SyncPeriod"},
		reflect.TypeFor[cache.Config]():   {"LabelSelector", "FieldSelector", "Transform", "UnsafeDisableDeepCopy", "EnableWatchBookmarks", "SyncPeriod"},
	} {
		for field := range typ.Fields() {
			assert.Contains(t, known, field.Name, "%v has a new field: see that New honours it", typ)
		}
	}
}
