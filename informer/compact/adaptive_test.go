package compact_test

import (
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/informer/compact"
	"github.com/setpoint/setpoint/informer/internal/packing"
)

// An adaptiveRig is an informer on the compact store whose objects are numbered.
type adaptiveRig struct {
	t       *testing.T
	configs *informer.Informer[*corev1.ConfigMap]
	events  *watch.FakeWatcher
	version int
	want    map[int]*corev1.ConfigMap
	sent    []weak.Pointer[corev1.ConfigMap]
}

func newAdaptiveRig(t *testing.T) *adaptiveRig {
	r := &adaptiveRig{t: t, want: map[int]*corev1.ConfigMap{}}
	r.configs, r.events = fedTo[*corev1.ConfigMap](t, compact.Store())
	return r
}

// change creates or changes the objects from first up to end.
func (r *adaptiveRig) change(first, end int) {
	for n := first; n < end; n++ {
		r.version++
		r.want[n] = &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: fmt.Sprintf("%05d", n), ResourceVersion: strconv.Itoa(r.version)}}
		sent := r.want[n].DeepCopy()
		r.sent = append(r.sent, weak.Make(sent))
		r.events.Modify(sent)
	}
}

func (r *adaptiveRig) remove(first, end int) {
	for n := first; n < end; n++ {
		r.events.Delete(r.want[n])
		delete(r.want, n)
	}
}

// plain checks what the informer holds, and returns how many of the objects that it was sent it keeps.
func (r *adaptiveRig) plain() int {
	synctest.Wait()
	require.Equal(r.t, []int{len(r.want), 0}, []int{r.configs.Stats().Objects, r.configs.Stats().Unpacked})
	for _, want := range r.want {
		got, err := r.configs.Get(informer.Key{Namespace: "ns", Name: want.Name})
		require.NoError(r.t, err)
		require.Equal(r.t, want, got)
	}
	runtime.GC()
	r.sent = slices.DeleteFunc(r.sent, func(p weak.Pointer[corev1.ConfigMap]) bool { return p.Value() == nil })
	return len(r.sent)
}

func TestOnlyTheQuietObjectsOfALargeCacheArePacked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newAdaptiveRig(t)
		const inFlight = 1 // the watcher's goroutine may still hold its last event
		r.change(0, 500)
		r.change(0, 500)
		assert.InDelta(t, 500, r.plain(), inFlight, "a small cache")
		r.change(500, 1250)
		assert.InDelta(t, 0, r.plain(), inFlight, "a large one")
		r.change(0, 100)
		assert.InDelta(t, 0, r.plain(), inFlight, "one change")
		r.change(0, 100)
		assert.InDelta(t, 100, r.plain(), inFlight, "a second change")
		for n := range 750 {
			r.change(n, n+1)
			r.change(n, n+1)
		}
		assert.InDelta(t, 500, r.plain(), inFlight, "more keep changing than may stay plain")
		r.change(750, 1250)
		assert.InDelta(t, 0, r.plain(), inFlight, "others have changed since")
		r.remove(200, 1250)
		r.change(0, 200)
		assert.InDelta(t, 200, r.plain(), inFlight, "small again")
		r.remove(0, 200)
		assert.InDelta(t, 0, r.plain(), inFlight, "deleted objects are not kept")
	})
}

func TestAnObjectThatWaitedAndCannotBePackedIsKeptAndCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		objects, events := fedTo[*holder[chan int]](t, packing.WithMaxPlain(compact.Store(), 2))
		var all []packing.Object
		for n := range 5 {
			all = append(all, hold(make(chan int)))
			all[n].SetName(strconv.Itoa(n))
			events.Add(all[n])
		}
		events.Delete(all[0])
		synctest.Wait()
		assert.Equal(t, 4, objects.Stats().Unpacked)
		got, err := objects.Get(informer.Key{Namespace: "ns", Name: "1"})
		require.NoError(t, err)
		assert.Equal(t, all[1], got)
	})
}

func TestAnObjectCanBeReadWhileItIsPacked(t *testing.T) {
	keeper := packing.NewKeeper(packing.WithMaxPlain(compact.Store(), 1))
	for n := range 200 {
		obj := hold(n)
		obj.SetName(strconv.Itoa(n))
		kept, done := keeper.Keep(obj, 0), make(chan struct{})
		go func() {
			defer close(done)
			keeper.Keep(hold(0), 0)
		}()
		assert.Equal(t, []any{obj, obj, true}, []any{kept.Shared(), kept.Copy(), kept.Equal(obj)})
		<-done
		assert.NotSame(t, obj, kept.Shared())
	}
}
