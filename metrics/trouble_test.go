package metrics_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/metrics"
	"github.com/setpoint/setpoint/reconcile"
)

func TestSeriesOfRareTrouble(t *testing.T) {
	refused := informer.Stats{Forbidden: errors.New("no"), Unpacked: 7}
	got := scrape(t, metrics.Cache("pods", fixed(refused)), metrics.Controller(fixed(reconcile.Stats{
		Name: "apps", SourceErr: errors.New("no"), Caches: []informer.Stats{refused, {}, {Err: errors.New("no")}},
	}), metrics.NewRuns(metrics.Options{})))
	assert.Equal(t, samples{"setpoint_cache_forbidden{cache=pods}": 1}, got.with("forbidden"))
	assert.Equal(t, samples{"setpoint_cache_unpacked_objects{cache=pods}": 7}, got.with("unpacked"))
	assert.Equal(t, samples{"setpoint_sources_failing{controller=apps}": 1}, got.with("sources"))
	assert.Equal(t, samples{"setpoint_failing_caches{controller=apps}": 2}, got.with("caches"))
}

func TestWatchedCachesOfOneNameComeAndGo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, err := reconcile.New("apps", func(context.Context, *reconcile.Request) error { return nil },
			reconcile.Options{Sources: []informer.Source{new(informer.Handler)}})
		require.NoError(t, err)
		collector := metrics.Controller(c.Stats, metrics.NewRuns(metrics.Options{}))
		start(t, c)

		ctx, leave := context.WithCancel(t.Context())
		var watches sync.WaitGroup
		for range 2 {
			neverRun := informer.New(fake.NewSimpleClientset().CoreV1().ConfigMaps, informer.Options{})
			watches.Go(func() { assert.NoError(t, c.Watch(ctx, neverRun.Changes())) })
		}
		synctest.Wait()
		assert.Equal(t, samples{"setpoint_failing_caches{controller=apps}": 2}, scrape(t, collector).with("caches"))
		leave()
		watches.Wait()
		assert.Empty(t, scrape(t, collector).with("caches"))
	})
}
