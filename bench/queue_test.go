package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	crmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/setpoint/setpoint/metrics"
	"github.com/setpoint/setpoint/queue"
)

type requestQueue = workqueue.TypedRateLimitingInterface[reconcile.Request]

func TestAControllerRuntimeControllerRunsOnOurQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, err := queue.New(queue.Options[reconcile.Request]{
			Tenant: func(r reconcile.Request) string { return r.Namespace },
		})
		require.NoError(t, err)
		options := controller.Options{
			NewQueue: func(string, workqueue.TypedRateLimiter[reconcile.Request]) workqueue.TypedRateLimitingInterface[reconcile.Request] {
				return q
			},
		}

		var mu sync.Mutex
		start, runs := time.Now(), map[string][]time.Duration{}
		options.Logger, options.SkipNameValidation = logr.Discard(), new(true)
		options.Reconciler = reconcile.Func(func(_ context.Context, r reconcile.Request) (reconcile.Result, error) {
			mu.Lock()
			runs[r.String()] = append(runs[r.String()], time.Since(start))
			attempt := len(runs[r.String()])
			mu.Unlock()
			switch {
			case r.Name == "flaky" && attempt < 3:
				return reconcile.Result{}, errors.New("not yet")
			case r.Name == "periodic" && attempt < 3:
				return reconcile.Result{RequeueAfter: time.Minute}, nil
			case r.Namespace == "noisy":
				time.Sleep(time.Second)
			}
			return reconcile.Result{}, nil
		})
		c, err := controller.NewUnmanaged("on-setpoint", options)
		require.NoError(t, err)
		request := func(namespace, name string) reconcile.Request {
			return reconcile.Request{NamespacedName: types.NamespacedName{Namespace: namespace, Name: name}}
		}
		require.NoError(t, c.Watch(source.Func(func(_ context.Context, events requestQueue) error {
			for i := range 100 {
				events.Add(request("noisy", fmt.Sprint(i)))
			}
			events.Add(request("quiet", "one"))
			events.AddAfter(request("quiet", "flaky"), time.Hour)
			events.AddAfter(request("quiet", "periodic"), 2*time.Hour)
			return nil
		})))

		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Hour)
		defer cancel()
		require.NoError(t, c.Start(ctx))

		require.Len(t, runs, 103)
		require.Equal(t, []time.Duration{time.Second}, runs["quiet/one"], "second in line, not 101st")
		require.Equal(t, []time.Duration{time.Hour, time.Hour + 5*time.Millisecond, time.Hour + 15*time.Millisecond}, runs["quiet/flaky"])
		require.Equal(t, []time.Duration{120 * time.Minute, 121 * time.Minute, 122 * time.Minute}, runs["quiet/periodic"])
		require.Zero(t, q.NumRequeues(request("quiet", "flaky")))
		require.True(t, q.ShuttingDown())
	})
}

func TestControllerRuntimesRegistryRefusesOurWorkqueueSeries(t *testing.T) {
	q, err := queue.New(queue.Options[reconcile.Request]{})
	require.NoError(t, err)
	require.ErrorContains(t, crmetrics.Registry.Register(metrics.Queue("ours", q.Stats)), "different label names")
}

// repeatingQueue hands out its first key twice and its second never.
type repeatingQueue struct {
	queueUnderTest
	keys []queueKey
}

func (q repeatingQueue) Get() (queueKey, bool) {
	k, stop := q.queueUnderTest.Get()
	if k == q.keys[1] {
		k = q.keys[0]
	}
	return k, stop
}

func TestTheQueueCycleRefusesAWrongResult(t *testing.T) {
	keys := queueKeys(100, 4)
	q, err := ourQueue(4)()
	require.NoError(t, err)
	_, err = queueCycle(keys)(repeatingQueue{q, keys})
	require.ErrorContains(t, err, "object-0000000 2 times")
}
