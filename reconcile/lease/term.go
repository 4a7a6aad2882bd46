package lease

import (
	"context"
	"errors"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/util/retry"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"
)

var (
	errFenced = errors.New("the Lease was not renewed in time")
	errTaken  = errors.New("the Lease no longer names this replica")
)

// A term is one claim on a partition's Lease and, if that succeeds, the time for
// which it is held. Each term has a new elector, whose first try comes at once:
// that is how the watch wakes a successor, where an elector alone would poll.
type term struct {
	g      *Gate
	p      *partition
	began  time.Time
	ctx    context.Context
	cancel context.CancelCauseFunc
	lease  *coordinationv1.Lease // as last read or written; only the elector uses it

	// Guarded by Gate.mu.
	until   time.Time   // the fence; zero until the claim succeeds
	timer   *time.Timer // fires at until
	sighted bool        // the watch has shown this replica as the holder
}

func (g *Gate) newTerm(ctx context.Context, p *partition) *term {
	t := &term{g: g, p: p, began: time.Now()}
	t.ctx, t.cancel = context.WithCancelCause(ctx)
	p.term, p.retryAt = t, t.began.Add(g.opts.RetryPeriod)
	return t
}

func (t *term) held() bool { return !t.until.IsZero() }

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
	} else {
		g.report(&p.fault, err)
	}
	if errors.Is(context.Cause(t.ctx), errHandOver) {
		t.release()
	}

	g.mu.Lock()
	defer g.mu.Unlock()
	g.lose(p, errFenced) // in case the elector gave up first
	if t.timer != nil {
		t.timer.Stop()
	}
	p.term = nil
	g.kick()
}

// release clears the holder, if a fresh read shows that it is this replica.
func (t *term) release() {
	g := t.g
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.ctx), farewellTimeout)
	defer cancel()
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		l, err := g.leases.Get(ctx, t.p.name, metav1.GetOptions{})
		if err != nil || holderOf(l.Spec) != g.identity {
			return err
		}
		l.Spec.HolderIdentity = ptr.To("")
		if _, err = g.leases.Update(ctx, l, metav1.UpdateOptions{}); err == nil {
			g.log.Info("Released a partition", "partition", t.p.index)
		}
		return err
	})
	if err != nil && !apierrors.IsNotFound(err) {
		g.log.Error(g.explain("release", err), "Leaving a Lease to expire", "partition", t.p.index)
	}
}

// renewed moves the fence. It counts from when the write was sent, which is
// before any rival can have seen it. The caller holds g.mu.
func (t *term) renewed(sent time.Time) {
	g := t.g
	g.fence(t.p) // a late reply does not undo a lapse, in which keys may have been refused
	t.until = sent.Add(g.opts.RenewDeadline)
	if t.timer != nil {
		t.timer.Reset(time.Until(t.until))
		return
	}
	t.timer = time.AfterFunc(time.Until(t.until), func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.fence(t.p)
	})
	g.kick()
}

// fence ends the partition's term if its last renewal is too old. The caller holds g.mu.
func (g *Gate) fence(p *partition) {
	if p.term == nil || !p.term.held() {
		return
	}
	// The monotonic clock stands still while a machine is suspended, and the wall
	// clock can be set back. Either may close the fence.
	if now := time.Now(); !now.Before(p.term.until) || !now.Round(0).Before(p.term.until) {
		g.lose(p, errFenced)
	}
}

// lose ends the partition's term without a release, and cancels its runs. The
// caller holds g.mu.
func (g *Gate) lose(p *partition, cause error) {
	t := p.term
	if t == nil || t.ctx.Err() != nil {
		return
	}
	t.cancel(cause)
	p.open = false
	for r := range p.runs {
		r.interrupt(fmt.Errorf("lost partition %d: %w", p.index, cause))
	}
	if t.held() {
		runs := len(p.runs)
		g.mu.afterUnlock(func() {
			g.log.Info("Lost a partition", "partition", p.index, "cause", cause.Error(), "cancelledRuns", runs)
		})
	}
}
