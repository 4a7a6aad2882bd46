package metrics_test

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/metrics"
	"github.com/setpoint/setpoint/queue"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/restmapper"
	"github.com/setpoint/setpoint/webhook"
)

// everyCollector returns a registry in which each series that Setpoint has is present.
func everyCollector(t *testing.T) *prometheus.Registry {
	shards := []queue.ShardStats{{Shard: queue.Shard{Name: "default"}}}
	reviews := metrics.NewReviews(metrics.Options{})
	reviews.Observe(webhook.Result{Code: 200})
	reviews.Observe(webhook.Result{Code: 200, Webhook: "validate.toys.example"})
	requests, trouble := metrics.NewRequests(), errors.New("trouble")
	_, _ = requests.Wrap(http.NewFileTransportFS(fstest.MapFS{})).RoundTrip(httptest.NewRequest(http.MethodGet, "/", nil)) //nolint:bodyclose // in memory
	troubled := informer.Stats{Forbidden: trouble, Unpacked: 1}
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(
		metrics.Controller(fixed(reconcile.Stats{Name: "apps", Shards: shards, SourceErr: trouble, Caches: []informer.Stats{troubled}}), runsWithActions()),
		metrics.Queue("mail", fixed(shards)),
		metrics.Cache("apps", fixed(troubled)),
		metrics.Mapper(fixed(restmapper.Stats{})),
		metrics.Partitions("apps", func() ([]int, int) { return nil, 1 }),
		metrics.Certificates(fixed(webhook.Stats{CAExpiry: time.Now()})),
		reviews, requests, countedConditions(t),
	)
	return registry
}

func TestEveryCollectorSharesARegistryAndIsInTheManual(t *testing.T) {
	families, err := everyCollector(t).Gather()
	require.NoError(t, err)
	manual, err := os.ReadFile("../docs/metrics.md")
	require.NoError(t, err)

	var exported, listed []string
	for _, f := range families {
		exported = append(exported, f.GetName())
	}
	_, tables, _ := strings.Cut(string(manual), "\n## Series\n")
	tables, _, _ = strings.Cut(tables, "\n## ")
	for line := range strings.Lines(tables) {
		if strings.HasPrefix(line, "| `") {
			listed = append(listed, strings.Split(line, "`")[1])
		}
	}
	assert.ElementsMatch(t, exported, listed)
}
