package metrics

import (
	"cmp"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// Requests is a collector that counts and times requests to the API server, under
// the names that Kubernetes' own components use. Give [Requests.Wrap] to a REST
// config before building clients from it:
//
//	config.Wrap(requests.Wrap)
//
// It does not use client-go's hooks for these series, because those are global and
// only the first caller in a process can set them.
type Requests struct {
	total   *prometheus.CounterVec
	seconds *prometheus.HistogramVec
}

// NewRequests returns a collector that has seen no request.
func NewRequests() *Requests {
	return &Requests{
		total: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "rest_client_requests_total",
			Help: "Requests to the API server, by HTTP status. The code <error> means that no answer came.",
		}, []string{"code", "method", "host"}),
		seconds: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "rest_client_request_duration_seconds",
			Help: "How long the API server took to begin its answer. Watches are left out.",
			// The bounds of Kubernetes' components, so that histograms of both can be summed.
			Buckets: []float64{0.005, 0.025, 0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60},
		}, []string{"verb", "host"}),
	}
}

// Wrap returns a transport that measures each request and passes it to next. Each of
// client-go's retries counts as a request.
func (r *Requests) Wrap(next http.RoundTripper) http.RoundTripper {
	return &measuredTransport{requests: r, next: next}
}

// Describe implements [prometheus.Collector].
func (r *Requests) Describe(ch chan<- *prometheus.Desc) {
	r.total.Describe(ch)
	r.seconds.Describe(ch)
}

// Collect implements [prometheus.Collector].
func (r *Requests) Collect(ch chan<- prometheus.Metric) {
	r.total.Collect(ch)
	r.seconds.Collect(ch)
}

type measuredTransport struct {
	requests *Requests
	next     http.RoundTripper
}

func (t *measuredTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	began := time.Now()
	resp, err := t.next.RoundTrip(req)
	code := "<error>"
	if err == nil {
		code = strconv.Itoa(resp.StatusCode)
	}
	// client_golang panics on a label that is not UTF-8.
	method, host := strings.ToValidUTF8(cmp.Or(req.Method, http.MethodGet), "?"), strings.ToValidUTF8(req.URL.Host, "?")
	t.requests.total.WithLabelValues(code, method, host).Inc()
	if req.URL.Query().Get("watch") != "true" {
		t.requests.seconds.WithLabelValues(method, host).Observe(time.Since(began).Seconds())
	}
	return resp, err
}

// WrappedRoundTripper lets client-go reach the transport underneath, as it must to
// close idle connections or to find the dialer.
func (t *measuredTransport) WrappedRoundTripper() http.RoundTripper { return t.next }
