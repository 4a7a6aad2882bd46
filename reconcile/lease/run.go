package lease

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
)

const (
	// silenceWarning is when a server that has not answered yet is reported.
	silenceWarning = 3 * time.Second

	// farewellTimeout bounds a release, a withdrawal, and the wait for a claim
	// that is to be released. They only save others the wait for expiry, so they
	// are not worth holding up a stop.
	farewellTimeout = 2 * time.Second
)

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
	err := g.run(ctx)

	g.mu.Lock()
	defer g.mu.Unlock()
	if err != nil {
		g.faults.start = err
		return fmt.Errorf("lease: %w", err)
	}
	g.faults.start = errors.New("the lease gate has stopped")
	return nil
}

func (g *Gate) run(ctx context.Context) error {
	if err := g.start(ctx); err != nil || ctx.Err() != nil {
		return err
	}

	// The watch and the renewals go on while a stop waits for running keys.
	var wg sync.WaitGroup
	defer wg.Wait()
	background, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	wg.Go(func() { g.watch(background) })

	if g.opts.WaitFor != nil {
		if err := g.opts.WaitFor(ctx); ctx.Err() != nil {
			return nil
		} else if err != nil {
			return fmt.Errorf("WaitFor: %w", err)
		}
	}
	g.joined = time.Now().Truncate(time.Microsecond) // as a Lease stores it
	wg.Go(func() { g.upkeep(ctx) })
	return g.balance(background, ctx.Done())
}

// start repeats the probe until it passes or ctx ends.
func (g *Gate) start(ctx context.Context) error {
	set := func(err error) {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.faults.start = err
	}
	silence := fmt.Errorf("no answer yet from the API server about Leases in namespace %s", g.opts.Namespace)
	set(silence)
	warning := time.AfterFunc(silenceWarning, func() { g.logFault(silence) })
	defer warning.Stop()

	starting, cancel := context.WithTimeout(ctx, g.opts.StartTimeout)
	defer cancel()
	cause := silence
	for {
		err := g.probe(starting)
		warning.Stop()
		if err == nil || errors.As(err, &countError{}) {
			set(err)
			return err
		}
		if starting.Err() == nil && err.Error() != cause.Error() {
			cause = err
			set(err)
			g.logFault(err)
		}
		if sleep(starting, min(g.opts.RetryPeriod, 2*time.Second)) {
			continue
		}
		if ctx.Err() != nil {
			return nil
		}
		return fmt.Errorf("not started after %v: %w", g.opts.StartTimeout, cause)
	}
}

// probe records or checks the partition count, and tries each verb that will be
// needed. A standby would otherwise learn of a missing right only when its turn came.
func (g *Gate) probe(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, g.opts.RenewDeadline)
	defer cancel()
	blank := g.opts.stamp(&coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: g.opts.Name}})
	first, err := g.leases.Get(ctx, g.opts.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		if first, err = g.leases.Create(ctx, blank, metav1.CreateOptions{}); apierrors.IsAlreadyExists(err) {
			first, err = g.leases.Get(ctx, g.opts.Name, metav1.GetOptions{})
		} else if err != nil {
			return g.explain("create", err)
		}
	}
	if err != nil {
		return g.explain("get", err)
	}
	if err := g.opts.checkCount(first); err != nil {
		return err
	}

	dryRun := []string{metav1.DryRunAll}
	if _, err := g.leases.Update(ctx, first, metav1.UpdateOptions{DryRun: dryRun}); err != nil && !apierrors.IsConflict(err) {
		return g.explain("update", err)
	}
	if len(g.partitions) > 1 {
		if _, err := g.leases.Create(ctx, blank, metav1.CreateOptions{DryRun: dryRun}); err != nil && !apierrors.IsAlreadyExists(err) {
			return g.explain("create", err)
		}
		if err := g.leases.Delete(ctx, g.memberName, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
			return g.explain("delete", err)
		}
	}
	w, err := g.listAndWatch(ctx)
	if err != nil {
		return err
	}
	w.Stop()
	return nil
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return ctx.Err() == nil
	}
}
