package reconcile

import (
	"maps"
	"slices"
	"sync"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/bounded"
	"github.com/setpoint/setpoint/internal/trace"
)

// maxObjectless bounds the keys that have no object and track something.
const maxObjectless = 1000

// tracking holds each key's subscriptions, the tracked reads of its runs (see
// informer.Informer.Track). A key that has read nothing has no entry.
//
// The informers hold the same subscriptions by topic, to find the keys for an event. This
// holds them by key, to cancel them.
type tracking struct {
	mu      sync.Mutex
	byKey   bounded.Map[Key, []trace.Subscription]
	reads   map[informer.Cache]int // how many of those subscriptions each informer has
	stopped bool

	// A function that reads before it looks at its own object still subscribes once that is
	// deleted, and so does a run of any key that someone posts. Nothing would ever end those
	// subscriptions. The function may be waiting for a child to go, so they are not cancelled
	// at once: only the keys that ran last keep theirs.
	objectless bounded.Recent[Key, struct{}]
}

// keepSubscriptions takes over the subscriptions of a run that has ended.
func (c *Controller) keepSubscriptions(r *run) {
	trackedBefore, wasObjectless := c.tracking.status(r.Key)
	c.tracking.update(r.Key, r.subscriptions, r.succeeded())
	if r.lostObject || wasObjectless || r.offered && !trackedBefore {
		c.tracking.setObjectless(r.Key, !c.sources.hold(r.Key, c.log))
	}
}

func (t *tracking) status(key Key) (tracks, objectless bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.byKey.Get(key)) > 0, t.objectless.Has(key)
}

// setObjectless records whether a key lacks an object. One that does may push out the oldest.
func (t *tracking) setObjectless(key Key, objectless bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.objectless.Take(key)
	if !objectless || len(t.byKey.Get(key)) == 0 {
		return
	}
	if t.objectless.Len() == maxObjectless {
		oldest, _ := t.objectless.Oldest()
		t.count(t.byKey.Get(oldest), -1)
		cancelAll(t.byKey.Get(oldest))
		t.byKey.Delete(oldest)
	}
	t.objectless.Set(key, struct{}{})
}

// update takes over a run's subscriptions. After a success they replace the key's
// earlier ones. A run that failed may have stopped before some of its reads, so then
// the earlier ones stay, except those that the run has made again.
//
// The earlier ones were active all through the run, so no change falls into a gap.
func (t *tracking) update(key Key, made []trace.Subscription, replace bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	earlier := t.byKey.Get(key)
	if len(earlier) == 0 && len(made) == 0 {
		return
	}
	if t.stopped {
		cancelAll(made)
		return
	}
	t.count(earlier, -1)
	if replace {
		cancelAll(earlier)
	} else {
		made = append(made, cancelRepeated(earlier, made)...)
	}
	t.count(made, 1)
	if len(made) == 0 {
		t.byKey.Delete(key)
	} else {
		t.byKey.Set(key, made)
	}
}

// count adds step to the count of each subscription's informer.
func (t *tracking) count(subscriptions []trace.Subscription, step int) {
	for _, s := range subscriptions {
		read, ok := s.(trace.TrackedRead)
		if !ok {
			continue
		}
		cache := read.Cache().(informer.Cache)
		if t.reads[cache] += step; t.reads[cache] == 0 {
			delete(t.reads, cache)
		}
	}
}

// cachesBeyond returns the informers that keys track, without the known ones.
func (t *tracking) cachesBeyond(known []informer.Cache) []informer.Cache {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Keys(t.reads)), func(c informer.Cache) bool { return slices.Contains(known, c) })
}

// cancelRepeated cancels the earlier subscriptions that made repeats, and returns the rest.
//
// Without this, a key that keeps failing would gain a copy of its subscriptions with each
// run.
func cancelRepeated(earlier, made []trace.Subscription) (kept []trace.Subscription) {
	byText := map[string][]trace.Subscription{}
	for _, s := range made {
		byText[s.String()] = append(byText[s.String()], s)
	}
	for _, s := range earlier {
		if slices.ContainsFunc(byText[s.String()], s.Replaceable) {
			s.Cancel()
		} else {
			kept = append(kept, s)
		}
	}
	return kept
}

func cancelAll(subscriptions []trace.Subscription) {
	for _, s := range subscriptions {
		s.Cancel()
	}
}

// keys returns the keys that track something, for a revisit.
func (t *tracking) keys() (keys []Key) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for key := range t.byKey.All() {
		keys = append(keys, key)
	}
	return keys
}

// stop cancels everything, so that an informer which outlives the controller does
// not keep it in memory.
func (t *tracking) stop() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, subscriptions := range t.byKey.All() {
		cancelAll(subscriptions)
	}
	t.byKey, t.reads, t.stopped = bounded.Map[Key, []trace.Subscription]{}, nil, true
}
