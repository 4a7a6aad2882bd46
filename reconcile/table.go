package reconcile

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"
)

const (
	historyRuns = 5      // runs kept for each of
	historyKeys = 1000   // the keys that ran last; other keys keep one run while they are needed
	maxFatal    = 10_000 // fatal keys remembered, so that deleted and made-up names cannot pile up
	maxParked   = 10_000 // refused keys, from caches and again from other sources
)

// urgency is how a key enters the queue.
type urgency int

const (
	notDue urgency = iota
	background
	fresh
	timed
)

// table holds every key's state and timer, and decides when a key is due. The
// queue only orders the keys that are. Timers live here because a work queue
// cannot cancel one, and each run's answer must replace the last.
type table struct {
	hotLoopLimit int
	enqueue      func(Key, urgency) // runs users' code, so never under mu
	logger       klog.Logger
	revisited    atomic.Uint64 // changes under mu

	mu      sync.Mutex
	states  map[Key]*state
	backlog map[Key]backlogged // waiting keys that have no state yet
	peak    int                // of len(states)
	recent  recency
	fatal   recency
	parked  [2]recency // by origin: cache churn must not push out a key that nothing could name again
	offered int
	lastID  uint64
	stopped bool
}

func newTable(hotLoopLimit int, enqueue func(Key, urgency)) *table {
	return &table{
		hotLoopLimit: hotLoopLimit,
		enqueue:      enqueue,
		states:       map[Key]*state{},
		recent:       recency{limit: historyKeys},
		fatal:        recency{limit: maxFatal},
		parked:       [2]recency{{limit: maxParked}, {limit: maxParked}},
	}
}

// change edits a key's state under the lock, and then queues the key if it has become due.
func (t *table) change(key Key, edit func(*state) urgency) {
	t.mu.Lock()
	s := t.states[key]
	if s == nil {
		s = t.newState(key)
		t.states[key] = s
		t.peak = max(t.peak, len(t.states))
	}
	how := edit(s)
	t.tidy(s)
	t.mu.Unlock()
	if how != notDue {
		t.enqueue(key, how)
	}
}

// tidy forgets what there is no reason to keep.
func (t *table) tidy(s *state) {
	if !s.busy() {
		t.setOffered(s, false)
	}
	if !s.failing.fatal {
		t.fatal.remove(s.key)
	}
	switch {
	case t.recent.has(s.key):
	case s.needed():
		if len(s.history) > 1 {
			s.history = []record{s.lastRun()}
		}
		if s.failing == (failing{}) {
			s.writes = nil // a thousand runs ago: too slow for a hot loop
		}
	default:
		delete(t.states, s.key)
		if t.peak > 4*historyKeys && len(t.states) < t.peak/4 { // a map never shrinks
			t.states, t.peak = maps.Collect(maps.All(t.states)), len(t.states)
		}
	}
}

func (t *table) setOffered(s *state, offered bool) {
	if offered && !s.offered {
		t.offered++
	} else if s.offered && !offered {
		t.offered--
	}
	s.offered = offered
}

func (t *table) setTimer(s *state, d time.Duration, reason string) {
	s.stopTimer()
	if t.stopped {
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(d, func() {
		t.change(s.key, func(s *state) urgency {
			if s.timer != timer { // replaced while this waited for the lock
				return notDue
			}
			s.timer = nil
			return s.queue(cause{reason: reason}, timed)
		})
	})
	s.timer, s.due, s.timerFor = timer, time.Now().Add(d), reason
}

// begin starts a run.
func (t *table) begin(key Key) (r *run) {
	t.change(key, func(s *state) urgency {
		if !s.queued { // by the queue's owner, or by a trigger that the last run has already served
			s.cause = cause{reason: "added to the queue"}
		}
		t.lastID++
		r = &run{key: key, failing: s.failing, record: record{id: t.lastID, cause: s.cause, began: time.Now()}}
		s.run, s.queued, s.cause = r, false, cause{}
		s.stopTimer()
		t.parked[fromCache].remove(key)
		t.parked[fromOutside].remove(key)
		return notDue
	})
	return r
}

// end applies a run's verdict, and then looks at the events that came meanwhile.
func (t *table) end(r *run, v verdict) {
	t.change(r.key, func(s *state) (how urgency) {
		done := r.record
		done.duration, done.outcome, done.err = v.duration, v.outcome, v.text
		s.history = append(slices.Delete(s.history, 0, max(0, len(s.history)+1-historyRuns)), done)
		s.run, s.failing, s.writes = nil, v.failing, r.writes.AppendTo(s.writes)
		if evicted, ok := t.recent.touch(s.key); ok {
			t.tidy(t.states[evicted])
		}
		if s.failing.fatal {
			if evicted, ok := t.fatal.touch(s.key); ok {
				t.states[evicted].failing = failing{}
				t.tidy(t.states[evicted])
			}
		}

		if v.again != "" && v.delay == 0 {
			how = s.queue(cause{reason: v.again}, timed)
		} else if v.again != "" {
			t.setTimer(s, v.delay, v.again)
		}
		for _, trigger := range s.held {
			how = max(how, t.admit(s, trigger))
		}
		s.held = nil
		return how
	})
}

func (t *table) epoch() uint64 { return t.revisited.Load() }

// park drops a key's state, which is another replica's business now, and keeps
// only its name. It declines if known has been called since the epoch.
func (t *table) park(key Key, epoch uint64) (parked, wasFailing bool) {
	t.change(key, func(s *state) urgency {
		if parked = t.epoch() == epoch; !parked {
			return notDue
		}
		if s.unlisted {
			t.parked[fromOutside].touch(key)
		} else {
			t.parked[fromCache].touch(key)
		}
		s.queued = false
		s.stopTimer()
		wasFailing = s.failing.failures > 0
		s.failing = failing{}
		return notDue
	})
	return parked, wasFailing
}

// known returns the keys that are parked or have something pending, and starts a new epoch.
func (t *table) known() map[Key]origin {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.revisited.Add(1)
	keys := map[Key]origin{}
	for _, from := range []origin{fromCache, fromOutside} {
		for key := range t.parked[from].index {
			keys[key] = from
		}
	}
	for s := range t.all {
		if s.needed() {
			keys[s.key] = fromOutside // which leaves a needed key's origin as it is
		}
	}
	return keys
}

func (t *table) stop() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stopped = true
	for _, s := range t.states {
		s.stopTimer()
	}
}
