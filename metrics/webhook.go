package metrics

import (
	"cmp"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/webhook"
)

// Reviews is a collector that counts the requests of any number of conversion and
// admission handlers. Give [Reviews.Observe] to a webhook server as its OnReview option,
// or else to each conversion handler. A handler's series appear with its first request.
// Their webhook label is a conversion's kind, or an admission webhook's name.
type Reviews struct {
	requests, conversions, objects, admissions, admissionPanics *prometheus.CounterVec
	seconds                                                     *prometheus.HistogramVec
	conversionPanics                                            prometheus.Counter
	handlers                                                    sync.Map // from handlerKey to *reviewCounts
}

// A handlerKey has the kind of a conversion handler, or the name of an admission webhook.
type handlerKey struct {
	kind    schema.GroupKind
	webhook string
}

// reviewCounts saves the usual request from looking up its series by label.
type reviewCounts struct {
	name                                string
	seconds                             prometheus.Observer
	answered, succeeded, failed, panics prometheus.Counter
	objects                             prometheus.Counter // only for conversion
	patched, denied                     prometheus.Counter // only for admission
}

// NewReviews returns a collector that has seen no request.
func NewReviews(opts Options) *Reviews {
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	return &Reviews{
		requests:         counter(opts.prefix()+"webhook_requests_total", "Requests, by HTTP status. A failed conversion or a denial is a 200.", "webhook", "code"),
		conversions:      counter(ownPrefix+"conversions_total", "Reviews that were answered with a success or a failure.", "webhook", "outcome"),
		objects:          counter(ownPrefix+"converted_objects_total", "Objects in the reviews that succeeded.", "webhook"),
		admissions:       counter(ownPrefix+"admissions_total", "Admission reviews that were allowed as they came, patched or denied, or that ended in a failure.", "webhook", "outcome"),
		admissionPanics:  counter(opts.prefix()+"webhook_panics_total", "Reviews in which an admission function panicked.", "webhook"),
		conversionPanics: prometheus.NewCounter(prometheus.CounterOpts{Name: opts.prefix() + "conversion_webhook_panics_total", Help: "Reviews in which a converter panicked."}),
		seconds: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: opts.prefix() + "webhook_latency_seconds",
			Help: "How long requests took to read and answer.",
			// The default bounds start at 5 ms, which is far above a usual review.
			Buckets: append([]float64{0.0001, 0.00025, 0.0005, 0.001, 0.0025}, prometheus.DefBuckets...),
		}, []string{"webhook"}),
	}
}

// Observe counts one request. It is safe for concurrent use.
func (r *Reviews) Observe(result webhook.Result) {
	key := handlerKey{result.Kind, result.Webhook}
	known, ok := r.handlers.Load(key)
	if !ok {
		known, _ = r.handlers.LoadOrStore(key, r.newCounts(key))
	}
	counts := known.(*reviewCounts)
	counts.seconds.Observe(result.Duration.Seconds())
	if result.Code != http.StatusOK {
		r.requests.WithLabelValues(counts.name, strconv.Itoa(result.Code)).Inc()
		return
	}
	counts.answered.Inc()
	switch {
	case result.Err != nil:
		counts.failed.Inc()
		counts.panics.Add(oneIf(result.Panicked))
	case result.Webhook == "":
		counts.succeeded.Inc()
		counts.objects.Add(float64(result.Objects))
	case result.Denied:
		counts.denied.Inc()
	case result.Patched:
		counts.patched.Inc()
	default:
		counts.succeeded.Inc()
	}
}

func (r *Reviews) newCounts(key handlerKey) *reviewCounts {
	name := strings.ToValidUTF8(cmp.Or(key.webhook, key.kind.String()), "?") // client_golang panics on anything else
	c := &reviewCounts{name: name, seconds: r.seconds.WithLabelValues(name), answered: r.requests.WithLabelValues(name, "200")}
	if key.webhook == "" {
		c.succeeded, c.failed = r.conversions.WithLabelValues(name, "success"), r.conversions.WithLabelValues(name, "failure")
		c.objects, c.panics = r.objects.WithLabelValues(name), r.conversionPanics
		return c
	}
	outcome := func(label string) prometheus.Counter { return r.admissions.WithLabelValues(name, label) }
	c.succeeded, c.patched, c.denied, c.failed = outcome("allowed"), outcome("patched"), outcome("denied"), outcome("failure")
	c.panics = r.admissionPanics.WithLabelValues(name)
	return c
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
	return []prometheus.Collector{r.requests, r.conversions, r.objects, r.admissions, r.admissionPanics, r.conversionPanics, r.seconds}
}

// Certificates returns a collector for the webhook server whose Stats method is
// given: when its certificate and CA expire, and whether their upkeep or that of
// its CRDs or webhook configurations is failing. An expiry that is not known yet is left out, so it cannot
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
	c.gauge(ownPrefix+"webhook_upkeep_failing", "1 while the webhook cannot keep its certificates, CRDs or configurations.", nil,
		func(s webhook.Stats) float64 { return oneIf(s.Err != nil) })
	return c
}
