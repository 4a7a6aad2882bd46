package reconcile

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/internal/panics"
	"github.com/setpoint/setpoint/internal/trace"
)

// Runner is a part of a program, such as an informer, a gate or a controller.
type Runner interface {
	// Run works until ctx ends, and returns once its goroutines have.
	Run(context.Context) error
}

// RunnerFunc makes a part of a function, such as one that serves HTTP.
type RunnerFunc func(context.Context) error

// Run calls f.
func (f RunnerFunc) Run(ctx context.Context) error { return f(ctx) }

// Run starts all parts at once. When ctx ends or one fails, it stops them from
// last to first, each after the one behind it has returned. So list what is
// depended on first: a webhook, informers, a gate, then controllers.
//
// It returns the first error, or nil after a clean stop. A part that returns nil
// early does not stop the others. One that panics has failed.
func Run(ctx context.Context, parts ...Runner) error {
	if err := checkParts(parts); err != nil {
		return err
	}
	var stoppedAt atomic.Pointer[time.Time]
	markStopped := func() { stoppedAt.CompareAndSwap(nil, new(time.Now())) }
	// A controller asks this before each run. So it begins none while it waits for its
	// turn to stop, even if it is wrapped in a RunnerFunc or in another Run.
	outer := trace.From[trace.Program](ctx)
	program := &trace.Program{StoppedAt: func() *time.Time {
		if outer != nil {
			stoppedAt.CompareAndSwap(nil, outer.StoppedAt())
		}
		if ctx.Err() != nil {
			markStopped()
		}
		return stoppedAt.Load()
	}}

	results := make(chan error, len(parts))
	stops := make([]func(), len(parts))
	for n, part := range parts {
		// Each part has a context of its own, so that the parts can be stopped one by one.
		// A controller's last runs still need their caches, their Lease and the webhook.
		partCtx, cancel := context.WithCancel(trace.With(context.WithoutCancel(ctx), program))
		done := make(chan struct{})
		stops[n] = func() { cancel(); <-done }
		go func() {
			defer close(done)
			err := panics.Catch(func() error { return part.Run(partCtx) })
			if partCtx.Err() != nil && errors.Is(err, context.Canceled) {
				err = nil
			}
			results <- err
		}()
	}

	// Wait for the stop, for a failure, or until every part has returned.
	var first error
	for left := len(parts); left > 0 && first == nil && ctx.Err() == nil; {
		select {
		case first = <-results:
			left--
		case <-ctx.Done():
		}
	}
	markStopped()
	for _, stop := range slices.Backward(stops) {
		stop()
	}
	close(results)
	for err := range results {
		if first == nil {
			first = err
		} else if err != nil {
			klog.FromContext(ctx).Error(err, "Another part failed too")
		}
	}
	return first
}

// checkParts finds two mistakes that would otherwise show much later: a nil part, and one
// queue given to two controllers.
func checkParts(parts []Runner) error {
	users := map[workqueue.TypedInterface[Key]]*Controller{}
	for n, part := range parts {
		if v := reflect.ValueOf(part); !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
			return fmt.Errorf("part %d is nil", n+1)
		}
		if c, ok := part.(*Controller); ok && reflect.ValueOf(c.opts.Queue).Comparable() {
			if other := users[c.opts.Queue]; other != nil && other != c {
				return fmt.Errorf("controllers %s and %s share a queue, so each key would reach only one of them", other.name, c.name)
			}
			users[c.opts.Queue] = c
		}
	}
	return nil
}
