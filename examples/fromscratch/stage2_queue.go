package main

import (
	"context"
	"errors"
	"sync"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
)

// Stage 2: a queue, with retryable and fatal errors.
//
// In stage 1, a run that fails is not repeated until its object happens to change. So one
// moment without the server can leave an object wrong for ever. A work queue mends that. It
// also holds each key once, however often it is added, and never gives one key to two workers.
//
// In the library: reconcile/loop.go runs keys, reconcile/verdict.go judges their errors, and
// package queue orders them.

// ErrFatal marks an error that no retry will cure, such as an invalid spec.
var ErrFatal = errors.New("fatal")

const workers = 4

type queue = workqueue.TypedRateLimitingInterface[Key]

func newQueue() queue {
	return workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[Key]())
}

// Stage2 puts a queue between the informer and the function.
func Stage2(ctx context.Context, kube kubernetes.Interface, fn Func) error {
	c, q := newCached(kube), newQueue()
	defer q.ShutDown()
	return c.watch(ctx, func(key Key, _ string) { q.Add(key) }, func() {
		work(ctx, q, func(key Key) error { return fn(ctx, c, key) })
	})
}

// work runs the queue's keys until ctx ends.
func work(ctx context.Context, q queue, run func(Key) error) {
	var running sync.WaitGroup
	for range workers {
		running.Go(func() {
			for key, stopped := q.Get(); !stopped && ctx.Err() == nil; key, stopped = q.Get() {
				err := run(key)
				if err != nil {
					klog.FromContext(ctx).Error(err, "Run failed", "key", key)
				}
				if err == nil || errors.Is(err, ErrFatal) {
					q.Forget(key) // it waits for its next change
				} else {
					q.AddRateLimited(key) // after a delay that doubles with each failure
				}
				q.Done(key) // if the key was added during the run, it now runs again
			}
		})
	}
	<-ctx.Done()
	q.ShutDown()
	running.Wait()
}
