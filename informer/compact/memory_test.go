package compact_test

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/test/cluster"
	"github.com/setpoint/setpoint/internal/test/seeds"
)

// A podRig is an informer whose Pods come and go.
type podRig struct {
	*cluster.Cluster
	t      *testing.T
	pods   *informer.Informer[*corev1.Pod]
	events *watch.FakeWatcher
	empty  float64 // the heap before the first Pod

	workloads []*cluster.Workload // of each Pod
	keys      []informer.Key
}

func newPodRig(t *testing.T, count, perWorkload int) *podRig {
	r := &podRig{Cluster: cluster.New(1), t: t, workloads: make([]*cluster.Workload, count), keys: make([]informer.Key, count)}
	for n := range count {
		if r.workloads[n] = r.workloads[n-n%perWorkload]; n%perWorkload == 0 {
			r.workloads[n] = r.Workload()
		}
	}
	r.pods, r.events = fed[*corev1.Pod](t)
	// The dictionary and the Pod's layout are the same for any number of Pods. Filling them
	// first lets a few Pods show what each of very many costs.
	for pod := range r.Pods(300, 1) {
		r.events.Add(pod)
		r.events.Delete(pod)
	}
	r.empty = liveHeap()
	return r
}

func (r *podRig) bytesPerPod() float64 {
	defer runtime.KeepAlive(r)
	return (liveHeap() - r.empty) / float64(len(r.keys))
}

// create adds the n'th Pod. If watched, the informer sees it before it starts.
func (r *podRig) create(n int, watched bool) {
	pending := r.Pending(r.workloads[n])
	if r.keys[n] = cache.MetaObjectToName(pending); watched {
		r.events.Add(pending)
	}
	r.events.Modify(r.Start(r.workloads[n], pending))
}

func (r *podRig) get(n int) *corev1.Pod {
	synctest.Wait()
	pod, err := r.pods.Get(r.keys[n])
	require.NoError(r.t, err)
	return pod
}

// A Pod as a Go object takes over 12,000 bytes.
func TestAPodTakesAboutAKilobyte(t *testing.T) {
	for name, c := range map[string]struct {
		perWorkload int
		watched     bool
		limit       float64
	}{
		"beside siblings":                      {10, false, 1100},
		"whose eldest sibling had not started": {10, true, 1100},
		"as an only child":                     {1, true, 3000},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newPodRig(t, 400, c.perWorkload)
				for n := range r.keys {
					r.create(n, c.watched)
				}
				size := r.bytesPerPod()
				t.Logf("%.0f bytes", size)
				assert.Less(t, size, c.limit)
			})
		})
	}
}

func TestChurnAtScaleGrowsTheHeapByHalfAtMost(t *testing.T) {
	for name, perWorkload := range map[string]int{"siblings": 10, "only children": 1} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r, random := newPodRig(t, int(seeds.Count(100, 1000)), perWorkload), rand.New(rand.NewPCG(1, 2))
				for n := range r.keys {
					r.create(n, false)
				}
				start := r.bytesPerPod()
				for round := range int(seeds.Count(10, 50)) {
					for _, n := range random.Perm(len(r.keys)) {
						switch {
						case round == 5 && n%2 == 0:
							r.events.Delete(r.get(n))
							r.create(n, true)
						case random.IntN(5) == 0:
							r.events.Modify(r.Restart(r.get(n)))
						default:
							r.events.Modify(r.Flap(r.get(n)))
						}
					}
				}
				end := r.bytesPerPod()
				t.Logf("%.0f bytes a Pod, then %.0f", start, end)
				assert.Less(t, end, 1.5*start)
			})
		})
	}
}

func TestFamiliesThatHaveGoneLeaveNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, packer := cluster.New(1), newPacker()
		passThrough := func(families int) float64 {
			for n := range families {
				obj := hold(n)
				obj.SetGenerateName(c.NextVersion())
				if packer.Pack(obj); n%500 == 0 {
					runtime.GC()
				}
			}
			defer runtime.KeepAlive(packer)
			return liveHeap()
		}
		before := passThrough(2000)
		assert.Less(t, passThrough(10_000)-before, 150_000.0, "an entry for each would be 400,000 bytes")
	})
}

// Each version of the large object becomes the family's base, and is then replaced. A small
// sibling that was kept against it would keep it alive.
func TestSmallSiblingsKeepNoReplacedObjectAlive(t *testing.T) {
	const large, rounds = 900_000, 20
	text := func(seed, size int) string {
		data := make([]byte, size)
		_, _ = rand.NewChaCha8([32]byte{byte(seed)}).Read(data)
		return string(data)
	}
	for name, c := range map[string]struct {
		sibling int // how much of the large object's text it repeats
		put     func(*corev1.ConfigMap, map[string]string)
	}{
		"tiny":          {10, func(cm *corev1.ConfigMap, m map[string]string) { cm.Data = m }},
		"a fifth":       {large / 5, func(cm *corev1.ConfigMap, m map[string]string) { cm.Data = m }},
		"in its labels": {10, func(cm *corev1.ConfigMap, m map[string]string) { cm.Labels = m }},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				configs, events := fed[*corev1.ConfigMap](t)
				send := func(name, text string) {
					cm := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name, OwnerReferences: []metav1.OwnerReference{{Name: "owner"}}}}
					c.put(cm, map[string]string{"text": text})
					events.Modify(cm)
				}
				empty := liveHeap()
				for round := range rounds {
					send("large", text(round, large))
					send(strconv.Itoa(round), text(round, c.sibling))
				}
				plain := float64(large + rounds*c.sibling)
				assert.Less(t, liveHeap()-empty, 1.25*plain+300_000)
				assert.Equal(t, 1+rounds, configs.Stats().Objects)
			})
		})
	}
}

func TestAKeptStringHoldsLittleOfItsObject(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		obj := hold(slices.Repeat([]string{"a short string"}, 5000)) // 70,000 bytes of text
		packed := newPacker().Pack(obj)
		bytesHeld := func(keep func(*holder[[]string]) string) float64 {
			kept := make([]string, 500)
			before := liveHeap()
			for n := range kept {
				kept[n] = keep(packed.Copy().(*holder[[]string]))
			}
			defer runtime.KeepAlive(kept)
			return (liveHeap() - before) / float64(len(kept))
		}
		assert.Less(t, bytesHeld(func(h *holder[[]string]) string { return h.value[0] }), 700.0)
		assert.Less(t, bytesHeld(func(h *holder[[]string]) string { return h.Namespace }), 100.0)
		runtime.KeepAlive([]any{obj, packed})
	})
}
