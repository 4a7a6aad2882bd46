package reconciletest

import (
	"fmt"
	"time"

	"github.com/setpoint/setpoint/internal/trace"
)

// budget ends a loop in which nothing ever waits. The clock stands still during
// one, so no timeout could. It is renewed whenever the clock moves or the test
// makes a call, and grows with the objects that there were at that moment.
type budget struct {
	at      time.Time
	objects int
	calls   int
	runs    map[trace.RunID]int
}

const (
	maxRunsOfKey = 2_000  // and 2 for each object
	maxCalls     = 50_000 // and 20 for each object; a run counts as a call
)

func (h *Harness) renewBudget() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.budget = budget{}
}

func (h *Harness) currentBudget() *budget {
	if now := time.Now(); !now.Equal(h.budget.at) {
		h.budget = budget{at: now, objects: h.server.Len(), runs: map[trace.RunID]int{}}
	}
	return &h.budget
}

// call returns a complaint if this call is one too many.
func (b *budget) call(what func() string) string {
	if b.calls++; b.calls <= maxCalls+20*b.objects {
		return ""
	}
	return fmt.Sprintf("%d calls and runs followed each other without a pause, the last being %s", b.calls-1, what())
}

// run returns a complaint if this run is one too many.
func (b *budget) run(id trace.RunID) string {
	if b.runs[id]++; b.runs[id] <= maxRunsOfKey+2*b.objects {
		return b.call(func() string { return name(id) })
	}
	return fmt.Sprintf("%s ran %d times without a pause", name(id), b.runs[id]-1)
}

func name(id trace.RunID) string {
	return fmt.Sprintf("key %s of controller %q", id.Key, id.Controller)
}
