package reconciletest

import (
	"maps"
	"slices"
	"time"

	"github.com/setpoint/setpoint/internal/trace"
)

// Under Audit, runs take turns: one begins only when every goroutine is blocked, and they begin in
// the order of their keys. So a run sees all events so far, whichever watch was quicker, and
// a story leads to the same calls each time. Stale caches are left to the variations that cause them.

// awaitTurn is called on the run's goroutine, without h.mu.
func (tr *trial) awaitTurn(id trace.RunID) {
	h, turn := tr.h, make(chan struct{})
	h.mu.Lock()
	tr.waiting[id] = turn
	h.mu.Unlock()
	h.notifyTest()
	select {
	case <-turn:
	case <-time.After(time.Nanosecond): // the test waits for something other than the harness, so it gives no turns
		h.mu.Lock()
		delete(tr.waiting, id)
		p := tr.pause
		h.mu.Unlock()
		if p.holding() {
			<-p.over
		}
	}
}

// giveTurn lets one waiting run begin, and reports whether there was one. All goroutines must be blocked.
//
// None begins beside a paused run. That one may hold a mutex of the user's, and a second
// run that waited for it would keep synctest.Wait from returning.
func (tr *trial) giveTurn() bool {
	if tr == nil || tr.holdsARun() {
		return false
	}
	tr.h.mu.Lock()
	defer tr.h.mu.Unlock()
	if len(tr.waiting) == 0 {
		return false
	}
	id := slices.MinFunc(slices.Collect(maps.Keys(tr.waiting)), compareRuns)
	close(tr.waiting[id])
	delete(tr.waiting, id)
	return true
}
