package metrics

import (
	"cmp"
	"math"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
)

// ownPrefix begins the series that only Setpoint has. [Options.Prefix] does not change it.
const ownPrefix = "setpoint_"

// Options configures [Runs] and [Reviews].
type Options struct {
	// Prefix begins the names of the series that controller-runtime has too. Set
	// it to "controller_runtime" to keep dashboards that were made for those.
	// Setpoint's own series keep their names. The default is "setpoint".
	Prefix string
}

func (o Options) prefix() string {
	return strings.TrimSuffix(cmp.Or(o.Prefix, ownPrefix), "_") + "_"
}

// unknown is what a series' function returns to be left out of this scrape.
var unknown = math.NaN()

// A snapshot is a collector over a part's Stats method. It calls read once for each
// scrape and computes every series from that one value, so the series agree with each
// other, and the part does no work between scrapes.
type snapshot[S any] struct {
	read   func() S
	series []series[S]
}

// A series is one number that is computed from a part's Stats.
type series[S any] struct {
	desc  *prometheus.Desc
	kind  prometheus.ValueType
	value func(S) float64
}

func (c *snapshot[S]) gauge(name, help string, labels prometheus.Labels, value func(S) float64) {
	c.series = append(c.series, series[S]{prometheus.NewDesc(name, help, nil, labels), prometheus.GaugeValue, value})
}

func (c *snapshot[S]) counter(name, help string, labels prometheus.Labels, value func(S) float64) {
	c.series = append(c.series, series[S]{prometheus.NewDesc(name, help, nil, labels), prometheus.CounterValue, value})
}

func (c *snapshot[S]) Describe(ch chan<- *prometheus.Desc) {
	for _, s := range c.series {
		ch <- s.desc
	}
}

func (c *snapshot[S]) Collect(ch chan<- prometheus.Metric) { c.collect(ch, c.read()) }

func (c *snapshot[S]) collect(ch chan<- prometheus.Metric, from S) {
	for _, s := range c.series {
		value := s.value(from)
		if math.IsNaN(value) {
			continue
		}
		m, err := prometheus.NewConstMetric(s.desc, s.kind, value)
		if err != nil {
			m = prometheus.NewInvalidMetric(s.desc, err)
		}
		ch <- m
	}
}

// unlessZero leaves out a series that reports rare trouble, while there is none.
func unlessZero(value float64) float64 {
	if value == 0 {
		return unknown
	}
	return value
}

func oneIf(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
