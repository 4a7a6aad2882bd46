package lease

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

var errHandOver = errors.New("the partition is being handed to another replica")

// plan returns the member that should hold each partition. Replicas that see the
// same Leases reach the same plan, and it stays the same while they act on it.
//
// Holders keep what fits in their share, and the rest fills the other shares in
// order. The larger shares go to the senior members, so no share grows when a
// replica joins, and none shrinks when one leaves.
func plan(members, holders []string) []string {
	room := make(map[string]int, len(members))
	for i := range holders {
		room[members[i%len(members)]]++
	}
	owners := make([]string, len(holders))
	for i, holder := range holders {
		if room[holder] > 0 {
			owners[i] = holder
			room[holder]--
		}
	}
	for i := range owners {
		if owners[i] == "" {
			for room[members[0]] == 0 {
				members = members[1:]
			}
			owners[i] = members[0]
			room[members[0]]--
		}
	}
	return owners
}

// balance moves the partitions toward the plan until stop closes, and then until
// none is held.
func (g *Gate) balance(ctx context.Context, stop <-chan struct{}) error {
	var terms sync.WaitGroup
	defer terms.Wait()
	tick := time.NewTicker(min(g.opts.RetryPeriod/4, 500*time.Millisecond)) // for expiries and grace periods
	defer tick.Stop()
	var errs []error
	for {
		select {
		case <-stop:
			stop = nil
		default:
		}
		stopping, busy := stop == nil, false
		opened := make([]bool, len(g.partitions))

		g.mu.Lock()
		g.choose(stopping)
		for i, p := range g.partitions {
			g.fence(p)
			switch stuck := g.stuck(p); {
			case p.term == nil:
				if p.wanted && g.claimable(p) {
					t := g.newTerm(ctx, p)
					terms.Go(t.run)
				}
			case p.term.ctx.Err() != nil: // ending
			case stuck != nil && stopping:
				errs = append(errs, stuck)
				g.lose(p, stuck)
			case p.wanted || stuck != nil:
				// A partition that cannot be handed over goes back to work meanwhile.
				if opened[i] = g.open(p); opened[i] && !p.wanted {
					g.mu.afterUnlock(func() { g.log.Error(stuck, "Keeping a partition until the run ends", "partition", i) })
				}
			default:
				g.drain(p)
			}
			busy = busy || p.term != nil
		}
		g.mu.Unlock()

		if slices.Contains(opened, true) {
			g.notify(opened)
		}
		if stopping && !busy {
			return errors.Join(errs...)
		}
		select {
		case <-stop:
		case <-g.wake:
		case <-tick.C:
		}
	}
}

// choose marks the partitions that this replica wants. Like the other methods
// below, it is called with g.mu held.
func (g *Gate) choose(stopping bool) {
	holders := make([]string, len(g.partitions))
	for i, p := range g.partitions {
		holders[i] = holderOf(p.last.spec)
	}
	for i, owner := range plan(g.liveMembers(), holders) {
		p := g.partitions[i]
		if stopping || g.faults.watch == nil { // without a watch, keep to the last plan
			p.wanted = !stopping && owner == g.identity
		}
		if p.term == nil && (!p.wanted || !g.vacant(p)) {
			g.setFault(&p.fault, nil) // a failed claim no longer matters
		}
	}
}

func (g *Gate) vacant(p *partition) bool {
	holder := holderOf(p.last.spec)
	return holder == "" || holder == g.identity || p.last.expired()
}

func (g *Gate) claimable(p *partition) bool {
	return g.vacant(p) && (g.firstSeen || p.index == 0) &&
		g.faults.count == nil && g.faults.watch == nil && !time.Now().Before(p.retryAt)
}

// open lets runs in once the Lease is held, and reports whether that is news.
func (g *Gate) open(p *partition) bool {
	if p.open || !p.term.held() {
		return false
	}
	p.open = true
	g.mu.afterUnlock(func() { g.log.Info("Took a partition", "partition", p.index) })
	return true
}

// drain takes a hand-over one step further: admit no more, wait, cancel, and
// end the term when no run is left.
func (g *Gate) drain(p *partition) {
	if p.open {
		p.open, p.closedAt = false, time.Now()
	}
	// A claim that was cut short could land after the release has looked, and
	// the partition would rest until it expired. So it gets time for its answer.
	claiming := !p.term.held() && time.Since(p.term.began) < farewellTimeout
	if len(p.runs) == 0 && !claiming {
		p.term.cancel(errHandOver)
	}
	for r := range p.runs {
		// A run that its controller has cancelled has had its grace.
		if time.Since(p.closedAt) >= g.opts.GracePeriod || r.ctx.Err() != nil {
			r.interrupt(errHandOver)
		}
	}
}

// stuck names a run that has ignored its cancellation, if there is one.
func (g *Gate) stuck(p *partition) error {
	for r := range p.runs {
		if !r.cancelled.IsZero() && time.Since(r.cancelled) >= g.opts.margin() {
			return fmt.Errorf("the Lease %s/%s is not released, because the run of %q ignores cancellation", g.opts.Namespace, p.name, r.key)
		}
	}
	return nil
}

func (r *run) interrupt(cause error) {
	if r.cancelled.IsZero() {
		r.cancelled = time.Now()
		r.cancel(cause)
	}
}
