package metrics_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/metrics"
	"github.com/setpoint/setpoint/webhook"
)

func TestReviewSeriesMatchAKnownWorkload(t *testing.T) {
	for prefix, opts := range map[string]metrics.Options{"setpoint": {}, "controller_runtime": {Prefix: "controller_runtime"}} {
		synctest.Test(t, func(t *testing.T) {
			reviews := metrics.NewReviews(opts)
			h, err := webhook.NewReviewHandler(schema.GroupKind{Group: "toys.example", Kind: "Widget"}, webhook.HandlerOptions{Lossy: true, OnReview: reviews.Observe},
				func(_ context.Context, review *webhook.Review) error {
					if len(review.Objects) == 2 {
						panic("a pair")
					}
					time.Sleep(250 * time.Millisecond)
					for _, o := range review.Objects {
						o.SetAPIVersion(review.DesiredAPIVersion)
					}
					return nil
				})
			require.NoError(t, err)
			send := func(method, kind string, objects int) {
				object := fmt.Sprintf(`,{"apiVersion":"toys.example/v1","kind":%q,"metadata":{"name":"a"}}`, kind)
				r := httptest.NewRequest(method, "/convert/"+kind, strings.NewReader(`{"apiVersion":"apiextensions.k8s.io/v1","kind":"ConversionReview",
					"request":{"uid":"1","desiredAPIVersion":"toys.example/v2","objects":[`+strings.Repeat(object, objects)[1:]+`]}}`))
				r.Header.Set("Content-Type", "application/json")
				h.ServeHTTP(httptest.NewRecorder(), r)
			}
			send(http.MethodPost, "Widget", 1)
			send(http.MethodPost, "Widget", 6)
			send(http.MethodPost, "Widget", 2)
			for i := range 3 { // what a request claims makes no new series
				send(http.MethodPost, fmt.Sprint("MadeUp", i), 1)
			}
			send(http.MethodPut, "Widget", 1)

			assert.Equal(t, samples{
				"setpoint_conversions_total{outcome=success,webhook=Widget.toys.example}": 2,
				"setpoint_conversions_total{outcome=failure,webhook=Widget.toys.example}": 4,
				prefix + "_conversion_webhook_panics_total{}":                             1,
				"setpoint_converted_objects_total{webhook=Widget.toys.example}":           7,
				prefix + "_webhook_requests_total{code=200,webhook=Widget.toys.example}":  6,
				prefix + "_webhook_requests_total{code=405,webhook=Widget.toys.example}":  1,
				prefix + "_webhook_latency_seconds_count{webhook=Widget.toys.example}":    7,
				prefix + "_webhook_latency_seconds_sum{webhook=Widget.toys.example}":      0.5,
			}, scrape(t, reviews))
		})
	}
}

func TestUnknownExpiryIsLeftOut(t *testing.T) {
	assert.Equal(t, samples{"setpoint_webhook_upkeep_failing{}": 1},
		scrape(t, metrics.Certificates(fixed(webhook.Stats{Err: errors.New("forbidden")}))))
	assert.Equal(t, samples{
		"setpoint_certificate_expiry_timestamp_seconds{certificate=leaf}": 1_800_000_000,
		"setpoint_certificate_expiry_timestamp_seconds{certificate=ca}":   1_900_000_000,
		"setpoint_webhook_upkeep_failing{}":                               0,
	}, scrape(t, metrics.Certificates(fixed(webhook.Stats{CertificateExpiry: time.Unix(1_800_000_000, 0), CAExpiry: time.Unix(1_900_000_000, 0)}))))
}

func TestAdmissionSeriesCountEachOutcome(t *testing.T) {
	reviews := metrics.NewReviews(metrics.Options{})
	for i, result := range []webhook.Result{
		{Code: 200},
		{Code: 200, Patched: true},
		{Code: 200, Denied: true},
		{Code: 200, Err: errors.New("does not fit")},
		{Code: 200, Err: errors.New("panicked"), Panicked: true},
		{Code: 413, Err: errors.New("too large")},
	} {
		result.Webhook, result.Duration = "a.b.c", time.Second
		for range i + 1 {
			reviews.Observe(result)
		}
	}
	assert.Equal(t, samples{
		"setpoint_admissions_total{outcome=allowed,webhook=a.b.c}": 1,
		"setpoint_admissions_total{outcome=patched,webhook=a.b.c}": 2,
		"setpoint_admissions_total{outcome=denied,webhook=a.b.c}":  3,
		"setpoint_admissions_total{outcome=failure,webhook=a.b.c}": 9,
		"setpoint_webhook_panics_total{webhook=a.b.c}":             5,
		"setpoint_conversion_webhook_panics_total{}":               0,
		"setpoint_webhook_requests_total{code=200,webhook=a.b.c}":  15,
		"setpoint_webhook_requests_total{code=413,webhook=a.b.c}":  6,
		"setpoint_webhook_latency_seconds_count{webhook=a.b.c}":    21,
		"setpoint_webhook_latency_seconds_sum{webhook=a.b.c}":      21,
	}, scrape(t, reviews))
}
