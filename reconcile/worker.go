package reconcile

import (
	"context"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/internal/echo"
	"github.com/setpoint/setpoint/internal/panics"
	"github.com/setpoint/setpoint/internal/probe"
)

// startWorker takes keys until stop ends. Its runs use ctx, which lasts longer.
func (c *Controller) startWorker(stop, ctx context.Context, workers *sync.WaitGroup) {
	workers.Go(func() {
		finished := false
		defer func() {
			if !finished { // the function called runtime.Goexit, as t.Fatal does
				c.startWorker(stop, ctx, workers)
			}
		}()
		for !finished {
			finished = !c.next(stop, ctx)
		}
	})
}

func (c *Controller) next(stop, ctx context.Context) bool {
	key, shutdown := c.opts.Queue.Get()
	if shutdown {
		return false
	}
	defer c.opts.Queue.Done(key)
	if stop.Err() != nil || c.stopping() {
		return false // a work queue goes on handing out its backlog
	}
	epoch := c.keys.epoch()
	ctx, leave, ok := c.enter(ctx, key)
	if !ok {
		c.park(key, epoch)
		return true
	}
	defer leave()
	c.runKey(ctx, key)
	return true
}

func (c *Controller) runKey(ctx context.Context, key Key) {
	r := c.keys.begin(key)
	req := &Request{Key: key, Attempt: r.failing.failures + 1}
	logger := klog.FromContext(ctx).WithValues("key", key, "run", r.id)
	ctx = echo.Into(klog.NewContext(ctx, logger), &r.writes)

	var cancel context.CancelFunc
	if c.opts.Timeout > 0 {
		ctx, cancel = context.WithTimeoutCause(ctx, c.opts.Timeout, errTimeout)
	} else {
		ctx, cancel = context.WithCancel(ctx)
	}
	defer cancel()
	defer watchForDeafness(ctx, logger)()

	var err error = &panics.Error{Value: "the function called runtime.Goexit"}
	defer func() {
		v := c.judge(ctx, r, req, err)
		c.keys.end(r, v)
		c.log.write(logger, r, v, err)
		result := Result{Controller: c.name, Key: key, Attempt: r.failing.failures + 1, Outcome: v.outcome, Duration: v.duration, Err: err}
		probe.For[Result](ctx)(result)
		if c.opts.OnRun != nil {
			c.opts.OnRun(result)
		}
	}()
	probe.For[probe.Began](ctx)(probe.Began{Controller: c.name, Key: key})
	err = panics.Catch(func() error {
		err := c.fn(ctx, req)
		if err != nil {
			_ = err.Error() // a nil pointer in an error panics here, where it is caught
		}
		return err
	})
}

// watchForDeafness names a run that goes on after its context has ended. Go
// cannot kill it, and starting the key again would overlap it.
func watchForDeafness(ctx context.Context, logger klog.Logger) (returned func()) {
	done := make(chan struct{})
	// Most runs are over long before this, and a timer is far cheaper than context.AfterFunc.
	timer := time.AfterFunc(100*time.Millisecond, func() {
		<-ctx.Done() // at the latest when the run returns
		select {
		case <-done:
		case <-time.After(deafAfter):
			logger.Error(context.Cause(ctx), "Run ignores cancellation; it holds its key and a worker until it returns")
		}
	})
	return func() { timer.Stop(); close(done) }
}
