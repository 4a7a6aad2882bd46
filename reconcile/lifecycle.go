package reconcile

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/trace"
)

const (
	// slowSync is when caches that have not synced are named in the log.
	slowSync = 3 * time.Second
	// cancellationTimeout is how long a cancelled run has to return before it is named.
	cancellationTimeout = 5 * time.Second
)

// Run starts the sources, waits for the caches, and runs keys until ctx ends. It
// returns an error if the caches miss their deadline or a source fails.
//
// At the stop no new run begins, and the backlog is left. Running keys get the
// grace period, and are then cancelled. One that has not returned 5 seconds
// later is named in Run's error; nothing else outlives Run. A controller runs once.
func (c *Controller) Run(ctx context.Context) (result error) {
	if c.runCalled.Swap(true) {
		return fmt.Errorf("controller %s was run twice", c.name)
	}
	c.log.logger = klog.FromContext(ctx).WithValues("controller", c.name)
	ctx, cancel := context.WithCancel(klog.NewContext(ctx, c.log.logger))
	defer cancel()
	c.running, c.program, c.testHooks = ctx, trace.From[trace.Program](ctx), trace.From[trace.Loop[*Controller, Result]](ctx)
	close(c.started)
	if c.testHooks != nil {
		c.testHooks.Started(c)
		if c.testHooks.Stopped != nil {
			defer func() { c.testHooks.Stopped(c, result) }()
		}
	}

	// The first failure stops the controller. Errors that follow from a stop are ignored.
	var failure error
	var once sync.Once
	fail := func(err error) {
		if err != nil && ctx.Err() == nil {
			once.Do(func() { failure = err })
			cancel()
		}
	}
	// Listen to the gate before any key can be parked, so that no opening is missed.
	if c.opts.Gate != nil {
		defer c.opts.Gate.OnOpen(func(gained func(Key) bool) {
			c.revisits.request(informer.Trigger{Reason: reasonGateOpened}, gained)
		})()
	}
	// The sources start before the caches have synced. Their keys wait in the queue, where
	// repeats merge.
	var background sync.WaitGroup
	for _, s := range c.fixedSources {
		background.Go(func() { fail(s.run(ctx, c.sinkFor(s))) })
	}

	fail(c.awaitSync(ctx))
	var stuck error
	if ctx.Err() == nil {
		c.log.logger.V(1).Info("Controller started", "workers", c.opts.Workers)
		// The gate may have opened while the caches synced. Serving that request before
		// any run merges it with the initial list, so that no key runs twice.
		c.revisitPending()
		close(c.ready)
		background.Go(func() { c.serveRevisits(ctx) })
		stuck = c.work(ctx)
	}
	cancel()
	c.halt()
	background.Wait()
	c.tracking.stop()
	if err := errors.Join(failure, stuck); err != nil {
		return fmt.Errorf("controller %s: %w", c.name, err)
	}
	return nil
}

// awaitSync waits for the caches, and then for their sources' initial keys.
//
// A run that read a half-filled cache would take the missing objects for deleted. So this
// comes before any worker starts.
func (c *Controller) awaitSync(ctx context.Context) error {
	if c.opts.SyncTimeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.opts.SyncTimeout)
		defer cancel()
	}
	defer time.AfterFunc(slowSync, func() {
		c.log.logger.Info("Waiting for caches", "reason", c.Check())
	}).Stop()

	for _, cache := range c.caches(c.fixedSources) {
		if err := cache.WaitForSync(ctx); err != nil && ctx.Err() == nil {
			return err
		} else if err != nil {
			return fmt.Errorf("gave up after %v: %w", c.opts.SyncTimeout, c.Check())
		}
	}
	for _, s := range c.fixedSources {
		if s.cache == nil {
			continue
		}
		select {
		case <-s.synced:
		case <-ctx.Done():
			return fmt.Errorf("gave up after %v: a source with a Cache never called Synced", c.opts.SyncTimeout)
		}
	}
	return nil
}

// work runs the workers until ctx ends, and then waits for their runs.
//
// The runs get a context that does not end with ctx. A run that is cancelled between two
// writes leaves more to repair than one that may finish. So the stop has three stages: no
// new run, then cancellation after the grace period, then giving up.
func (c *Controller) work(ctx context.Context) error {
	runCtx, cancelRuns := context.WithCancelCause(context.WithoutCancel(ctx))
	defer cancelRuns(trace.ErrStopped)
	var workers sync.WaitGroup
	for range c.opts.Workers {
		c.startWorker(ctx, runCtx, &workers)
	}
	done := make(chan struct{})
	go func() { workers.Wait(); close(done) }()

	select {
	case <-ctx.Done():
	case <-done:
		if ctx.Err() == nil && !c.stopping() {
			return errors.New("its queue was shut down: each controller needs its own")
		}
	}
	c.halt()
	select {
	case <-done:
		return nil
	case <-time.After(c.opts.GracePeriod - time.Since(*c.stoppedAt.Load())):
	}
	cancelRuns(trace.ErrStopped)
	select {
	case <-done:
		return nil
	case <-time.After(cancellationTimeout):
		return fmt.Errorf("left behind runs that ignore cancellation: %q", c.runningSince(time.Now()))
	}
}

// stopping reports whether no more runs may begin. reconcile.Run stops its parts one
// after another, so a controller also stops running keys when the whole program does.
func (c *Controller) stopping() bool {
	return c.stoppedAt.Load() != nil || c.program != nil && c.program.StoppedAt() != nil
}

// halt stops the timers and the queue. The grace period counts from the program's
// stop, so that the grace periods of several controllers do not add up.
func (c *Controller) halt() {
	if c.program != nil {
		c.stoppedAt.CompareAndSwap(nil, c.program.StoppedAt())
	}
	c.stoppedAt.CompareAndSwap(nil, new(time.Now()))
	c.schedule.stop()
	if !c.queue.ShuttingDown() {
		c.queue.ShutDown()
	}
}
