package reconciletest

import (
	"fmt"
	"time"

	"github.com/setpoint/setpoint/internal/trace"
)

// A budget limits the calls and runs that may follow each other while the clock stands
// still. The virtual clock moves only when every goroutine waits, so no timeout could
// end a loop in which nothing waits. The budget is renewed whenever the clock moves or
// the test makes a call, and grows with the number of objects at that moment.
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

// spendCall counts a call. If it is one too many, the result says so; otherwise it is "".
func (b *budget) spendCall(what func() string) string {
	if b.calls++; b.calls <= maxCalls+20*b.objects {
		return ""
	}
	return fmt.Sprintf("%d calls and runs followed each other without a pause, the last being %s", b.calls-1, what())
}

// spendRun is spendCall for a run, which also counts toward its key's own limit.
func (b *budget) spendRun(id trace.RunID) string {
	if b.runs[id]++; b.runs[id] <= maxRunsOfKey+2*b.objects {
		return b.spendCall(func() string { return describeRun(id) })
	}
	return fmt.Sprintf("%s ran %d times without a pause", describeRun(id), b.runs[id]-1)
}

func describeRun(id trace.RunID) string {
	return fmt.Sprintf("key %s of controller %q", id.Key, id.Controller)
}
