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

// maxLostReplies is how many writes in a row may be stored without an answer before
// this replica lets the Lease expire.
const maxLostReplies = 3

// A lock is the elector's access to a term's Lease. It stores what client-go's
// LeaseLock stores. It also tells the term what each request showed, because the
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
		if !apierrors.IsNotFound(err) { // the elector creates a missing Lease
			l.failed(g.requestError("get", err))
		}
		return nil, nil, err
	}
	if p.index == 0 {
		g.observeCount(lease)
	}
	record := resourcelock.LeaseSpecToLeaderElectionRecord(&lease.Spec)
	switch observed := g.view.partitions[p.index]; {
	case record.HolderIdentity == g.identity:
		l.checkForLostReply(record.RenewTime.Time)
	case l.held():
		p.lose(errTaken)
	case observed.sameAs(lease) && observed.expired():
		// An elector waits a full lease duration from when it first sees a record. The
		// view has already waited that long for this one, so the elector is shown no holder.
		record.HolderIdentity = ""
	case record.HolderIdentity != "":
		g.view.updatePartition(p.index, lease) // the watch is late, or its selector hides this Lease
		p.lose(errTaken)
	}
	if err := l.ctx.Err(); err != nil {
		return nil, nil, err
	}
	l.lease = lease
	raw, err := json.Marshal(record)
	return record, raw, err
}

// checkForLostReply notices a write that failed, as far as this replica heard, but
// that the server stored. Such writes keep the Lease from expiring and yet open no
// partition. So after a few of them the claims pause until others can take over.
func (l lock) checkForLostReply(stored time.Time) {
	f := &l.p.failures
	if f.unansweredWrite.IsZero() || f.unansweredWrite.UnixMicro() != stored.UnixMicro() {
		return
	}
	f.unansweredWrite = time.Time{}
	f.lostReplies++
	if f.lostReplies >= maxLostReplies && !l.held() {
		f.lostReplies = 0
		l.p.nextClaim = time.Now().Add(l.g.opts.LeaseDuration + l.g.opts.RetryPeriod)
		l.p.lose(errFenced)
	}
}

func (l lock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.write(ctx, "create", l.g.opts.blankLease(l.p.name), record)
}

func (l lock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.write(ctx, "update", l.lease.DeepCopy(), record)
}

func (l lock) write(ctx context.Context, verb string, lease *coordinationv1.Lease, record resourcelock.LeaderElectionRecord) (err error) {
	g, p := l.g, l.p
	ctx, cancel := context.WithTimeout(ctx, g.opts.requestTimeout())
	defer cancel()
	g.opts.stamp(lease).Spec = resourcelock.LeaderElectionRecordToLeaseSpec(&record)
	sent := time.Now()
	var lostRace bool
	if verb == "create" {
		lease, err = g.leases.Create(ctx, lease, metav1.CreateOptions{})
		lostRace = apierrors.IsAlreadyExists(err)
	} else {
		lease, err = g.leases.Update(ctx, lease, metav1.UpdateOptions{})
		lostRace = apierrors.IsConflict(err) || apierrors.IsNotFound(err)
	}

	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case err == nil:
		l.lease = lease
		l.renewed(sent)
		g.view.outages.noteWrite()
		g.setFault(&p.failures.last, nil)
		p.failures = failures{}
	case lostRace:
		l.failed(nil)
	default:
		p.failures.unansweredWrite = record.RenewTime.Time
		l.failed(g.requestError(verb, err))
	}
	return err
}

// failed records a failed request, whose fault is nil if it only lost a race. A
// holder goes on trying until its fence closes. A claim ends here, and the balancer
// decides on the next one.
func (l lock) failed(fault error) {
	if fault != nil && l.ctx.Err() == nil {
		l.p.noteFailure(fault)
	}
	if !l.held() {
		l.p.lose(fault)
	}
}
