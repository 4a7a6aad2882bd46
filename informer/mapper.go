package informer

import (
	"context"
	"math/bits"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/internal/panics"
	"github.com/setpoint/setpoint/internal/undecodable"
)

// maxUnmapped bounds the changes kept for one object while the function is slow
// or failing. The oldest and the newest stay: those are the versions that targets
// last acted on, and must act on now.
const maxUnmapped = 16

// mapper runs a Map function away from the informer's event loop, and retries it.
type mapper[T Object] struct {
	keysOf func(context.Context, T) ([]Key, error)
	add    func(Key) // for a change that stands in for a dropped one
	queue  workqueue.TypedRateLimitingInterface[Key]
	done   sync.WaitGroup

	mu      sync.Mutex
	pending map[Key][]mapping[T]
}

type mapping[T Object] struct {
	change[T]
	add func(Key)
}

func startMapper[T Object](ctx context.Context, keysOf func(context.Context, T) ([]Key, error), add func(Key)) *mapper[T] {
	m := &mapper[T]{
		keysOf:  keysOf,
		add:     add,
		queue:   workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[Key](10*time.Millisecond, time.Minute)),
		pending: map[Key][]mapping[T]{},
	}
	m.done.Go(func() {
		for {
			key, shutdown := m.queue.Get()
			if shutdown || ctx.Err() != nil {
				return
			}
			m.process(ctx, key)
			m.queue.Done(key)
		}
	})
	return m
}

func (m *mapper[T]) stop() {
	m.queue.ShutDown()
	m.done.Wait()
}

func (m *mapper[T]) resolve(c change[T], add func(Key)) {
	var none T
	obj := c.after
	if obj == none {
		obj = c.before
	}
	key := cache.MetaObjectToName(obj)
	m.mu.Lock()
	m.keep(key, append(m.pending[key], mapping[T]{c, add}))
	m.mu.Unlock()
	m.queue.Add(key)
}

func (m *mapper[T]) keep(key Key, jobs []mapping[T]) {
	if extra := len(jobs) - maxUnmapped; extra > 0 {
		jobs = slices.Delete(jobs, 1, 1+extra)
		jobs[1].add = m.add // its own may pass only some keys
	}
	m.pending[key] = jobs
}

func (m *mapper[T]) process(ctx context.Context, key Key) {
	m.mu.Lock()
	todo := m.pending[key]
	delete(m.pending, key)
	m.mu.Unlock()

	var failed []mapping[T]
	var cause error
	for _, job := range todo {
		if err := m.attempt(ctx, &job); err != nil {
			failed, cause = append(failed, job), err
		}
	}
	if cause == nil {
		m.queue.Forget(key)
		return
	}
	m.mu.Lock()
	m.keep(key, append(failed, m.pending[key]...))
	m.mu.Unlock()
	m.queue.AddRateLimited(key)
	// One failure is normal while other caches sync.
	if n := m.queue.NumRequeues(key); n >= 4 && bits.OnesCount(uint(n)) == 1 && ctx.Err() == nil {
		klog.FromContext(ctx).Error(cause, "Map function keeps failing; retrying", "key", key, "failures", n)
	}
}

// attempt maps both versions in job, and clears those that are done with.
func (m *mapper[T]) attempt(ctx context.Context, job *mapping[T]) (failure error) {
	var none T
	added := map[Key]bool{}
	for _, obj := range [...]*T{&job.before, &job.after} {
		if *obj == none || undecodable.Cause(*obj) != nil || ctx.Err() != nil {
			continue
		}
		var keys []Key
		if err := panics.Catch(func() (err error) { keys, err = m.keysOf(ctx, *obj); return err }); err != nil {
			failure = err
			continue
		}
		*obj = none
		for _, key := range keys {
			if !added[key] {
				added[key] = true
				job.add(key)
			}
		}
	}
	return failure
}
