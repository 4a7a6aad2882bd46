package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/setpoint/setpoint/queue"
)

// Queue returns a collector of the usual workqueue_* series for one queue,
// whose Stats method is the second argument. Each series has a shard label, and
// the name as both its name and its controller label, so dashboards made for
// client-go or controller-runtime find it. Queues of different names can share
// a registry.
//
// The queue does its own counting; the collector only reads it at each scrape.
func Queue(name string, stats func() []queue.ShardStats) prometheus.Collector {
	return queueCollector{newQueueSeries(name), stats}
}

type queueCollector struct {
	series *queueSeries
	stats  func() []queue.ShardStats
}

func (c queueCollector) Describe(ch chan<- *prometheus.Desc) { c.series.describe(ch) }
func (c queueCollector) Collect(ch chan<- prometheus.Metric) { c.series.collect(ch, c.stats()) }

// queueSeries turns the snapshot of one queue into metrics.
type queueSeries struct {
	depth, oldest, inFlight, unfinished, longest, adds, retries, waited, worked *prometheus.Desc
}

func newQueueSeries(name string) *queueSeries {
	desc := func(series, help string) *prometheus.Desc {
		return prometheus.NewDesc("workqueue_"+series, help, []string{"shard"}, prometheus.Labels{"name": name, "controller": name})
	}
	return &queueSeries{
		depth:      desc("depth", "Keys that wait for a worker, or for room under a limit on running keys."),
		oldest:     desc("oldest_wait_seconds", "How long the oldest waiting key has waited."),
		inFlight:   desc("in_flight", "Keys that are running."),
		unfinished: desc("unfinished_work_seconds", "How long the running keys have run so far, summed."),
		longest:    desc("longest_running_processor_seconds", "How long the oldest running key has run so far."),
		adds:       desc("adds_total", "Adds of a key that was not already due to run."),
		retries:    desc("retries_total", "Adds that asked for a delay: retries and requeues."),
		waited:     desc("queue_duration_seconds", "How long keys waited before they ran."),
		worked:     desc("work_duration_seconds", "How long keys ran."),
	}
}

func (q *queueSeries) describe(ch chan<- *prometheus.Desc) {
	for _, d := range []*prometheus.Desc{q.depth, q.oldest, q.inFlight, q.unfinished, q.longest, q.adds, q.retries, q.waited, q.worked} {
		ch <- d
	}
}

func (q *queueSeries) collect(ch chan<- prometheus.Metric, shards []queue.ShardStats) {
	for _, s := range shards {
		value := func(d *prometheus.Desc, kind prometheus.ValueType, v float64) {
			m, err := prometheus.NewConstMetric(d, kind, v, s.Name)
			if err != nil {
				m = prometheus.NewInvalidMetric(d, err)
			}
			ch <- m
		}
		value(q.depth, prometheus.GaugeValue, float64(s.Waiting))
		value(q.oldest, prometheus.GaugeValue, s.OldestWait.Seconds())
		value(q.inFlight, prometheus.GaugeValue, float64(s.InFlight))
		value(q.unfinished, prometheus.GaugeValue, s.Unfinished.Seconds())
		value(q.longest, prometheus.GaugeValue, s.LongestRun.Seconds())
		value(q.adds, prometheus.CounterValue, float64(s.Adds))
		value(q.retries, prometheus.CounterValue, float64(s.Retries))
		ch <- queueHistogram(q.waited, s.Waited, s.Name)
		ch <- queueHistogram(q.worked, s.Worked, s.Name)
	}
}

func queueHistogram(d *prometheus.Desc, h queue.Histogram, shard string) prometheus.Metric {
	// Histograms can be summed only if their le labels are equal as text. So the bounds
	// are computed as client-go's users compute them, with the same rounding errors.
	bounds := prometheus.ExponentialBuckets(10e-9, 10, len(h.Buckets))
	buckets := make(map[float64]uint64, len(bounds))
	var sum uint64 // the queue counts each bucket alone, and Prometheus wants running totals
	for i, n := range h.Buckets {
		sum += n
		buckets[bounds[i]] = sum
	}
	m, err := prometheus.NewConstHistogram(d, h.Count, h.Seconds, buckets, shard)
	if err != nil {
		return prometheus.NewInvalidMetric(d, err)
	}
	return m
}
