package metrics

import (
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
)

// Runs counts the runs of any number of controllers. Give [Runs.Observe] to each
// as its OnRun option, and export the counts through [Controller].
type Runs struct {
	prefix      string
	controllers sync.Map // from name to *runCounts
}

// NewRuns returns counts that are all zero.
func NewRuns(opts Options) *Runs { return &Runs{prefix: opts.prefix()} }

// Observe counts one run. It is safe for concurrent use.
func (r *Runs) Observe(result reconcile.Result) {
	counts := r.countsFor(result.Controller)
	count, ok := counts.outcomes[result.Outcome]
	if !ok { // a made-up outcome must not become a new label value
		count = counts.outcomes[reconcile.OutcomeError]
	}
	count.Add(1)
	counts.seconds.Observe(result.Duration.Seconds())
	counts.actions.observe(result.Actions)
}

// runCounts holds one controller's counts. The map has every outcome from the start,
// and is never changed, so it needs no lock.
type runCounts struct {
	outcomes map[reconcile.Outcome]*atomic.Uint64
	seconds  prometheus.Histogram
	actions  actionCounts
}

// outcomesByResult maps each value of controller-runtime's result label to the
// outcomes that it covers. That framework counts a conflict as an error. It has no
// result for an interrupted run, which comes closest to its requeue.
func outcomesByResult() map[string][]reconcile.Outcome {
	return map[string][]reconcile.Outcome{
		"success":       {reconcile.OutcomeSuccess},
		"requeue_after": {reconcile.OutcomeRequeue},
		"requeue":       {reconcile.OutcomeInterrupted},
		"error":         {reconcile.OutcomeError, reconcile.OutcomeConflict, reconcile.OutcomeFatal, reconcile.OutcomePanic, reconcile.OutcomeTimeout},
	}
}

// countsFor returns a controller's counts, and creates them at the first call.
func (r *Runs) countsFor(controller string) *runCounts {
	if known, ok := r.controllers.Load(controller); ok {
		return known.(*runCounts)
	}
	counts := &runCounts{
		outcomes: map[reconcile.Outcome]*atomic.Uint64{},
		actions:  newActionCounts(controller),
		seconds: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name:        r.prefix + "reconcile_time_seconds",
			Help:        "How long runs took.",
			ConstLabels: prometheus.Labels{"controller": controller},
			// controller-runtime's bounds, so that histograms of both can be summed.
			Buckets: []float64{
				0.005, 0.01, 0.025, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5, 0.6, 0.7, 0.8, 0.9,
				1, 1.25, 1.5, 1.75, 2, 2.5, 3, 3.5, 4, 4.5, 5, 6, 7, 8, 9, 10, 15, 20, 25, 30, 40, 50, 60,
			},
		}),
	}
	for _, outcomes := range outcomesByResult() {
		for _, outcome := range outcomes {
			counts.outcomes[outcome] = new(atomic.Uint64)
		}
	}
	stored, _ := r.controllers.LoadOrStore(controller, counts)
	return stored.(*runCounts)
}

// sum returns the function of a series that adds up the runs with these outcomes.
func (c *runCounts) sum(outcomes ...reconcile.Outcome) func(reconcile.Stats) float64 {
	return func(reconcile.Stats) (sum float64) {
		for _, outcome := range outcomes {
			sum += float64(c.outcomes[outcome].Load())
		}
		return sum
	}
}

// Controller returns a collector for the controller whose Stats method is given,
// and whose runs are observed by runs, which must not be nil. It exports those
// runs, the workers, the keys in each state, and the queue as [Queue] does.
// Controllers of different names can share a registry.
func Controller(stats func() reconcile.Stats, runs *Runs) prometheus.Collector {
	name, prefix := stats().Name, runs.prefix
	counts, labels := runs.countsFor(name), prometheus.Labels{"controller": name}
	c := &controllerCollector{snapshot[reconcile.Stats]{read: stats}, counts.seconds, counts.actions, newQueueSeries(name)}

	for outcome := range counts.outcomes {
		c.counter(ownPrefix+"reconcile_total", "Runs, by how they ended.",
			prometheus.Labels{"controller": name, "outcome": string(outcome)}, counts.sum(outcome))
	}
	if prefix != ownPrefix { // otherwise the name would be that of the series above, with other labels
		for result, outcomes := range outcomesByResult() {
			c.counter(prefix+"reconcile_total", "Runs, by controller-runtime's four results.",
				prometheus.Labels{"controller": name, "result": result}, counts.sum(outcomes...))
		}
	}
	c.counter(prefix+"reconcile_errors_total", "Runs that failed in any way, conflicts included.", labels, counts.sum(outcomesByResult()["error"]...))
	c.counter(prefix+"terminal_reconcile_errors_total", "Runs that ended in a fatal error.", labels, counts.sum(reconcile.OutcomeFatal))
	c.counter(prefix+"reconcile_panics_total", "Runs that panicked.", labels, counts.sum(reconcile.OutcomePanic))
	c.counter(prefix+"reconcile_timeouts_total", "Runs that failed past their timeout.", labels, counts.sum(reconcile.OutcomeTimeout))

	gauge := func(name, help string, value func(reconcile.Stats) int) {
		c.gauge(name, help, labels, func(s reconcile.Stats) float64 { return float64(value(s)) })
	}
	gauge(prefix+"max_concurrent_reconciles", "Workers.", func(s reconcile.Stats) int { return s.Workers })
	gauge(prefix+"active_workers", "Workers that are running a key.", func(s reconcile.Stats) int { return s.Running })
	// These are separate series, and not one with a state label, because a key can be
	// failing and waiting at once. A sum over such a label would count it twice.
	gauge(ownPrefix+"waiting_keys", "Keys in the queue.", func(s reconcile.Stats) int { return s.Waiting })
	gauge(ownPrefix+"failing_keys", "Keys whose last run failed, and that will be retried.", func(s reconcile.Stats) int { return s.Failing })
	gauge(ownPrefix+"fatal_keys", "Keys that wait for a trigger after a fatal error.", func(s reconcile.Stats) int { return s.Fatal })
	gauge(ownPrefix+"slowed_keys", "Keys that are held back as hot loops.", func(s reconcile.Stats) int { return s.Slowed })
	gauge(ownPrefix+"parked_keys", "Keys that the gate refused to this replica.", func(s reconcile.Stats) int { return s.Parked })

	c.gauge(ownPrefix+"sources_failing", "1 while a source cannot deliver some of its keys, and otherwise absent.", labels,
		func(s reconcile.Stats) float64 { return unlessZero(oneIf(s.SourceErr != nil)) })
	c.gauge(ownPrefix+"failing_caches", "The controller's caches that do not follow the server, or are refused a namespace. Absent while there are none.", labels,
		func(s reconcile.Stats) float64 { return unlessZero(countFailing(s.Caches)) })
	return c
}

// countFailing gives one number for all of a controller's caches. They cannot each
// have a series: those given to Controller.Watch come and go, and may share a name.
func countFailing(caches []informer.Stats) (n float64) {
	for _, cache := range caches {
		n += oneIf(cache.Err != nil || cache.Forbidden != nil)
	}
	return n
}

// controllerCollector adds the things that are not single numbers to a snapshot.
type controllerCollector struct {
	snapshot[reconcile.Stats]
	seconds prometheus.Histogram
	actions actionCounts
	queue   *queueSeries
}

func (c *controllerCollector) Describe(ch chan<- *prometheus.Desc) {
	c.snapshot.Describe(ch)
	c.seconds.Describe(ch)
	c.actions.Describe(ch)
	c.queue.describe(ch)
}

func (c *controllerCollector) Collect(ch chan<- prometheus.Metric) {
	stats := c.read()
	c.collect(ch, stats)
	c.seconds.Collect(ch)
	c.actions.Collect(ch)
	c.queue.collect(ch, stats.Shards)
}
