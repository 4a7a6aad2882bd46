package metrics_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/util/workqueue"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/metrics"
	"github.com/setpoint/setpoint/reconcile"
)

// endAsNamed ends each run in the way that its key's namespace says. A conflict
// happens once.
func endAsNamed(ctx context.Context, req *reconcile.Request, conflicted *atomic.Bool) error {
	switch req.Key.Namespace {
	case "requeue":
		req.RequeueAfter(time.Hour)
	case "fatal":
		return reconcile.Fatal(errors.New("secret"))
	case "conflict":
		if conflicted.CompareAndSwap(false, true) {
			return apierrors.NewConflict(schema.GroupResource{}, req.Key.Name, errors.New("secret"))
		}
	case "error":
		return errors.New("secret")
	case "panic":
		panic("secret")
	case "hang":
		<-ctx.Done()
		return ctx.Err()
	}
	return nil
}

// workload runs a controller named "apps" on keys that end in every way, then
// leaves two running and one waiting. It scrapes then, and again after the stop.
func workload(t *testing.T, opts metrics.Options) (busy, stopped samples) {
	synctest.Test(t, func(t *testing.T) {
		keys, runs := make(chan informer.Key), metrics.NewRuns(opts)
		var conflicted atomic.Bool
		fn := func(ctx context.Context, req *reconcile.Request) error { return endAsNamed(ctx, req, &conflicted) }
		c, err := reconcile.New("apps", fn, reconcile.Options{
			Sources: []informer.Source{informer.Channel(keys)},
			Workers: 2, Timeout: 3 * time.Second, GracePeriod: time.Second,
			Backoff: workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Key](time.Hour, time.Hour),
			OnRun:   runs.Observe,
		})
		require.NoError(t, err)
		collector := metrics.Controller(c.Stats, runs)
		stop := start(t, c)
		send := func(namespace, names string) {
			for _, name := range names {
				keys <- informer.Key{Namespace: namespace, Name: "secret-" + string(name)}
			}
		}
		send("success", "abcdefg")
		send("requeue", "abcdef")
		send("fatal", "abcde")
		send("error", "abcd")
		send("panic", "abc")
		send("conflict", "a")
		send("hang", "a")
		time.Sleep(time.Minute)
		send("hang", "bcd")
		synctest.Wait()
		busy = scrape(t, collector)
		stop()
		stopped = scrape(t, collector)
	})
	return busy, stopped
}

func TestControllerSeriesMatchAKnownWorkload(t *testing.T) {
	busy, stopped := workload(t, metrics.Options{})
	assert.Equal(t, samples{
		"setpoint_reconcile_total{controller=apps,outcome=success}":     7 + 1,
		"setpoint_reconcile_total{controller=apps,outcome=requeue}":     6,
		"setpoint_reconcile_total{controller=apps,outcome=fatal}":       5,
		"setpoint_reconcile_total{controller=apps,outcome=error}":       4,
		"setpoint_reconcile_total{controller=apps,outcome=panic}":       3,
		"setpoint_reconcile_total{controller=apps,outcome=conflict}":    1,
		"setpoint_reconcile_total{controller=apps,outcome=timeout}":     1,
		"setpoint_reconcile_total{controller=apps,outcome=interrupted}": 0,
		"setpoint_reconcile_errors_total{controller=apps}":              14,
		"setpoint_terminal_reconcile_errors_total{controller=apps}":     5,
		"setpoint_reconcile_panics_total{controller=apps}":              3,
		"setpoint_reconcile_timeouts_total{controller=apps}":            1,
		"setpoint_reconcile_time_seconds_count{controller=apps}":        28,
		"setpoint_reconcile_time_seconds_sum{controller=apps}":          3,
		"setpoint_max_concurrent_reconciles{controller=apps}":           2,
		"setpoint_active_workers{controller=apps}":                      2,
		"setpoint_waiting_keys{controller=apps}":                        1,
		"setpoint_failing_keys{controller=apps}":                        4 + 3 + 1,
		"setpoint_fatal_keys{controller=apps}":                          5,
		"setpoint_slowed_keys{controller=apps}":                         0,
		"setpoint_parked_keys{controller=apps}":                         0,
	}, busy.with("setpoint_"))
	assert.Equal(t, samples{"workqueue_depth{controller=apps,name=apps,shard=default}": 1}, busy.with("workqueue_depth"))
	assert.Equal(t, samples{"workqueue_retries_total{controller=apps,name=apps,shard=default}": 1}, busy.with("workqueue_retries"), "only the conflict's has come due")
	assert.Equal(t, samples{"setpoint_reconcile_total{controller=apps,outcome=interrupted}": 2}, stopped.with("interrupted"))
	assert.Empty(t, busy.with("secret"), "keys and errors must stay out of labels")
	assert.Empty(t, busy.with("hang"), "tenants must stay out of labels")
}

func TestPrefixGivesControllerRuntimesSeries(t *testing.T) {
	for _, prefix := range []string{"controller_runtime", "controller_runtime_"} {
		_, got := workload(t, metrics.Options{Prefix: prefix})
		assert.Equal(t, samples{
			"controller_runtime_reconcile_total{controller=apps,result=success}":       8,
			"controller_runtime_reconcile_total{controller=apps,result=requeue_after}": 6,
			"controller_runtime_reconcile_total{controller=apps,result=requeue}":       2,
			"controller_runtime_reconcile_total{controller=apps,result=error}":         14,
			"controller_runtime_reconcile_errors_total{controller=apps}":               14,
			"controller_runtime_terminal_reconcile_errors_total{controller=apps}":      5,
			"controller_runtime_reconcile_panics_total{controller=apps}":               3,
			"controller_runtime_reconcile_timeouts_total{controller=apps}":             1,
			"controller_runtime_reconcile_time_seconds_count{controller=apps}":         30,
			"controller_runtime_reconcile_time_seconds_sum{controller=apps}":           5,
			"controller_runtime_max_concurrent_reconciles{controller=apps}":            2,
			"controller_runtime_active_workers{controller=apps}":                       0,
		}, got.with("controller_runtime_"))
		assert.Len(t, got.with("setpoint_reconcile_total"), 8, "the outcomes stay")
	}
}

func fixed[S any](stats S) func() S { return func() S { return stats } }

func TestControllersShareARegistryAndStartAtZero(t *testing.T) {
	runs := metrics.NewRuns(metrics.Options{})
	idle := metrics.Controller(fixed(reconcile.Stats{Name: "idle", Slowed: 2, Parked: 3}), runs)
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() { // before this controller has a collector
			for range 1000 {
				runs.Observe(reconcile.Result{Controller: "busy", Outcome: "made up"})
			}
		})
	}
	wg.Wait()
	got := scrape(t, idle, metrics.Controller(fixed(reconcile.Stats{Name: "busy"}), runs))
	assert.Equal(t, samples{
		"setpoint_reconcile_total{controller=idle,outcome=error}": 0,
		"setpoint_reconcile_total{controller=busy,outcome=error}": 8000,
	}, got.with("outcome=error"))
	assert.Empty(t, got.with("made up"))
	assert.Equal(t, samples{"setpoint_slowed_keys{controller=idle}": 2}, got.with("slowed_keys{controller=idle"))
	assert.Equal(t, samples{"setpoint_parked_keys{controller=idle}": 3}, got.with("parked_keys{controller=idle"))
}

func TestBadNameIsRefusedAtRegistration(t *testing.T) {
	runs, registry := metrics.NewRuns(metrics.Options{}), prometheus.NewRegistry()
	register := func(name string) error {
		runs.Observe(reconcile.Result{Controller: name})
		return registry.Register(metrics.Controller(fixed(reconcile.Stats{Name: name}), runs))
	}
	require.NoError(t, register("apps"))
	require.ErrorContains(t, register("apps"), "duplicate")
	require.ErrorContains(t, register("\xff"), "not valid UTF-8")
}
