package compact_test

import (
	"math/rand/v2"
	"runtime"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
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
