package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/klog/v2"
)

// Runner is a part of a program, such as an informer, a gate or a controller.
type Runner interface {
	// Run works until ctx ends, and returns once its goroutines have.
	Run(context.Context) error
}

// Run starts all parts at once. When ctx ends or one fails, it stops them from
// last to first, each after the one behind it has returned. So list what is
// depended on first: a webhook, informers, a gate, then controllers.
//
// It returns the first error, or nil after a clean stop. A part that returns nil
// early does not stop the others.
func Run(ctx context.Context, parts ...Runner) error {
	if n := slices.Index(parts, nil); n >= 0 {
		return fmt.Errorf("part %d is nil", n+1)
	}
	results := make(chan error, len(parts))
	stops := make([]func(), len(parts))
	for n, part := range parts {
		partCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
		done := make(chan struct{})
		stops[n] = func() { cancel(); <-done }
		go func() {
			defer close(done)
			err := part.Run(partCtx)
			if partCtx.Err() != nil && errors.Is(err, context.Canceled) {
				err = nil
			}
			results <- err
		}()
	}

	var first error
	for left := len(parts); left > 0 && first == nil && ctx.Err() == nil; {
		select {
		case first = <-results:
			left--
		case <-ctx.Done():
		}
	}
	// Controllers that wait for their turn begin no run meanwhile, and their
	// grace periods do not add up.
	for _, part := range parts {
		if c, ok := part.(*Controller); ok {
			c.beginStop()
		}
	}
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
