package reconciletest

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/setpoint/setpoint/internal/trace"
	"github.com/setpoint/setpoint/reconcile/reconciletest/internal/server"
)

// noteSettled is called when all goroutines are blocked. If nothing is left to do, the changes
// so far have woken every key that they ever will.
func (tr *trial) noteSettled() {
	if n := len(tr.changes); n > 0 && !tr.changes[n-1].settled && !tr.holdsARun() && len(tr.h.unsettled()) == 0 {
		tr.h.mu.Lock()
		defer tr.h.mu.Unlock()
		tr.changes[n-1].settled = true
	}
}

// longestPendingTimer is the longest RequeueAfter that a key is waiting for.
func (tr *trial) longestPendingTimer() (longest time.Duration) {
	tr.h.mu.Lock()
	defer tr.h.mu.Unlock()
	for _, run := range tr.latest {
		longest = max(longest, run.result.RequeueAfter)
	}
	return longest
}

// An omission makes a trial leave out some changes from outside, to see what the controllers do without them.
type omission struct {
	changes []outsideChange
	until   time.Time // how long to watch

	began   time.Time // when the first was left out
	effects int       // how many there were by then
}

// leavesOut is called with h.mu held, for each change from outside.
func (tr *trial) leavesOut(id callID) bool {
	o := tr.omission
	if o == nil || !slices.ContainsFunc(o.changes, func(c outsideChange) bool { return c.id == id }) {
		return false
	}
	if o.began.IsZero() {
		o.began, o.effects = time.Now(), len(tr.effects)
	}
	return true
}

// maxLateRuns is how many of a trial's late runs are examined, at the cost of a trial each.
const maxLateRuns = 3

// missedWakeUp looks in a finished trial for a change that only a timer picked up.
//
// A key that writes when its timer fires, after changes that did not wake it, may just be doing
// what was due. So the trial is repeated without those changes. If the write then stays away, they caused it.
func (a *audit) missedWakeUp(tr *trial) string {
	if faultStories[fault(tr.variation.name)] != "" { // the scenario's changes are examined without a fault
		return ""
	}
	for _, run := range tr.lateRuns[:min(len(tr.lateRuns), maxLateRuns)] {
		changes := slices.DeleteFunc(slices.Clone(run.unnoticed), func(c outsideChange) bool { return tr.exempt.object(c.ref) })
		effects := slices.DeleteFunc(slices.Clone(run.effects), func(e effect) bool { return !tr.matters(e) })
		if len(changes) == 0 || len(effects) == 0 {
			continue
		}
		o := &omission{changes: changes, until: run.began.Add(run.began.Sub(changes[0].at))}
		control := a.newTrial(tr.variation, tr.spec)
		control.omission, control.patient = o, tr.patient
		control.rehearse()
		if last := control.latest[run.id]; o.began.IsZero() || last == nil || !last.began.After(o.began) {
			continue // the scenario did not get as far as the timer
		}
		for _, e := range effects {
			if slices.ContainsFunc(control.effects[o.effects:], func(c effect) bool { return c.write == e.write && control.matters(c) }) {
				continue
			}
			last := changes[len(changes)-1]
			return fmt.Sprintf("only a timer picked up %s. It did not wake %s, which made the write %q %v later.\n"+
				"Likely cause: a wake-up was missed. Read the object with Track, or add a source for it, and look at the predicates.\n%s",
				describeChanges(changes), describeRun(run.id), e.write, run.began.Sub(last.at).Round(time.Second), exemptHint(last.ref))
		}
	}
	return ""
}

func describeChanges(changes []outsideChange) string {
	var all []string
	for _, c := range changes {
		all = append(all, c.id.call)
	}
	return strings.Join(all, ", or ")
}

// checkTimers reports a key that the new process keeps running by RequeueAfter, although
// the old one, whose last runs are given, had stopped.
func (tr *trial) checkTimers(old map[trace.RunID]*runRecord) string {
	timerOf := func(id trace.RunID) time.Duration {
		tr.h.mu.Lock()
		defer tr.h.mu.Unlock()
		if run := tr.latest[id]; run != nil {
			return run.result.RequeueAfter
		}
		return 0
	}
	for _, id := range slices.SortedFunc(maps.Keys(old), compareRuns) {
		if old[id].result.RequeueAfter > 0 || timerOf(id) == 0 {
			continue
		}
		objects := tr.objectsOf(id, server.Ref{})
		if len(objects) == 0 || slices.ContainsFunc(objects, tr.exempt.object) {
			continue
		}
		if tr.h.Advance(min(timerOf(id), timerPatience)); timerOf(id) > 0 { // a new process may look once more, and then rest too
			return fmt.Sprintf("%s had no timer, but after a restart it asks to run every %v. The old process's last run ended in %q.\n"+
				"Likely cause: one path through the function returns without RequeueAfter, or an error that passes is called Fatal.\n%s",
				describeRun(id), timerOf(id), old[id].result.Outcome, exemptHint(objects[0]))
		}
	}
	return ""
}

func compareRuns(a, b trace.RunID) int { return strings.Compare(describeRun(a), describeRun(b)) }
