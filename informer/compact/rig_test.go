package compact_test

import (
	"context"
	"runtime"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/informer/compact"
	"github.com/setpoint/setpoint/informer/internal/packing"
)

func newPacker() packing.Packer { return packing.NewPacker(compact.Store()) }

// A feed is a client whose list is empty, and whose watch the test writes. Unlike a stock
// fake it keeps no object, so the heap holds only what the informer does.
type feed[T informer.Object] struct{ *watch.FakeWatcher }

func (feed[T]) IsWatchListSemanticsUnSupported() bool { return true }

func (feed[T]) List(context.Context, metav1.ListOptions) (kruntime.Object, error) {
	return &metav1.List{ListMeta: metav1.ListMeta{ResourceVersion: "1"}}, nil
}

func (f feed[T]) Watch(context.Context, metav1.ListOptions) (watch.Interface, error) {
	return f.FakeWatcher, nil
}

func (feed[T]) Patch(context.Context, string, types.PatchType, []byte, metav1.PatchOptions, ...string) (none T, _ error) {
	return none, assert.AnError
}

// packingAll is the compact store as a large cache has it, for tests that have few objects.
var packingAll = packing.WithMaxPlain(compact.Store(), 0)

// fed returns a running informer that packs every object, inside a synctest bubble.
func fed[T informer.Object](t *testing.T) (*informer.Informer[T], *watch.FakeWatcher) {
	return fedTo[T](t, packingAll)
}

func fedTo[T informer.Object](t *testing.T, store informer.Store) (*informer.Informer[T], *watch.FakeWatcher) {
	client := feed[T]{watch.NewFake()}
	objects := informer.New(func(string) feed[T] { return client }, informer.Options{Store: store})
	go func() { assert.NoError(t, objects.Run(t.Context())) }()
	require.NoError(t, objects.WaitForSync(t.Context()))
	return objects, client.FakeWatcher
}

// liveHeap is for use inside a bubble, in a test that is not parallel.
func liveHeap() float64 {
	synctest.Wait()
	runtime.GC()
	runtime.GC() // the first only moves what sync.Pools hold aside
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc)
}

// holder is an object with a field of any type.
type holder[V any] struct {
	metav1.TypeMeta
	metav1.ObjectMeta
	value V
}

func (h *holder[V]) DeepCopyObject() kruntime.Object { return new(*h) }

func hold[V any](value V) packing.Object {
	return &holder[V]{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "a", GenerateName: "a-"}, value: value}
}
