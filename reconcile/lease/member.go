package lease

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/setpoint/setpoint/internal/backoff"
	"github.com/setpoint/setpoint/internal/chans"
)

// A member announces this replica by a Lease of its own, so that the others' plans
// give it a share. With one partition there are no shares, and no such Lease.
//
// Nobody else claims a member's share. So a replica may be a member only while it
// can hold partitions. When it cannot, it withdraws: it deletes its membership
// Lease, keeps the partitions that it can still renew, and leaves the rest to the others.
type member struct {
	g      *Gate
	name   string    // of the membership Lease
	joined time.Time // set by Run, before the member and the balancer start

	// Only the member's goroutine uses the rest.
	lock      *resourcelock.LeaseLock
	announced bool       // the membership Lease may exist
	blockedBy *partition // what this replica could not hold; nil unless it has withdrawn
	nextProbe time.Time  // when it may first try to join again
}

func newMember(g *Gate, name string) *member {
	return &member{g: g, name: name, lock: &resourcelock.LeaseLock{
		LeaseMeta: metav1.ObjectMeta{Namespace: g.opts.Namespace, Name: name},
		Labels:    map[string]string{gateLabel: g.opts.Name},
		Client:    g.client,
	}}
}

// run checks the count and keeps the membership, once every RetryPeriod, until ctx ends.
func (m *member) run(ctx context.Context) {
	g := m.g
	attempt := func(fault *error, do func(context.Context) error) {
		request, cancel := context.WithTimeout(ctx, g.opts.requestTimeout())
		defer cancel()
		g.report(ctx, fault, do(request))
	}
	hasShares := len(g.partitions) > 1
	for ctx.Err() == nil {
		attempt(&g.faults.verifyCount, g.verifyCount)
		if hasShares {
			attempt(&g.faults.withdrawn, m.reconsider)
			attempt(&g.faults.announce, m.announce)
			attempt(&g.faults.deleteDead, m.deleteDead)
		}
		chans.Sleep(ctx, g.opts.RetryPeriod, nil)
	}
	if hasShares {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
		defer cancel()
		if err := m.deleteLease(ctx); err != nil {
			g.log.Error(err, "Cannot withdraw; the other replicas will wait for expiry")
		}
	}
}

// reconsider decides whether this replica is to be a member. It returns nil if so,
// and otherwise the reason why not.
func (m *member) reconsider(ctx context.Context) error {
	g := m.g
	g.mu.Lock()
	reason, canPlan := g.faults.withdrawn, g.canPlan()
	if m.blockedBy == nil && canPlan {
		reason = m.findBlock()
	}
	g.mu.Unlock()
	if m.blockedBy == nil || !canPlan || time.Now().Before(m.nextProbe) {
		return reason
	}

	// The failures may be over, as they are when the API server has just come back.
	// Then this replica joins again before its membership Lease has been deleted.
	if err := g.rehearseClaim(ctx, m.blockedBy.name); err != nil {
		return withdrawnError(err)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	m.blockedBy.failures.rejoins++
	m.blockedBy = nil
	for _, p := range g.partitions {
		p.failures.since = time.Now() // the claims get a new chance
	}
	return nil
}

// findBlock looks for a partition whose claims or renewals keep failing. The caller holds g.mu.
func (m *member) findBlock() error {
	opts := &m.g.opts
	for _, p := range m.g.partitions {
		if p.failures.last == nil || time.Since(p.failures.since) < opts.requestTimeout() {
			continue
		}
		m.blockedBy, m.nextProbe = p, time.Time{}
		// A rehearsal can pass where the real write fails. Each time that it has, the
		// share was without an owner for a while, so the next try comes later.
		if p.failures.rejoins > 0 {
			m.nextProbe = time.Now().Add(backoff.Doubled(p.failures.rejoins, opts.LeaseDuration, 32*opts.LeaseDuration))
		}
		return withdrawnError(p.failures.last)
	}
	return nil
}

func withdrawnError(cause error) error {
	return fmt.Errorf("leaving this replica's share to the others: %w", cause)
}

// announce renews the membership Lease, or deletes it if this replica has withdrawn.
func (m *member) announce(ctx context.Context) error {
	g := m.g
	g.mu.Lock()
	canPlan := g.canPlan()
	g.mu.Unlock()
	switch {
	case !canPlan:
		// The Lease is left to expire, and not deleted, since a list often fails only once.
		return nil
	case m.blockedBy != nil && m.announced:
		return m.deleteLease(ctx)
	case m.blockedBy != nil:
		return nil
	}
	m.announced = true
	if err := m.writeLease(ctx); err != nil {
		return err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.view.outages.noteWrite()
	return nil
}

func (m *member) writeLease(ctx context.Context) error {
	g := m.g
	record := resourcelock.LeaderElectionRecord{
		HolderIdentity:       g.identity,
		LeaseDurationSeconds: int(g.opts.LeaseDuration / time.Second),
		AcquireTime:          metav1.NewTime(m.joined),
		RenewTime:            metav1.Now(),
	}
	// This fails the first time, and whenever someone else has changed the Lease.
	err := m.lock.Update(ctx, record)
	if err == nil {
		return nil
	}
	_, _, err = m.lock.Get(ctx)
	switch {
	case apierrors.IsNotFound(err):
		return g.requestError("create", m.lock.Create(ctx, record))
	case err != nil:
		return g.requestError("get", err)
	}
	return g.requestError("update", m.lock.Update(ctx, record))
}

func (m *member) deleteLease(ctx context.Context) error {
	if err := m.g.leases.Delete(ctx, m.name, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
		return m.g.requestError("delete", err)
	}
	m.announced = false
	return nil
}

// deleteDead deletes the membership Leases of dead replicas. The member that joined
// first does this for all.
func (m *member) deleteDead(ctx context.Context) error {
	g := m.g
	var dead map[string]string
	g.mu.Lock()
	if g.faults.list == nil && g.view.liveMembers(g.identity, m.joined)[0] == g.identity {
		dead = g.view.deadMembers()
	}
	g.mu.Unlock()
	delete(dead, m.name)
	for name, version := range dead {
		// The precondition spares a member that has renewed in the meantime.
		err := g.leases.Delete(ctx, name, *metav1.NewRVDeletionPrecondition(version))
		if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
			return g.requestError("delete", err)
		}
	}
	return nil
}
