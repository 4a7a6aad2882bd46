package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"
	ctrlreconcile "sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/metrics"
	"github.com/setpoint/setpoint/reconcile"
)

// The same function runs on both frameworks, and every controller_runtime_
// series of the controller must come out the same, down to the buckets.
func TestPrefixedMetricsEqualControllerRuntimes(t *testing.T) {
	name := fmt.Sprint("dashboards", time.Now().UnixNano()) // the peer's names and registry are global
	keys := []string{"success", "requeue", "error", "fatal", "conflict", "panic", "timeout"}
	var conflicted sync.Map
	work := func(ctx context.Context, who, key string, fatal func(error) error) (requeue time.Duration, err error) {
		time.Sleep(time.Duration(len(key)) * time.Second / 16)
		switch key {
		case "requeue":
			return time.Hour, nil
		case "error":
			return 0, errors.New("failed")
		case "fatal":
			return 0, fatal(errors.New("failed"))
		case "conflict":
			if _, again := conflicted.LoadOrStore(who, true); !again {
				return 0, apierrors.NewConflict(schema.GroupResource{}, key, errors.New("stale"))
			}
		case "panic":
			panic("failed")
		case "timeout":
			<-ctx.Done()
			return 0, ctx.Err()
		}
		return 0, nil
	}

	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		var wg sync.WaitGroup
		defer wg.Wait()
		defer cancel()

		runs, sent := metrics.NewRuns(metrics.Options{Prefix: "controller_runtime"}), make(chan informer.Key)
		ours, err := reconcile.New(name, func(ctx context.Context, req *reconcile.Request) error {
			requeue, err := work(ctx, "ours", req.Key.Name, reconcile.Fatal)
			if requeue > 0 {
				req.RequeueAfter(requeue)
			}
			return err
		}, reconcile.Options{
			Sources: []informer.Source{informer.Channel(sent)}, Workers: 3, Timeout: 2 * time.Second, OnRun: runs.Observe,
			Backoff: workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Key](time.Hour, time.Hour),
		})
		require.NoError(t, err)
		registry := prometheus.NewRegistry()
		registry.MustRegister(metrics.Controller(ours.Stats, runs))
		wg.Go(func() { assert.NoError(t, ours.Run(ctx)) })
		for _, key := range keys {
			sent <- informer.Key{Name: key}
		}

		theirs, err := controller.NewUnmanaged(name, controller.Options{
			Reconciler: ctrlreconcile.Func(func(ctx context.Context, req ctrlreconcile.Request) (ctrlreconcile.Result, error) {
				requeue, err := work(ctx, "theirs", req.Name, ctrlreconcile.TerminalError)
				return ctrlreconcile.Result{RequeueAfter: requeue}, err
			}),
			MaxConcurrentReconciles: 3, ReconciliationTimeout: 2 * time.Second,
			RateLimiter: workqueue.NewTypedItemExponentialFailureRateLimiter[ctrlreconcile.Request](time.Hour, time.Hour),
		})
		require.NoError(t, err)
		require.NoError(t, theirs.Watch(source.Func(func(_ context.Context, q workqueue.TypedRateLimitingInterface[ctrlreconcile.Request]) error {
			for _, key := range keys {
				q.Add(ctrlreconcile.Request{NamespacedName: informer.Key{Name: key}.AsNamespacedName()})
			}
			// Setpoint retries a conflict at once, whatever the backoff.
			time.AfterFunc(10*time.Second, func() {
				q.Add(ctrlreconcile.Request{NamespacedName: informer.Key{Name: "conflict"}.AsNamespacedName()})
			})
			return nil
		})))
		wg.Go(func() { assert.NoError(t, theirs.Start(ctx)) })

		time.Sleep(20 * time.Second)
		want := metricsOf(t, ctrlmetrics.Registry, name)
		assert.Greater(t, len(want), 50)
		assert.Equal(t, want, metricsOf(t, registry, name))
	})
}

// metricsOf returns one controller's controller_runtime_ samples.
func metricsOf(t *testing.T, g prometheus.Gatherer, controller string) map[string]float64 {
	families, err := g.Gather()
	require.NoError(t, err)
	samples := map[string]float64{}
	for _, f := range families {
		for _, m := range f.GetMetric() {
			id := fmt.Sprint(f.GetName(), " ", f.GetType())
			for _, l := range m.GetLabel() {
				id += " " + l.GetName() + "=" + l.GetValue()
			}
			if !strings.HasPrefix(id, "controller_runtime_") || !strings.Contains(id, controller) {
				continue
			}
			samples[id] = m.GetCounter().GetValue() + m.GetGauge().GetValue() + m.GetHistogram().GetSampleSum()
			for _, b := range m.GetHistogram().GetBucket() {
				samples[fmt.Sprint(id, " le=", b.GetUpperBound())] = float64(b.GetCumulativeCount())
			}
		}
	}
	return samples
}
