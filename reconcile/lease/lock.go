package lease

import (
	"context"
	"encoding/json"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

// lock is the elector's access to a term's Lease. It stores what client-go's
// LeaseLock stores, and tells the term what each request showed, since the
// elector's callbacks come too late for a fence.
type lock struct{ *term }

func (l lock) Identity() string   { return l.g.identity }
func (l lock) Describe() string   { return l.g.opts.Namespace + "/" + l.p.name }
func (l lock) RecordEvent(string) {}

func (l lock) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	g, p := l.g, l.p
	ctx, cancel := context.WithTimeout(ctx, g.opts.requestTimeout())
	defer cancel()
	lease, err := g.leases.Get(ctx, p.name, metav1.GetOptions{})

	g.mu.Lock()
	defer g.mu.Unlock()
	if err != nil {
		if !apierrors.IsNotFound(err) { // the elector creates it
			l.failed(g.explain("get", err))
		}
		return nil, nil, err
	}
	if p.index == 0 {
		g.observeCount(lease)
	}
	record := resourcelock.LeaseSpecToLeaderElectionRecord(&lease.Spec)
	switch {
	case record.HolderIdentity == g.identity:
	case l.held():
		g.lose(p, errTaken)
	case p.last.shows(lease) && p.last.expired():
		// The watch has waited out this very record. A new elector would wait again.
		record.HolderIdentity = ""
	case record.HolderIdentity != "":
		p.last = g.sight(p.last, lease) // the watch is late, or its selector hides this Lease
		g.lose(p, errTaken)
	}
	if err := l.ctx.Err(); err != nil {
		return nil, nil, err
	}
	l.lease = lease
	raw, err := json.Marshal(record)
	return record, raw, err
}

func (l lock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	blank := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: l.p.name}}
	return l.write(ctx, "create", blank, record)
}

func (l lock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.write(ctx, "update", l.lease.DeepCopy(), record)
}

func (l lock) write(ctx context.Context, verb string, lease *coordinationv1.Lease, record resourcelock.LeaderElectionRecord) (err error) {
	g := l.g
	ctx, cancel := context.WithTimeout(ctx, g.opts.requestTimeout())
	defer cancel()
	g.opts.stamp(lease).Spec = resourcelock.LeaderElectionRecordToLeaseSpec(&record)
	sent := time.Now()
	var raced bool
	if verb == "create" {
		lease, err = g.leases.Create(ctx, lease, metav1.CreateOptions{})
		raced = apierrors.IsAlreadyExists(err)
	} else {
		lease, err = g.leases.Update(ctx, lease, metav1.UpdateOptions{})
		raced = apierrors.IsConflict(err) || apierrors.IsNotFound(err)
	}

	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case err == nil:
		l.lease = lease
		l.renewed(sent)
		g.setFault(&l.p.fault, nil)
	case raced:
		l.failed(nil)
	default:
		l.failed(g.explain(verb, err))
	}
	return err
}

// failed records a failed request; losing a race is no fault. A holder tries on
// until the fence, but a claim ends here, and the balancer decides on the next.
func (l lock) failed(fault error) {
	if fault != nil && l.ctx.Err() == nil {
		l.g.setFault(&l.p.fault, fault)
	}
	if !l.held() {
		l.g.lose(l.p, fault)
	}
}
