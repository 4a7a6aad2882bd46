package children

import (
	"context"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/hosted"
	"github.com/setpoint/setpoint/internal/trace"
)

// runState is what all Sets share during one run. It is nil outside a run, and its methods allow for that.
type runState struct {
	mu        sync.Mutex
	calls     []*call
	seen      []*seen
	failure   error               // the first of any Set, which the run's function may have dropped
	confirmed map[types.UID]error // the answers about owners
}

func runOf(ctx context.Context) *runState { return trace.Local[runState](ctx) }

// join records a call, and gives it what the run has seen.
func (r *runState) join(c *call) {
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.calls, c.seen = append(r.calls, c), r.seenBy(c)
}

func (r *runState) seenBy(c *call) *seen {
	if n := slices.IndexFunc(r.seen, func(s *seen) bool { return s.memory == c.memory }); n >= 0 {
		return r.seen[n]
	}
	return nil
}

func (r *runState) noteFailure(err error) {
	if r == nil || err == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.failure == nil {
		r.failure = err
	}
}

func (r *runState) firstFailure() error {
	if r == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.failure
}

// spare keeps the run from pruning a child that it does not want either.
func (r *runState) spare(c *child) {
	if r != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		c.byKey[c.key] = c
	}
}

// noteShown records the answer of Of. Only the first counts, since the run may have rendered from that.
func (r *runState) noteShown(c *call, children []object) {
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.seenBy(c) == nil {
		s := &seen{memory: c.memory, versions: make(map[informer.Key]string, len(children))}
		for _, obj := range children {
			s.versions[cache.MetaObjectToName(obj)] = obj.GetResourceVersion()
		}
		r.seen = append(r.seen, s)
	}
}

// wantedBy returns the last call of the run that has wanted an object for c's owner, or nil.
func (r *runState) wantedBy(c *call, key informer.Key) *call {
	if r == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, other := range slices.Backward(r.calls) {
		if other.byKey[key] != nil && other.owner.GetUID() == c.owner.GetUID() && other.markKey == c.markKey &&
			other.set.opts.Kind.GroupKind() == c.set.opts.Kind.GroupKind() {
			return other
		}
	}
	return nil
}

// hasListed reports whether the run has said all that a Set wants for an owner.
func (r *runState) hasListed(set *engine, owner metav1.Object) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.ContainsFunc(r.calls, func(c *call) bool { return c.set == set && c.listed && c.owner.GetUID() == owner.GetUID() })
}

// confirmOnce is confirmOwner, with one request for each owner in a run.
func (r *runState) confirmOnce(ctx context.Context, c *call) (err error) {
	if r == nil {
		_, err = c.confirmOwner(ctx)
		return err
	}
	// Only the calls at the function's return use this map, and those are made in turn.
	err, asked := r.confirmed[c.owner.GetUID()]
	if !asked {
		if _, err = c.confirmOwner(ctx); r.confirmed == nil {
			r.confirmed = map[types.UID]error{}
		}
		r.confirmed[c.owner.GetUID()] = err
	}
	return err
}

// seen is the versions of one owner's children in one Set, as Of showed them and the run's own writes have left them.
type seen struct {
	memory *ownerMemory // stands for the Set and the owner

	mu       sync.Mutex
	versions map[informer.Key]string
}

// is reports whether the run saw exactly have, or saw nothing if that is nil. A nil seen sets no condition.
func (s *seen) is(key informer.Key, have object) bool {
	if s == nil {
		return true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	version, shown := s.versions[key]
	return have == nil && !shown || have != nil && shown && version == have.GetResourceVersion()
}

func (s *seen) wrote(obj metav1.Object) {
	if s != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.versions[cache.MetaObjectToName(obj)] = obj.GetResourceVersion()
	}
}

// The verbs of the actions that are reported.
const (
	verbCreate  = "create"
	verbChange  = "change"
	verbRepair  = "repair"
	verbPrune   = "prune"
	verbRelease = "release"
	verbBlocked = "blocked" // a wanted child could not be made right
	verbHeld    = "held"    // an unwanted child waits for a run that succeeds
)

// did reports an action to the run, and logs it if it was a write.
func (c *call) did(ctx context.Context, verb string, key informer.Key, detail string) {
	if run := trace.From[trace.Run](ctx); run != nil {
		run.Did(trace.Action{Verb: verb, Kind: c.set.opts.Kind.Kind, Key: key, Detail: detail})
	}
	if verb != verbBlocked && verb != verbHeld { // the run's error says those
		klog.FromContext(ctx).Info("Wrote a child", "action", verb, "kind", c.set.opts.Kind.Kind, "child", key, "detail", detail)
	}
}

// repaired reports that a write has undone someone else's change.
func (c *call) repaired(ctx context.Context, obj metav1.Object, detail string) {
	key := cache.MetaObjectToName(obj)
	what := c.set.opts.Kind.Kind + " " + key.String() + ": " + detail
	c.did(ctx, verbRepair, key, detail)
	if run := trace.From[trace.Run](ctx); run != nil {
		run.Undid(key, what)
	}
	if owner, ok := c.owner.(runtime.Object); ok && trace.From[hosted.Program](ctx) != nil {
		trace.From[hosted.Program](ctx).Event(owner, "Warning", "ChildRepaired", "Repaired "+what)
	}
}
