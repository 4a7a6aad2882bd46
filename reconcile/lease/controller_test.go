package lease_test

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/lease"
)

var configMaps = corev1.SchemeGroupVersion.WithResource("configmaps")

func (c *cluster) addConfigMap(name string) {
	require.NoError(c, c.objects.Tracker().Add(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name}}))
}

// control runs a controller of ConfigMaps behind r's gate. The returned function
// gives the names that it has run since the last call.
func (c *cluster) control(r *replica) (ran func() []string) {
	var (
		mu    sync.Mutex
		names []string
		wg    sync.WaitGroup
	)
	configs := informer.New(c.objects.CoreV1().ConfigMaps, informer.Options{})
	controller, err := reconcile.New("test", func(_ context.Context, req *reconcile.Request) error {
		mu.Lock()
		defer mu.Unlock()
		names = append(names, req.Key.Name)
		return nil
	}, reconcile.Options{Sources: []informer.Source{configs.Changes()}, Gate: r.Gate})
	require.NoError(c, err)
	wg.Go(func() { assert.NoError(c, reconcile.Run(c.Context(), configs, controller)) })
	c.Cleanup(wg.Wait)
	return func() (since []string) {
		wait(time.Second)
		mu.Lock()
		defer mu.Unlock()
		since, names = names, nil
		return since
	}
}

func TestControllersRevisitExactlyTheKeysThatTheyGain(t *testing.T) {
	inCluster(t, func(c *cluster) {
		var all []string
		for i := range 50 {
			all = append(all, fmt.Sprint(i))
			c.addConfigMap(all[i])
		}
		a, b := c.start(lease.Options{Partitions: 4}), c.start(lease.Options{Partitions: 4})
		first, second, other := c.control(a), c.control(a), c.control(b)
		ofA, ofB := first(), other()
		require.NotEmpty(c, ofA)
		require.NotEmpty(c, ofB)
		assert.ElementsMatch(c, all, append(ofA, ofB...))
		assert.ElementsMatch(c, ofA, second())

		require.NoError(c, b.stop())
		assert.ElementsMatch(c, ofB, first())
		assert.ElementsMatch(c, ofB, second())

		a.set(refuse)
		wait(time.Minute)
		a.set(nil)
		wait(2 * retryPeriod)
		assert.ElementsMatch(c, all, first())
		assert.Empty(c, other())
	})
}

func TestAStandbysMemoryStaysFlat(t *testing.T) {
	inCluster(t, func(c *cluster) {
		leader := c.start(lease.Options{})
		c.addConfigMap("lasting")
		ran := c.control(c.start(lease.Options{}))
		require.Empty(c, ran())

		const batch = 25_000 // enough to fill the room for parked keys
		heapAfterChurn := func(round int) int {
			for i := range batch {
				name := fmt.Sprintf("%d-%0100d", round, i)
				c.addConfigMap(name)
				require.NoError(c, c.objects.Tracker().Delete(configMaps, "ns", name))
				if i%25 == 0 {
					wait(0)
				}
			}
			require.Empty(c, ran())
			var memory runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&memory)
			return int(memory.HeapAlloc)
		}
		before := heapAfterChurn(0)
		assert.Less(c, heapAfterChurn(1)-before, batch*100/2, "half of what the names alone would take")

		require.NoError(c, leader.stop())
		assert.Contains(c, ran(), "lasting", "it was crowded out of the parked keys, but is still known")
	})
}
