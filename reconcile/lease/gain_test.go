package lease_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/test/seeds"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/lease"
)

// A stock fake panics at 100 unread events, and 250 partitions write more at once.
func init() { watch.DefaultChanSize = 2000 } //nolint:gochecknoinits // it must be set before any fake watches

// inTurns answers one request of a verb every few milliseconds, as a busy server would.
func inTurns(verb string) fault {
	var waiting atomic.Int64
	return only(verb, func(context.Context, string) error {
		defer waiting.Add(-1)
		time.Sleep(time.Duration(waiting.Add(1)) * 4 * time.Millisecond)
		return nil
	})
}

func TestGainingManyPartitionsTakesAFewPassesAtScale(t *testing.T) {
	objects := int64(seeds.Count(200, 10_000))
	for _, slow := range []string{"claims", "releases"} {
		t.Run("slow "+slow, func(t *testing.T) {
			inCluster(t, func(c *cluster) {
				for i := range objects {
					c.addConfigMap(fmt.Sprint(i))
				}
				opts := lease.Options{Partitions: 250, LeaseDuration: 10 * time.Minute}
				leaving := c.start(opts)
				join := make(chan error, 1)
				opts.WaitFor = func(context.Context) error { return <-join }
				gaining := c.start(opts)

				var calls, opens atomic.Int64
				var ran sync.Map
				gaining.OnOpen(func(func(reconcile.Key) bool) { opens.Add(1) })
				configs := informer.New(c.objects.CoreV1().ConfigMaps, informer.Options{})
				targets := configs.Map(func(_ context.Context, cm *corev1.ConfigMap) ([]informer.Key, error) {
					calls.Add(1)
					return []informer.Key{{Namespace: "ns", Name: "target-" + cm.Name}}, nil
				})
				controller, err := reconcile.New("test", func(_ context.Context, req *reconcile.Request) error {
					ran.Store(req.Key, true)
					return nil
				}, reconcile.Options{Sources: []informer.Source{targets}, Gate: gaining.Gate})
				require.NoError(c, err)
				var wg sync.WaitGroup
				wg.Go(func() { assert.NoError(c, reconcile.Run(c.Context(), configs, controller)) })
				c.Cleanup(wg.Wait)
				wait(time.Second)
				calls.Store(0)

				if slow == "claims" {
					gaining.set(inTurns("get"))
					require.NoError(c, leaving.stop())
				} else {
					leaving.set(inTurns("update"))
					leaving.cancel()
				}
				join <- nil
				wait(time.Minute)

				require.Len(c, gaining.owned(), 250)
				var keys int64
				for range ran.Range {
					keys++
				}
				assert.Equal(c, objects, keys)
				c.Logf("%d notices, %d Map calls for each object", opens.Load(), calls.Load()/objects)
				assert.LessOrEqual(c, calls.Load(), 5*objects)
				if slow == "claims" {
					assert.LessOrEqual(c, opens.Load(), int64(3), "claims that are under way together are reported together")
				}
			})
		})
	}
}
