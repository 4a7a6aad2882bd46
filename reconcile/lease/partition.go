package lease

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/setpoint/setpoint/reconcile"
)

// A state is how far this replica has got with one partition.
//
//	standby ─▶ claiming ─▶ open ─▶ draining ─▶ releasing ─▶ standby
//
// A claim that fails, and a Lease that is lost, go straight to releasing. A
// draining partition opens again if the plan changes back, or if a run will not end.
type state int

const (
	standby   state = iota // this replica neither holds the Lease nor asks for it
	claiming               // the elector is writing this replica's name into the Lease
	open                   // the Lease is held, and runs are admitted
	draining               // the Lease is still renewed, but only until the running keys have ended
	releasing              // the term is ending; in a hand-over it clears the Lease's holder first
)

// Why a term ends. A run finds the reason in context.Cause.
var (
	errHandOver = errors.New("the partition is being handed to another replica")
	errFenced   = errors.New("the Lease was not renewed in time")
	errTaken    = errors.New("the Lease no longer names this replica")
)

// A partition is this replica's state for one Lease. It has a term in every state
// but standby. Gate.mu guards its fields, and is held in all its methods.
type partition struct {
	g     *Gate
	index int
	name  string

	state         state
	term          *term
	wanted        bool      // the plan gives the partition to this replica
	nextClaim     time.Time // no claim begins before this
	drainingSince time.Time
	failures      failures

	// runs outlive a lost term. If the Lease is claimed again, they still bar its release.
	runs map[*run]struct{}
}

// failures describes a partition's requests since its last successful write.
type failures struct {
	last    error     // nil if none has failed, or if the partition is no longer this replica's concern
	since   time.Time // when last became an error
	rejoins int       // how often the member has withdrawn over this partition, and joined again

	unansweredWrite time.Time // the renewTime in the last write that failed
	lostReplies     int       // how many such writes turned out to have been stored
}

// A run is one admission that has not left yet.
type run struct {
	key         reconcile.Key
	ctx         context.Context
	cancel      context.CancelCauseFunc
	cancelledAt time.Time // by the gate; zero if it has not been
}

func (r *run) interrupt(cause error) {
	if r.cancelledAt.IsZero() {
		r.cancelledAt = time.Now()
		r.cancel(cause)
	}
}

// isOpen reports whether runs may begin now. The fence has a timer, but a process
// that was frozen may get here before the timer fires, so isOpen reads the clock.
func (p *partition) isOpen() bool {
	p.checkFence()
	return p.state == open
}

// isVacant reports whether the view shows no other replica holding the Lease.
func (p *partition) isVacant() bool {
	l := p.g.view.partitions[p.index]
	return l.holder() == "" || l.holder() == p.g.identity || l.expired()
}

// claim leaves standby. The caller must run the term.
func (p *partition) claim(ctx context.Context) *term {
	p.state, p.term = claiming, newTerm(ctx, p)
	p.nextClaim = time.Now().Add(p.g.opts.RetryPeriod)
	return p.term
}

// openIfHeld admits runs once the claim has succeeded, and reports whether the
// partition has opened just now.
func (p *partition) openIfHeld() bool {
	if p.state == open || !p.term.held() {
		return false
	}
	p.state = open
	p.g.mu.afterUnlock(func() { p.g.log.Info("Took a partition", "partition", p.index) })
	return true
}

// drain takes a hand-over one step further. It admits no more runs, cancels those
// that outlast the grace period, and ends the term when none is left.
func (p *partition) drain() {
	if p.state != draining {
		p.state, p.drainingSince = draining, time.Now()
	}
	// The server may store a claim after its request was cancelled. The release would
	// miss that claim, and nobody would own the partition until the Lease expired.
	// So a claim gets time for its answer.
	awaitingClaim := !p.term.held() && time.Since(p.term.began) < releaseTimeout
	if len(p.runs) == 0 && !awaitingClaim {
		p.state = releasing
		p.term.cancel(errHandOver)
	}
	for r := range p.runs {
		// A run that its controller has cancelled has already had a grace period.
		if time.Since(p.drainingSince) >= p.g.opts.GracePeriod || r.ctx.Err() != nil {
			r.interrupt(errHandOver)
		}
	}
}

// stuckRun returns an error that names a run which ignores its cancellation, or nil.
func (p *partition) stuckRun() error {
	for r := range p.runs {
		if !r.cancelledAt.IsZero() && time.Since(r.cancelledAt) >= p.g.opts.cancelTimeout() {
			return fmt.Errorf("the Lease %s/%s is not released, because the run of %q ignores cancellation", p.g.opts.Namespace, p.name, r.key)
		}
	}
	return nil
}

// checkFence gives the partition up if its last renewal is too old.
func (p *partition) checkFence() {
	if p.state == standby || !p.term.held() {
		return
	}
	// The monotonic clock stands still while a machine is suspended, and the wall
	// clock can be set back. So both are read, and either may close the fence.
	now := time.Now()
	if !now.Before(p.term.until) || !now.Round(0).Before(p.term.until) {
		p.lose(errFenced)
	}
}

// lose ends the term without writing to the Lease, and cancels the runs.
func (p *partition) lose(cause error) {
	if p.state == standby || p.state == releasing {
		return
	}
	p.state = releasing
	p.term.cancel(cause)
	for r := range p.runs {
		r.interrupt(fmt.Errorf("lost partition %d: %w", p.index, cause))
	}
	if p.term.held() {
		runs := len(p.runs)
		p.g.mu.afterUnlock(func() {
			p.g.log.Info("Lost a partition", "partition", p.index, "cause", cause.Error(), "cancelledRuns", runs)
		})
	}
}

// observeHolder acts on the holder that the watch has just shown.
func (p *partition) observeHolder(before, now string) {
	if now != before && now != p.g.identity {
		p.nextClaim = time.Time{} // the last claim's failure says nothing about the next
	}
	switch {
	case p.state == standby:
	case now == p.g.identity:
		p.term.seenByWatch = true
	case p.term.seenByWatch: // before that, the event is older than this replica's claim
		p.lose(errTaken)
	}
}

// noteFailure records why a claim or a renewal has failed.
func (p *partition) noteFailure(err error) {
	if p.failures.last == nil {
		p.failures.since = time.Now()
	}
	p.g.setFault(&p.failures.last, err)
}
