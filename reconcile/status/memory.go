package status

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/bounded"
	"github.com/setpoint/setpoint/internal/trace"
)

// memory is what the Keeps of one informer know between runs. It holds nothing for an object
// that is ready and saved.
type memory struct {
	mu      sync.Mutex
	records bounded.Map[informer.Key, []*record] // one for each author, in their order

	firstAuthor    atomic.Pointer[author]
	severalAuthors atomic.Bool
	warned         atomic.Bool
}

// An author is who reports on an object: a controller, and which of the Keeps that it calls
// for that object in one run. The Keeps around an apply and a cleanup are thus one author.
type author struct {
	controller string
	nth        int
}

// A record is what an author's last run left. The memory's lock guards backlog.
//
// It is a subscription of that run, so the controller cancels it when it is of no more use:
// after a later run that succeeds, be it for a deleted object, and at the stop.
type record struct {
	memory   *memory
	key      informer.Key
	uid      types.UID
	author   author
	standing *standing
	backlog  backlog
}

// A backlog is what a run must tell the next, because the cache may not.
type backlog struct {
	edits      []edit // that are not saved, or not known to be
	refusedAt  int64  // the generation at which the server refused them, or 0
	staleCache bool   // the server may have a status that the cache lacks

	// A write that got no answer may still arrive, as long as the object is at this version.
	unanswered      string
	unansweredUntil time.Time
}

func (b *backlog) isEmpty() bool { return len(b.edits) == 0 && !b.staleCache && b.unanswered == "" }

func (rec *record) String() string { return "the status of " + rec.key.String() }

func (rec *record) Replaceable(by trace.Subscription) bool {
	other, ok := by.(*record)
	return ok && other.memory == rec.memory && other.author == rec.author
}

func (rec *record) Cancel() {
	rec.memory.replace(rec.key, func(old *record) bool { return old == rec }, nil)
}

// replace removes a key's records that match, and adds rec unless it is nil.
func (m *memory) replace(key informer.Key, match func(*record) bool, rec *record) {
	m.mu.Lock()
	defer m.mu.Unlock()
	records := slices.DeleteFunc(m.records.Get(key), match)
	if rec != nil {
		records = append(records, rec)
		slices.SortFunc(records, func(a, b *record) int {
			return cmp.Or(cmp.Compare(a.author.controller, b.author.controller), cmp.Compare(a.author.nth, b.author.nth))
		})
	}
	if len(records) > 0 {
		m.records.Set(key, records)
	} else {
		m.records.Delete(key)
	}
}

// keptInRun counts the calls of Keep in one run of a controller.
type keptInRun struct {
	mu    sync.Mutex
	calls map[keptObject]int
}

type keptObject struct {
	memory *memory
	key    informer.Key
	uid    types.UID
}

// timesKept adds to the number of Keeps that the run has called for obj, and returns the sum.
func (k *keeper) timesKept(ctx context.Context, obj object, add int) int {
	kept := trace.Local[keptInRun](ctx)
	if kept == nil {
		return add
	}
	kept.mu.Lock()
	defer kept.mu.Unlock()
	if kept.calls == nil {
		kept.calls = map[keptObject]int{}
	}
	id := keptObject{k.memory, cache.MetaObjectToName(obj), obj.GetUID()}
	kept.calls[id] += add
	return kept.calls[id]
}

func (k *keeper) authorOf(ctx context.Context, obj object) author {
	a := author{nth: k.timesKept(ctx, obj, 1)}
	if outer := trace.From[trace.Run](ctx); outer != nil {
		a.controller = outer.Controller
	}
	if k.memory.firstAuthor.Load() == nil {
		k.memory.firstAuthor.CompareAndSwap(nil, new(a))
	}
	if *k.memory.firstAuthor.Load() != a {
		k.memory.severalAuthors.Store(true)
	}
	return a
}

// last returns a copy of the record of the author's last run, or the zero record.
func (r *run) last() record {
	r.memory.mu.Lock()
	defer r.memory.mu.Unlock()
	for _, rec := range r.memory.records.Get(r.key) {
		if rec.author == r.author && rec.uid == r.uid {
			return *rec
		}
	}
	return record{}
}

// recall sets the status that the function starts from.
//
// After a save that failed or got no answer, that is the server's status, with the edits that
// it still lacks. A function that has put an outside ID there thus finds it, and does not make
// a second resource.
func (r *run) recall(ctx context.Context) error {
	left := r.last().backlog
	if left.isEmpty() {
		r.saved = copyStatus(r.obj)
		r.given = r.saved
		return nil
	}
	if left.unanswered != "" && time.Now().Before(left.unansweredUntil) {
		// If that write arrives after this run, the key must run again, whatever its sources' predicates.
		_, _ = r.objects.Track(ctx).Get(r.key)
		r.backlog.unanswered, r.backlog.unansweredUntil = left.unanswered, left.unansweredUntil
	}
	live, err := r.objects.Fetch(ctx, r.key)
	switch {
	case err == nil && live.GetUID() == r.uid:
		r.latest = live
	case err == nil || apierrors.IsNotFound(err) || apierrors.IsForbidden(err):
		live = r.obj
	default:
		return err
	}
	stored, err := encode(statusOf(live))
	if err != nil {
		return err
	}
	given, _ := encode(stored)
	// A value that the server refused gets no second try with a new spec, which may be its cure.
	if left.refusedAt == 0 || left.refusedAt == r.generation {
		edits, _ := lacking(left.edits, stored)
		for _, e := range edits {
			e.applyTo(given)
		}
	}
	r.saved, r.given, r.backlog.staleCache = stored, given, true
	return setStatus(r.obj, given)
}

// remember replaces the author's record with one for v, and returns it. A run that is ready
// needs none, and gets nil. Other authors see the record from now on, before any write.
func (r *run) remember(ctx context.Context, v *standing) *record {
	if v == nil {
		v = r.last().standing
	}
	if v.gravity() == 0 {
		r.memory.replace(r.key, r.isOwn, nil)
		return nil
	}
	return r.addRecord(ctx, v)
}

func (r *run) isOwn(rec *record) bool { return rec.author == r.author }

// addRecord returns nil outside a controller's run, where nothing would cancel the record.
func (r *run) addRecord(ctx context.Context, v *standing) (rec *record) {
	if outer := trace.From[trace.Run](ctx); outer != nil {
		outer.Subscribe(func(trace.Wake) trace.Subscription {
			rec = &record{memory: r.memory, key: r.key, uid: r.uid, author: r.author, standing: v}
			r.memory.replace(r.key, r.isOwn, rec)
			return rec
		})
	}
	return rec
}

// leaveBacklog puts the run's backlog in its record, which is nil if it has none yet.
func (r *run) leaveBacklog(ctx context.Context, rec *record) {
	if r.backlog.isEmpty() {
		return
	}
	if rec == nil {
		if rec = r.addRecord(ctx, nil); rec == nil {
			return
		}
	}
	r.memory.mu.Lock()
	defer r.memory.mu.Unlock()
	rec.backlog = r.backlog
}

// gravest returns v, or another author's standing if that is graver. Of equal ones it is the
// first author's, so that all of them write the same.
func (r *run) gravest(ctx context.Context, v *standing) *standing {
	if !r.memory.severalAuthors.Load() {
		return v
	}
	r.memory.mu.Lock()
	defer r.memory.mu.Unlock()
	var gravest *record
	for _, rec := range r.memory.records.Get(r.key) {
		if rec.uid == r.uid && rec.standing.gravity() >= max(v.gravity(), 1) && (gravest == nil || rec.standing.gravity() > gravest.standing.gravity()) {
			gravest = rec
		}
	}
	if gravest == nil || r.isOwn(gravest) {
		return v
	}
	if !r.memory.warned.Swap(true) {
		klog.FromContext(ctx).Info("Another status.Keep reports on this object too, so Ready is False while either says so", "otherController", gravest.author.controller)
	}
	return gravest.standing
}
