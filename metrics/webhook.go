package metrics

import (
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/setpoint/setpoint/webhook"
)

// Reviews is a collector that counts the requests of any number of conversion
// handlers. Give [Reviews.Observe] to each as its OnReview option. A handler's
// series appear with its first request, and have its kind as their webhook label.
type Reviews struct {
	requests, conversions, objects *prometheus.CounterVec
	seconds                        *prometheus.HistogramVec
	panics                         prometheus.Counter
	handlers                       sync.Map // from schema.GroupKind to *reviewCounts
}

// reviewCounts saves the usual request from looking up its series by label.
type reviewCounts struct {
	name                                 string
	answered, succeeded, failed, objects prometheus.Counter
	seconds                              prometheus.Observer
}

// NewReviews returns a collector that has seen no request.
func NewReviews(opts Options) *Reviews {
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	return &Reviews{
		requests:    counter(opts.prefix()+"webhook_requests_total", "Requests, by HTTP status. A failed conversion is a 200.", "webhook", "code"),
		conversions: counter(ownPrefix+"conversions_total", "Reviews that were answered with a success or a failure.", "webhook", "outcome"),
		objects:     counter(ownPrefix+"converted_objects_total", "Objects in the reviews that succeeded.", "webhook"),
		panics:      prometheus.NewCounter(prometheus.CounterOpts{Name: opts.prefix() + "conversion_webhook_panics_total", Help: "Reviews in which a converter panicked."}),
		seconds: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: opts.prefix() + "webhook_latency_seconds",
			Help: "How long requests took to read and convert.",
			// The default bounds start at 5 ms, which is far above a usual conversion.
			Buckets: append([]float64{0.0001, 0.00025, 0.0005, 0.001, 0.0025}, prometheus.DefBuckets...),
		}, []string{"webhook"}),
	}
}

// Observe counts one request. It is safe for concurrent use.
func (r *Reviews) Observe(result webhook.Result) {
	known, ok := r.handlers.Load(result.Kind)
	if !ok {
		name := strings.ToValidUTF8(result.Kind.String(), "?") // client_golang panics on anything else
		known, _ = r.handlers.LoadOrStore(result.Kind, &reviewCounts{
			name:      name,
			answered:  r.requests.WithLabelValues(name, "200"),
			succeeded: r.conversions.WithLabelValues(name, "success"),
			failed:    r.conversions.WithLabelValues(name, "failure"),
			objects:   r.objects.WithLabelValues(name),
			seconds:   r.seconds.WithLabelValues(name),
		})
	}
	counts := known.(*reviewCounts)
	counts.seconds.Observe(result.Duration.Seconds())
	switch {
	case result.Code != http.StatusOK:
		r.requests.WithLabelValues(counts.name, strconv.Itoa(result.Code)).Inc()
	case result.Err != nil:
		counts.answered.Inc()
		counts.failed.Inc()
		r.panics.Add(oneIf(result.Panicked))
	default:
		counts.answered.Inc()
		counts.succeeded.Inc()
		counts.objects.Add(float64(result.Objects))
	}
}

// Describe implements [prometheus.Collector].
func (r *Reviews) Describe(ch chan<- *prometheus.Desc) {
	for _, c := range r.collectors() {
		c.Describe(ch)
	}
}

// Collect implements [prometheus.Collector].
func (r *Reviews) Collect(ch chan<- prometheus.Metric) {
	for _, c := range r.collectors() {
		c.Collect(ch)
	}
}

func (r *Reviews) collectors() []prometheus.Collector {
	return []prometheus.Collector{r.requests, r.conversions, r.objects, r.panics, r.seconds}
}

// Certificates returns a collector for the webhook server whose Stats method is
// given: when its certificate and CA expire, and whether their upkeep or that of
// its CRDs is failing. An expiry that is not known yet is left out, so it cannot
// read as long past.
func Certificates(stats func() webhook.Stats) prometheus.Collector {
	c := &snapshot[webhook.Stats]{read: stats}
	expiry := func(certificate string, of func(webhook.Stats) time.Time) {
		c.gauge(ownPrefix+"certificate_expiry_timestamp_seconds", "When the webhook's certificate, or its CA, expires.",
			prometheus.Labels{"certificate": certificate}, func(s webhook.Stats) float64 {
				if of(s).IsZero() {
					return unknown
				}
				return float64(of(s).Unix())
			})
	}
	expiry("leaf", func(s webhook.Stats) time.Time { return s.CertificateExpiry })
	expiry("ca", func(s webhook.Stats) time.Time { return s.CAExpiry })
	c.gauge(ownPrefix+"webhook_upkeep_failing", "1 while the webhook cannot keep its certificates or CRDs.", nil,
		func(s webhook.Stats) float64 { return oneIf(s.Err != nil) })
	return c
}
