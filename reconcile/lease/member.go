package lease

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/utils/ptr"
)

// upkeep keeps an eye on the count and, with several partitions, announces this
// replica by a Lease of its own. With one there are no shares to agree on.
func (g *Gate) upkeep(ctx context.Context) {
	lock := &resourcelock.LeaseLock{
		LeaseMeta: metav1.ObjectMeta{Namespace: g.opts.Namespace, Name: g.memberName},
		Labels:    map[string]string{gateLabel: g.opts.Name},
		Client:    g.client,
	}
	try := func(slot *error, do func(context.Context) error) {
		request, cancel := context.WithTimeout(ctx, g.opts.requestTimeout())
		defer cancel()
		if err := do(request); ctx.Err() == nil {
			g.report(slot, err)
		}
	}
	for ok := true; ok; ok = sleep(ctx, g.opts.RetryPeriod) {
		try(&g.faults.verify, g.verifyCount)
		if len(g.partitions) > 1 {
			try(&g.faults.member, func(ctx context.Context) error { return g.announce(ctx, lock) })
			try(&g.faults.sweep, g.sweep)
		}
	}
	if len(g.partitions) > 1 {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), farewellTimeout)
		defer cancel()
		if err := g.leases.Delete(ctx, g.memberName, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
			g.log.Error(g.explain("delete", err), "Cannot withdraw; the other replicas will wait for expiry")
		}
	}
}

func (g *Gate) announce(ctx context.Context, lock *resourcelock.LeaseLock) error {
	g.mu.Lock()
	unfit := g.faults.count != nil || g.faults.watch != nil
	g.mu.Unlock()
	if unfit {
		return nil // a member that takes no partition would leave its share unowned
	}
	record := resourcelock.LeaderElectionRecord{
		HolderIdentity:       g.identity,
		LeaseDurationSeconds: int(g.opts.LeaseDuration / time.Second),
		AcquireTime:          metav1.NewTime(g.joined),
		RenewTime:            metav1.Now(),
	}
	if lock.Update(ctx, record) == nil {
		return nil
	}
	switch _, _, err := lock.Get(ctx); {
	case apierrors.IsNotFound(err):
		return g.explain("create", lock.Create(ctx, record))
	case err != nil:
		return g.explain("get", err)
	}
	return g.explain("update", lock.Update(ctx, record))
}

// sweep deletes the membership Leases of dead replicas. The senior member does
// it for all.
func (g *Gate) sweep(ctx context.Context) error {
	var members map[string]sighting
	g.mu.Lock()
	if g.faults.watch == nil && g.liveMembers()[0] == g.identity {
		members = maps.Clone(g.members)
	}
	g.mu.Unlock()
	for name, m := range members {
		if !m.expired() || name == g.memberName {
			continue
		}
		// The precondition spares a member that has renewed in the meantime.
		err := g.leases.Delete(ctx, name, *metav1.NewRVDeletionPrecondition(m.version))
		if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
			return g.explain("delete", err)
		}
	}
	return nil
}

// liveMembers returns the identities of the replicas, this one always among
// them, in the order in which they joined. The caller holds g.mu.
func (g *Gate) liveMembers() []string {
	joined := map[string]time.Time{}
	for _, m := range g.members {
		if holder := holderOf(m.spec); holder != "" && !m.expired() {
			joined[holder] = ptr.Deref(m.spec.AcquireTime, metav1.MicroTime{}).Time
		}
	}
	joined[g.identity] = g.joined
	return slices.SortedFunc(maps.Keys(joined), func(a, b string) int {
		return cmp.Or(joined[a].Compare(joined[b]), cmp.Compare(a, b))
	})
}
