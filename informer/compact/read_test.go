package compact_test

import (
	"context"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/cache"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/test/cluster"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

func TestACopyIsTheCallersOwn(t *testing.T) {
	want := slices.Collect(cluster.New(1).Pods(1, 1))[0]
	packed := newPacker().Pack(want.DeepCopy())
	shared, edited := packed.Shared(), packed.Copy().(*corev1.Pod)
	edited.Labels["new"], edited.Spec.Containers[0].Name, *edited.Spec.Priority = "label", "other", 7
	assert.Equal(t, want, packed.Copy())
	assert.Equal(t, want, shared)
	runtime.GC()
	assert.Same(t, shared, packed.Shared(), "an object that is in use is not unpacked again")
}

func TestLabelsAnswerAsAMapDoes(t *testing.T) {
	packer := newPacker()
	for n, set := range []labels.Set{nil, {}, {"a": ""}, {"a": "b", "b": "a"}, {"a": "b", "b": "c"}, {"": "a", "ab": string(make([]byte, 300))}} {
		obj := hold(make([]int, 100)) // siblings, which share their labels if those are equal
		obj.SetName(string(rune('a' + n)))
		obj.SetLabels(set)
		got := packer.Pack(obj).Labels()
		for _, key := range []string{"", "a", "b", "ab", "c"} {
			value, found := got.Lookup(key)
			assert.Equal(t, []any{set[key], set[key], set.Has(key), set.Has(key)}, []any{value, got.Get(key), found, got.Has(key)}, "%q in %v", key, set)
		}
	}
}

func TestASelectorUnpacksOnlyItsMatches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pods, events := fed[*corev1.Pod](t)
		var last *corev1.Pod
		for last = range cluster.New(1).Pods(200, 2) {
			events.Add(last)
		}
		synctest.Wait()
		allocations := testing.AllocsPerRun(1, func() {
			runtime.GC()
			found, err := pods.List("", labels.SelectorFromSet(last.Labels))
			require.NoError(t, err)
			require.Len(t, found, 2)
		})
		assert.Less(t, allocations, 1000.0, "one Pod takes about 80")
	})
}

func TestAnObjectThatCannotBePackedIsKeptAndCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		objects, events := fed[*holder[chan int]](t)
		for _, value := range []chan int{make(chan int), nil, make(chan int)} {
			obj := hold(value)
			events.Modify(obj)
			synctest.Wait()
			got, err := objects.Get(cache.MetaObjectToName(obj))
			require.NoError(t, err)
			assert.Equal(t, value, got.value)
			assert.Equal(t, value != nil, objects.Stats().Unpacked == 1)
		}
		events.Delete(hold[chan int](nil))
		synctest.Wait()
		assert.Zero(t, objects.Stats().Unpacked)
	})
}

// The compact store would forget such an edit at the next garbage collection. It is a
// fault all the same, since other readers share the object until then.
func TestTheKitCatchesAnEditOfACachedObject(t *testing.T) {
	const variable = "SETPOINT_EDIT_THROUGH"
	if way := os.Getenv(variable); way != "" {
		editThrough(t, way)
		return
	}
	for way, caught := range map[string]bool{"List": true, "an index": true, "a tracked List": true, "a predicate": true, "Map": true, "Get": false} {
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), variable+"="+way, "GORACE=atexit_sleep_ms=0")
		out, err := cmd.CombinedOutput()
		if caught {
			assert.Regexp(t, `(?s)call DeepCopy.*ConfigMap shop/web.*scribbled`, string(out), way)
		}
		assert.Equal(t, caught, err != nil, "%s: %s", way, out)
	}
}

func editThrough(t *testing.T, way string) {
	edit := func(through string, objects ...*corev1.ConfigMap) {
		if through == way {
			objects[0].Data = map[string]string{"scribbled": "on"}
		}
		runtime.GC()
	}
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		h.Start(func(c reconciletest.Clients) ([]reconcile.Runner, error) {
			configs := informer.New(c.Kube.CoreV1().ConfigMaps, informer.Options{Store: packingAll, SharedLists: true})
			all := configs.NewIndex(func(*corev1.ConfigMap) []string { return []string{"all"} })
			ctl, err := reconcile.New("editor", reconcile.For(configs, func(ctx context.Context, _ *reconcile.Request, own *corev1.ConfigMap) (err error) {
				found := []*corev1.ConfigMap{own}
				switch way {
				case "List":
					found, err = configs.List("shop", nil)
				case "an index":
					found, err = all.List("all")
				case "a tracked List":
					found, err = configs.Track(ctx).List("shop", nil)
				}
				edit(way, found...)
				return err
			}), reconcile.Options{Sources: []informer.Source{
				configs.Changes(func(before, _ *corev1.ConfigMap) bool { edit("a predicate", before); return true }),
				configs.Map(func(_ context.Context, cm *corev1.ConfigMap) ([]informer.Key, error) {
					edit("Map", cm)
					return nil, nil
				}),
			}})
			return []reconcile.Runner{configs, ctl}, err
		})
		web := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}}
		h.Add(web)
		h.Settle()
		web.Data = map[string]string{"second": "version"}
		_, err := h.Kube.CoreV1().ConfigMaps("shop").Update(t.Context(), web, metav1.UpdateOptions{})
		require.NoError(t, err)
		h.Settle()
	})
}

func TestEqualSeesLabelsAndUnpacksNothingThatIsEqual(t *testing.T) {
	pod := slices.Collect(cluster.New(1).Pods(1, 1))[0]
	packed, relabelled := newPacker().Pack(pod), pod.DeepCopy()
	relabelled.Labels["new"] = "label"
	assert.False(t, packed.Equal(relabelled))
	comparing := testing.AllocsPerRun(20, func() { packed.Equal(pod) })
	assert.Less(t, comparing, testing.AllocsPerRun(20, func() { packed.Copy() }))
}
