package lease

import (
	"cmp"
	"maps"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// A view is the gate's Leases as this replica last saw them. It makes no request:
// watch.go fills it. Gate.mu guards it.
type view struct {
	opts       *Options
	partitions []observedLease           // by index
	members    map[string]observedMember // by Lease name
	outages    outageClock

	// countConfirmed says that the first Lease exists, and records this replica's
	// partition count.
	countConfirmed bool
}

// An observedLease expires a lease duration after this replica saw it change. The
// times inside the Lease are not used, so the replicas' clocks need not agree.
type observedLease struct {
	spec    coordinationv1.LeaseSpec
	version string
	expires time.Time
}

func (o observedLease) holder() string { return holderOf(o.spec) }

func (o observedLease) expired() bool { return !time.Now().Before(o.expires) }

func (o observedLease) sameAs(l *coordinationv1.Lease) bool {
	return equality.Semantic.DeepEqual(o.spec, l.Spec)
}

func (o *observedLease) update(l *coordinationv1.Lease, ownDuration time.Duration) {
	if !o.sameAs(l) {
		// The stated duration may have been edited by hand. The longer one is safe.
		stated := time.Duration(ptr.Deref(l.Spec.LeaseDurationSeconds, 0)) * time.Second
		o.spec, o.expires = l.Spec, time.Now().Add(max(stated, ownDuration))
	}
	o.version = l.ResourceVersion
}

// An observedMember is a replica's membership Lease.
type observedMember struct {
	observedLease
	outagesBefore time.Duration // the outageClock's total when the Lease last changed
}

// An outageClock adds up the time in which this replica could write no Lease.
//
// While the API server is away nobody can renew. If that time counted against the
// members, the first replica to get through again would take them all for dead,
// claim every partition, and then have to hand most of them back. So a member's
// expiry is put off by the length of each outage, and by no more than that: a dead
// member still expires when short outages keep coming.
type outageClock struct {
	normalGap time.Duration // writes that are further apart than this have an outage between them
	lastWrite time.Time     // zero before the first
	past      time.Duration // the outages before lastWrite
}

func (c *outageClock) total() time.Duration {
	if c.lastWrite.IsZero() {
		return 0
	}
	return c.past + max(time.Since(c.lastWrite)-c.normalGap, 0)
}

func (c *outageClock) noteWrite() { c.past, c.lastWrite = c.total(), time.Now() }

func newView(opts *Options) view {
	return view{
		opts:       opts,
		partitions: make([]observedLease, opts.Partitions),
		members:    map[string]observedMember{},
		outages:    outageClock{normalGap: 2 * opts.RetryPeriod},
	}
}

func (v *view) updatePartition(index int, l *coordinationv1.Lease) {
	v.partitions[index].update(l, v.opts.LeaseDuration)
}

func (v *view) updateMember(l *coordinationv1.Lease) {
	m := v.members[l.Name]
	if !m.sameAs(l) {
		m.outagesBefore = v.outages.total()
	}
	m.update(l, v.opts.LeaseDuration)
	v.members[l.Name] = m
}

// remove records that a Lease was deleted. A partition keeps its last record,
// because its holder may still be working, and gets the usual time to put the
// Lease back.
func (v *view) remove(name string) {
	delete(v.members, name)
	if name == v.opts.Name {
		v.countConfirmed = false
	}
}

// removeUnlisted records the deletions that happened between two watches.
func (v *view) removeUnlisted(listed []coordinationv1.Lease) {
	for _, name := range append(slices.Collect(maps.Keys(v.members)), v.opts.Name) {
		if !slices.ContainsFunc(listed, func(l coordinationv1.Lease) bool { return l.Name == name }) {
			v.remove(name)
		}
	}
}

func (v *view) holders() []string {
	holders := make([]string, len(v.partitions))
	for i, l := range v.partitions {
		holders[i] = l.holder()
	}
	return holders
}

func (v *view) isDead(m observedMember) bool {
	return !time.Now().Before(m.expires.Add(v.outages.total() - m.outagesBefore))
}

// liveMembers returns the identities of the replicas in the order in which they
// joined. This replica is always among them, whatever the watch has shown of it.
func (v *view) liveMembers(self string, selfJoined time.Time) []string {
	joined := map[string]time.Time{}
	for _, m := range v.members {
		if m.holder() != "" && !v.isDead(m) {
			joined[m.holder()] = ptr.Deref(m.spec.AcquireTime, metav1.MicroTime{}).Time
		}
	}
	joined[self] = selfJoined
	return slices.SortedFunc(maps.Keys(joined), func(a, b string) int {
		return cmp.Or(joined[a].Compare(joined[b]), cmp.Compare(a, b))
	})
}

// deadMembers returns the resourceVersion of each dead member's Lease, by name.
func (v *view) deadMembers() map[string]string {
	dead := map[string]string{}
	for name, m := range v.members {
		if v.isDead(m) {
			dead[name] = m.version
		}
	}
	return dead
}
