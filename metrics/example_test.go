package metrics_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/metrics"
	"github.com/setpoint/setpoint/reconcile"
)

func Example() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	kube := fake.NewClientset(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}})
	configs := informer.New(kube.CoreV1().ConfigMaps, informer.Options{})
	mirror := func(context.Context, *reconcile.Request) error {
		stop() // one run is enough for an example
		return nil
	}

	runs := metrics.NewRuns(metrics.Options{})
	c, err := reconcile.New("mirror", mirror, reconcile.Options{
		Sources: []informer.Source{configs.Changes()},
		OnRun:   runs.Observe,
	})
	if err != nil {
		log.Panic(err)
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		metrics.Controller(c.Stats, runs),
		metrics.Cache("configmaps", configs.Stats),
	)
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))

	if err := reconcile.Run(ctx, configs, c); err != nil {
		log.Panic(err)
	}
	page := httptest.NewRecorder()
	mux.ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for line := range strings.Lines(page.Body.String()) {
		if strings.HasPrefix(line, "setpoint_cache_objects") || strings.Contains(line, `outcome="success"`) {
			fmt.Print(line)
		}
	}
	// Output:
	// setpoint_cache_objects{cache="configmaps"} 1
	// setpoint_reconcile_total{controller="mirror",outcome="success"} 1
}
