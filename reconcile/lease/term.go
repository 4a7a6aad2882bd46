package lease

import (
	"context"
	"errors"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/util/retry"
	"k8s.io/klog/v2"
)

// releaseTimeout bounds each request that gives something up at a stop. Such a
// request only saves the others the wait for expiry, so it must not hold up the stop.
const releaseTimeout = 2 * time.Second

// A term is one claim on a partition's Lease and, if the claim succeeds, the time
// for which the Lease is held.
//
// An elector that waits for a Lease polls it, but its first try comes at once. So
// each term has a new elector, which starts when the view shows the Lease vacant.
// That is how a successor takes over without the delay of a poll.
type term struct {
	g      *Gate
	p      *partition
	began  time.Time
	ctx    context.Context
	cancel context.CancelCauseFunc
	lease  *coordinationv1.Lease // as last read or written; only the term's goroutine uses it

	// Gate.mu guards the rest.
	until       time.Time   // the fence: no run goes on past it; zero until the claim succeeds
	fenceTimer  *time.Timer // fires at until
	seenByWatch bool        // the watch has shown this replica as the holder
}

func newTerm(ctx context.Context, p *partition) *term {
	t := &term{g: p.g, p: p, began: time.Now()}
	t.ctx, t.cancel = context.WithCancelCause(ctx)
	return t
}

// held reports whether the claim has succeeded.
func (t *term) held() bool { return !t.until.IsZero() }

// run claims and renews the Lease until the term is cancelled, and then returns
// the partition to standby.
func (t *term) run() {
	g, p := t.g, t.p
	// ReleaseOnCancel stays off. It does not wait for runs, it also follows a
	// failed renewal, and it can clear a successor's claim.
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Name:          p.name,
		Lock:          lock{t},
		LeaseDuration: g.opts.LeaseDuration,
		RenewDeadline: g.opts.RenewDeadline,
		RetryPeriod:   g.opts.RetryPeriod,
		Callbacks:     leaderelection.LeaderCallbacks{OnStartedLeading: func(context.Context) {}, OnStoppedLeading: func() {}},
	})
	if err == nil {
		// The elector would log every failure of every partition. The lock reports them instead.
		elector.Run(klog.NewContext(t.ctx, klog.Logger{}))
	}
	if errors.Is(context.Cause(t.ctx), errHandOver) {
		t.release()
	}

	g.mu.Lock()
	defer g.mu.Unlock()
	if err != nil {
		p.noteFailure(err)
	}
	p.lose(errFenced) // in case the elector gave up before the fence closed
	if t.fenceTimer != nil {
		t.fenceTimer.Stop()
	}
	p.state, p.term = standby, nil
	g.wakeBalancer()
}

// release clears the Lease's holder, unless that is another replica by now.
func (t *term) release() {
	g := t.g
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.ctx), releaseTimeout)
	defer cancel()
	// The last renewal's reply saves a read, because the update conflicts if the Lease
	// has changed since. A stock fake gives no resourceVersion, and so no conflict.
	l := t.lease
	upToDate := l != nil && l.ResourceVersion != "" && holderOf(l.Spec) == g.identity
	err := retry.RetryOnConflict(retry.DefaultRetry, func() (err error) {
		if !upToDate {
			if l, err = g.leases.Get(ctx, t.p.name, metav1.GetOptions{}); err != nil || holderOf(l.Spec) != g.identity {
				return err
			}
		}
		upToDate = false
		l.Spec.HolderIdentity = new("")
		if _, err = g.leases.Update(ctx, l, metav1.UpdateOptions{}); err == nil {
			g.log.Info("Released a partition", "partition", t.p.index)
		}
		return err
	})
	if err != nil && !apierrors.IsNotFound(err) {
		g.log.Error(g.requestError("release", err), "Leaving a Lease to expire", "partition", t.p.index)
	}
}

// renewed moves the fence after a successful write. The new fence counts from when
// the write was sent, which is before any other replica can have seen it. The
// caller holds g.mu.
func (t *term) renewed(sent time.Time) {
	g := t.g
	// If the old fence passed while the reply was on its way, keys may have been
	// refused. The term must end, so that the next one opens the partition again.
	t.p.checkFence()
	t.until = sent.Add(g.opts.RenewDeadline)
	if t.fenceTimer != nil {
		t.fenceTimer.Reset(time.Until(t.until))
		return
	}
	t.fenceTimer = time.AfterFunc(time.Until(t.until), func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		t.p.checkFence()
	})
	g.wakeBalancer() // the claim has succeeded, so the partition can open
}
