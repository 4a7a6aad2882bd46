package lease

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/internal/chans"
	"github.com/setpoint/setpoint/internal/panics"
)

// firstAnswerWarning is how long a start waits for the API server before it logs the wait.
const firstAnswerWarning = 3 * time.Second

// Run takes and gives up partitions until ctx ends, then hands over those that
// it holds. It may be called once.
//
// It returns an error at once if the Leases record another partition count, and
// after StartTimeout if it could never use them. Later failures show in the log
// and in Check. If a run has not left when the stop's grace period and then
// LeaseDuration - RenewDeadline have passed, Run leaves that Lease to expire and
// returns an error that names the key.
func (g *Gate) Run(ctx context.Context) error {
	if g.ran.Swap(true) {
		return errors.New("lease: Run was called twice on one Gate")
	}
	g.log = klog.FromContext(ctx).WithValues("gate", klog.KRef(g.opts.Namespace, g.opts.Name), "identity", g.identity)
	err := g.start(ctx)
	if err == nil && ctx.Err() == nil {
		err = g.serve(ctx)
	}
	g.closeConnections()
	if err != nil {
		g.setNotRunning(err)
		return fmt.Errorf("lease: %w", err)
	}
	g.setNotRunning(errors.New("the lease gate has stopped"))
	return nil
}

// start repeats the rehearsal until it passes, ctx ends or StartTimeout is over.
func (g *Gate) start(ctx context.Context) error {
	noAnswer := fmt.Errorf("no answer yet from the API server about Leases in namespace %s", g.opts.Namespace)
	g.setNotRunning(noAnswer)
	warning := time.AfterFunc(firstAnswerWarning, func() { g.logFault(noAnswer) })
	defer warning.Stop()

	// This is a timer and not a deadline. A rate limiter refuses a request whose
	// deadline is near, and its error would then replace the real cause.
	starting, cancel := context.WithCancel(ctx)
	defer cancel()
	defer time.AfterFunc(g.opts.StartTimeout, cancel).Stop()
	cause := noAnswer
	for starting.Err() == nil {
		err := g.rehearseStart(starting)
		warning.Stop()
		if err == nil || errors.As(err, &countError{}) {
			g.setNotRunning(err)
			return err
		}
		if starting.Err() == nil && err.Error() != cause.Error() {
			cause = err
			g.setNotRunning(err)
			g.logFault(err)
		}
		chans.Sleep(starting, min(g.opts.RetryPeriod, 2*time.Second), nil)
	}
	if ctx.Err() != nil {
		return nil
	}
	return fmt.Errorf("not started after %v: %w", g.opts.StartTimeout, cause)
}

// serve runs the watch, the member and the balancer.
func (g *Gate) serve(ctx context.Context) error {
	var wg sync.WaitGroup
	defer wg.Wait()
	// The watch and the renewals go on while a stop waits for running keys.
	background, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	wg.Go(func() { g.keepViewCurrent(background) })

	if g.opts.WaitFor != nil {
		err := panics.Catch(func() error { return g.opts.WaitFor(ctx) })
		if ctx.Err() != nil {
			return nil
		}
		if err != nil {
			return fmt.Errorf("WaitFor: %w", err)
		}
	}
	g.member.joined = time.Now().Truncate(time.Microsecond) // as a Lease stores it
	wg.Go(func() { g.member.run(ctx) })
	return g.balance(background, ctx.Done())
}
