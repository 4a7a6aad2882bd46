package lease

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/setpoint/setpoint/internal/chans"
	"github.com/setpoint/setpoint/internal/panics"
	"github.com/setpoint/setpoint/reconcile"
)

// A balancer moves the partitions toward the plan. Only its own goroutine uses it.
type balancer struct {
	g        *Gate
	terms    sync.WaitGroup
	stopping bool
	stuck    []error // the runs that the stop has given up on

	// The partitions that have opened, and that the listeners have not heard of yet.
	opened      []bool // nil if there are none
	openedSince time.Time
}

// balance follows the plan until stop is closed, and then hands over every
// partition. The terms use ctx, which must outlast the hand-over.
func (g *Gate) balance(ctx context.Context, stop <-chan struct{}) error {
	b := &balancer{g: g}
	defer b.terms.Wait()
	// No event marks an expiry or the end of a grace period.
	tick := time.NewTicker(g.opts.balanceInterval())
	defer tick.Stop()
	for {
		select {
		case <-stop:
			b.stopping, stop = true, nil
		default:
		}
		inState := b.step(ctx)
		// A controller goes through all its keys each time that it hears of new
		// partitions. So claims that are under way together are reported together.
		if b.opened != nil && (inState[claiming] == 0 || time.Since(b.openedSince) >= g.opts.balanceInterval()) {
			g.notifyListeners(b.opened)
			b.opened = nil
		}
		if b.stopping && inState[standby] == len(g.partitions) {
			return errors.Join(b.stuck...)
		}
		select {
		case <-stop:
		case <-g.wake:
		case <-tick.C:
		}
	}
}

func (g *Gate) wakeBalancer() { chans.Notify(g.wake) }

// step moves each partition on by at most one state, and counts those in each state.
func (b *balancer) step(ctx context.Context) (inState [releasing + 1]int) {
	g := b.g
	g.mu.Lock()
	defer g.mu.Unlock()
	members := g.view.liveMembers(g.identity, g.member.joined)
	// A replica that has withdrawn leaves the claims to the members, if there are any.
	mayClaim := g.canPlan() && (g.faults.withdrawn == nil || len(members) == 1)

	for i, owner := range plan(members, g.view.holders()) {
		p := g.partitions[i]
		switch {
		case b.stopping:
			p.wanted = false
		case g.faults.list == nil: // otherwise the view is stale, and the last plan stands
			p.wanted = owner == g.identity
		}
		p.checkFence()
		switch p.state {
		case standby:
			b.stepStandby(ctx, p, mayClaim)
		case claiming, open, draining:
			b.stepActive(p)
		case releasing: // the term returns it to standby
		}
		inState[p.state]++
	}
	return inState
}

// canPlan reports whether the view is good enough to take partitions by. Failing
// watches alone do not spoil it, since each is followed by a list. The caller holds g.mu.
func (g *Gate) canPlan() bool { return g.faults.count == nil && g.faults.list == nil }

func (b *balancer) stepStandby(ctx context.Context, p *partition, mayClaim bool) {
	// Replicas with different counts meet only on the first Lease. So while that Lease
	// is missing, claiming it, which records the count, is the only safe move.
	countIsSafe := b.g.view.countConfirmed || p.index == 0
	switch {
	case !p.wanted || !p.isVacant():
		b.g.setFault(&p.failures.last, nil) // a failed claim no longer matters
	case mayClaim && countIsSafe && !time.Now().Before(p.nextClaim):
		b.terms.Go(p.claim(ctx).run)
	}
}

func (b *balancer) stepActive(p *partition) {
	stuck := p.stuckRun()
	switch {
	case stuck != nil && b.stopping:
		b.stuck = append(b.stuck, stuck)
		p.lose(stuck)
	case p.wanted:
		b.open(p)
	case stuck != nil:
		// The partition cannot be handed over, so its other keys may as well run here.
		opened := b.open(p)
		if opened {
			b.g.mu.afterUnlock(func() { b.g.log.Error(stuck, "Keeping a partition until the run ends", "partition", p.index) })
		}
	default:
		p.drain()
	}
}

// open opens p if its Lease is held, and reports whether p has opened just now.
func (b *balancer) open(p *partition) bool {
	opened := p.openIfHeld()
	if opened {
		if b.opened == nil {
			b.opened, b.openedSince = make([]bool, len(b.g.partitions)), time.Now()
		}
		b.opened[p.index] = true
	}
	return opened
}

func (g *Gate) notifyListeners(opened []bool) {
	g.mu.Lock()
	listeners := slices.Collect(maps.Keys(g.listeners))
	g.mu.Unlock()
	gained := func(k reconcile.Key) bool { return opened[partitionOf(k, len(opened))] }
	for _, l := range listeners {
		if err := panics.Catch(func() error { l.notify(gained); return nil }); err != nil {
			g.log.Error(err, "The function given to OnOpen panicked")
		}
	}
}
