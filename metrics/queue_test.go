package metrics_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/require"

	"github.com/setpoint/setpoint/metrics"
	"github.com/setpoint/setpoint/queue"
)

// scrapeQueue returns each sample of a queue named "apps", by series and shard.
func scrapeQueue(t *testing.T, registry prometheus.Gatherer) map[string]float64 {
	t.Helper()
	families, err := registry.Gather()
	require.NoError(t, err)
	samples := map[string]float64{}
	for _, f := range families {
		for _, m := range f.GetMetric() {
			labels := map[string]string{}
			for _, l := range m.GetLabel() {
				labels[l.GetName()] = l.GetValue()
			}
			require.Equal(t, map[string]string{"name": "apps", "controller": "apps", "shard": labels["shard"]}, labels)
			id := strings.TrimPrefix(f.GetName(), "workqueue_") + " " + labels["shard"]
			h := m.GetHistogram()
			if h == nil {
				samples[id] = m.GetGauge().GetValue() + m.GetCounter().GetValue()
				continue
			}
			samples[id+" count"], samples[id+" sum"] = float64(h.GetSampleCount()), h.GetSampleSum()
			for _, b := range h.GetBucket() {
				samples[fmt.Sprintf("%s le %.1g", id, b.GetUpperBound())] = float64(b.GetCumulativeCount())
			}
		}
	}
	return samples
}

func TestQueueSeriesMatchAKnownWorkload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, err := queue.New(queue.Options[string]{Sharding: queue.Sharding[string]{
			Shards: []queue.Shard{{Name: "a"}, {Name: "b"}},
			Route:  func(k string) string { return k[:1] },
		}})
		require.NoError(t, err)
		defer q.ShutDown()
		registry := prometheus.NewPedanticRegistry()
		registry.MustRegister(metrics.Queue("apps", q.Stats))

		for _, k := range []string{"a1", "a2", "a3", "a4", "a4"} {
			q.Add(k)
		}
		time.Sleep(500 * time.Millisecond)
		first, _ := q.Get()
		time.Sleep(2 * time.Second)
		q.Done(first)
		q.Get()
		time.Sleep(3 * time.Second)
		q.Get()
		q.AddAfter("b1", time.Hour)
		time.Sleep(time.Second)

		got := scrapeQueue(t, registry)
		for id, want := range map[string]float64{
			"depth a": 1, "oldest_wait_seconds a": 6.5, "in_flight a": 2, "adds_total a": 4, "retries_total a": 0,
			"unfinished_work_seconds a": 5, "longest_running_processor_seconds a": 4,
			"queue_duration_seconds a count": 3, "queue_duration_seconds a sum": 0.5 + 2.5 + 5.5,
			"queue_duration_seconds a le 0.1": 0, "queue_duration_seconds a le 1": 1, "queue_duration_seconds a le 1e+01": 3,
			"work_duration_seconds a count": 1, "work_duration_seconds a sum": 2,
			"work_duration_seconds a le 1": 0, "work_duration_seconds a le 1e+01": 1, "work_duration_seconds a le 1e+03": 1,
			"depth b": 0, "adds_total b": 0, "retries_total b": 1,
		} {
			require.Contains(t, got, id)
			require.InDelta(t, want, got[id], 1e-9, id)
		}
	})
}

func TestQueueSeriesFollowAReshard(t *testing.T) {
	q, err := queue.New(queue.Options[string]{})
	require.NoError(t, err)
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(metrics.Queue("apps", q.Stats))
	q.Add("k")
	require.InDelta(t, 1, scrapeQueue(t, registry)["depth default"], 0)

	const odd = "a \"quoted\"\nname"
	require.NoError(t, q.Reshard(queue.Sharding[string]{Shards: []queue.Shard{{Name: odd}}}))
	got := scrapeQueue(t, registry)
	require.NotContains(t, got, "depth default")
	require.InDelta(t, 1, got["depth "+odd], 0)
}

func TestQueuesShareARegistryAndPassLint(t *testing.T) {
	q, err := queue.New(queue.Options[string]{})
	require.NoError(t, err)
	registry := prometheus.NewPedanticRegistry()
	require.NoError(t, registry.Register(metrics.Queue("one", q.Stats)))
	require.NoError(t, registry.Register(metrics.Queue("two", q.Stats)))
	require.Error(t, registry.Register(metrics.Queue("two", q.Stats)), "a name is registered once")

	n, err := testutil.GatherAndCount(registry, "workqueue_depth")
	require.NoError(t, err)
	require.Equal(t, 2, n)
	problems, err := testutil.GatherAndLint(registry)
	require.NoError(t, err)
	require.Empty(t, problems)
}

func TestAShardNameThatIsNoLabelFailsTheScrapeWithoutAPanic(t *testing.T) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.Queue("apps", func() []queue.ShardStats {
		return []queue.ShardStats{{Shard: queue.Shard{Name: "\xff"}}}
	}))
	_, err := registry.Gather()
	require.ErrorContains(t, err, "UTF-8")
}
