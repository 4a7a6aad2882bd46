package main

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	crreconcile "sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/metrics"
	"github.com/setpoint/setpoint/reconcile"
)

// A loop runs a controller with 8 workers and its metrics on, until ctx ends.
// Its one source adds the keys, and each run only calls ran.
type loop func(ctx context.Context, keys []queueKey, ran func()) error

// queueLoopRows puts the queue in its place: under a controller that also keeps
// history, and gives each run a logger and a timeout.
func queueLoopRows(t *table) error {
	keys := queueKeys(100_000, 64)
	m, err := medians(7, timeLoop(keys, ourLoop), timeLoop(keys, controllerRuntimeLoop))
	if err != nil {
		return err
	}
	t.add(row{
		Work: "Trigger to the end of an empty run, with metrics and history; 100,000 keys", Unit: seconds,
		Ours: m[0], Peer: "controller-runtime", Theirs: m[1], Target: timesBetter(1.2),
	})
	return nil
}

func timeLoop(keys []queueKey, run loop) func() (float64, error) {
	return func() (float64, error) {
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		var runs atomic.Int64
		start := time.Now()
		err := run(ctx, keys, func() {
			if runs.Add(1) == int64(len(keys)) {
				cancel()
			}
		})
		if err == nil && runs.Load() != int64(len(keys)) {
			err = errors.New("not every key ran once")
		}
		return time.Since(start).Seconds() / float64(len(keys)), err
	}
}

type keySource []queueKey

func (keys keySource) Run(_ context.Context, sink informer.Sink) error {
	for _, k := range keys {
		sink.Add(informer.Trigger{Key: k, Reason: "bench"})
	}
	return nil
}

func ourLoop(ctx context.Context, keys []queueKey, ran func()) error {
	runs := metrics.NewRuns(metrics.Options{})
	c, err := reconcile.New("bench", func(context.Context, *reconcile.Request) error { ran(); return nil }, reconcile.Options{
		Sources: []informer.Source{keySource(keys)}, Workers: 8, OnRun: runs.Observe,
	})
	if err != nil {
		return err
	}
	if err := prometheus.NewRegistry().Register(metrics.Controller(c.Stats, runs)); err != nil {
		return err
	}
	return c.Run(ctx)
}

func controllerRuntimeLoop(ctx context.Context, keys []queueKey, ran func()) error {
	c, err := controller.NewTypedUnmanaged("bench", controller.TypedOptions[queueKey]{
		MaxConcurrentReconciles: 8, SkipNameValidation: new(true), Logger: logr.Discard(),
		Reconciler: crreconcile.TypedFunc[queueKey](func(context.Context, queueKey) (crreconcile.Result, error) {
			ran()
			return crreconcile.Result{}, nil
		}),
	})
	if err != nil {
		return err
	}
	if err := c.Watch(source.TypedFunc[queueKey](func(_ context.Context, q workqueue.TypedRateLimitingInterface[queueKey]) error {
		for _, k := range keys {
			q.Add(k)
		}
		return nil
	})); err != nil {
		return err
	}
	return c.Start(ctx)
}
