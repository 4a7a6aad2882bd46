package main

import (
	"context"
	"fmt"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"

	"github.com/setpoint/setpoint/metrics"
	"github.com/setpoint/setpoint/queue"
)

var _ = register("queue", 10, func(ctx context.Context, t *table) error {
	for _, rows := range []func(*table) error{
		queueSpeedRows, queueAllocationRows, queueMemoryRows, queueFairnessRows, queueScaleRows, queueLoopRows,
	} {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := rows(t); err != nil {
			return err
		}
	}
	return nil
})

type (
	queueKey       = cache.ObjectName
	queueUnderTest = workqueue.TypedRateLimitingInterface[queueKey]
)

// A queueMaker makes an empty queue with its Prometheus metrics on.
type queueMaker func() (queueUnderTest, error)

// ourQueue spreads keys over the shards by name, so every shard holds every tenant.
func ourQueue(shards int) queueMaker {
	return func() (queueUnderTest, error) {
		q, err := queue.New(queue.Options[queueKey]{
			Sharding: queue.Hashed(shards, queue.Shard{Name: "s"}, func(k queueKey) string { return k.Name }),
			Tenant:   func(k queueKey) string { return k.Namespace },
		})
		if err != nil {
			return nil, err
		}
		return q, prometheus.NewRegistry().Register(metrics.Queue("bench", q.Stats))
	}
}

// controllerRuntimeQueue is what a controller gets by default.
func controllerRuntimeQueue() (queueUnderTest, error) {
	return priorityqueue.New[queueKey]("bench"), nil
}

// clientGoQueue reports to Prometheus because it has a name, and because
// importing controller-runtime sets client-go's metrics provider.
func clientGoQueue() (queueUnderTest, error) {
	return workqueue.NewTypedRateLimitingQueueWithConfig(
		workqueue.DefaultTypedControllerRateLimiter[queueKey](),
		workqueue.TypedRateLimitingQueueConfig[queueKey]{Name: "bench-client-go"}), nil
}

// queueKeys returns n keys that go round the tenants. A key's name ends in its index.
func queueKeys(n, tenants int) []queueKey {
	namespaces := make([]string, tenants)
	for i := range namespaces {
		namespaces[i] = fmt.Sprintf("tenant-%05d", i)
	}
	keys := make([]queueKey, n)
	for i := range keys {
		keys[i] = queueKey{Namespace: namespaces[i%tenants], Name: fmt.Sprintf("object-%07d", i)}
	}
	return keys
}

func queueKeyIndex(k queueKey) int {
	i := 0
	for _, digit := range []byte(k.Name[len("object-"):]) {
		i = i*10 + int(digit-'0')
	}
	return i
}

// onEachQueue binds a workload to each of the makers, giving it a new queue every round.
func onEachQueue[F float64 | []float64](work func(queueUnderTest) (F, error), makers ...queueMaker) []func() (F, error) {
	var contenders []func() (F, error)
	for _, newQueue := range makers {
		contenders = append(contenders, func() (none F, err error) {
			q, err := newQueue()
			if err != nil {
				return none, err
			}
			return work(q)
		})
	}
	return contenders
}
