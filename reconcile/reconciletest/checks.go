package reconciletest

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/diff"

	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/reconciletest/internal/server"
)

const (
	// retryPatience is how long Audit waits for the controllers to settle, where the
	// scenario has not promised that they can.
	retryPatience = 10 * time.Minute
	// timerPatience is how long a patient trial gives a RequeueAfter or a Poll.
	timerPatience = time.Hour
	// idleTime passes before the restart, and downtime during it. They are not round,
	// so that no timer of the controllers is likely to fall due just then.
	idleTime = 67 * time.Second
	downtime = 2 * time.Second
)

// settleWithin is Settle, but gives up quietly after d.
func (tr *trial) settleWithin(d time.Duration) (settled bool) {
	return tr.h.waitFor(d, tr.h.unsettled)
}

// inspect makes Audit's own checks, and sets tr.finding. Nothing of the scenario
// may follow, because it moves the clock and deletes objects.
func (tr *trial) inspect() {
	h := tr.h
	if h.process == nil { // the scenario's check has stopped it
		h.Restart()
	}
	tr.stepsMade = max(tr.stepsMade, len(tr.steps))
	h.mu.Lock()
	tr.inspecting, tr.plan.target.occurrence = true, -1 // refusals that have begun go on
	h.mu.Unlock()
	tr.settleWithin(retryPatience)
	if tr.omission != nil {
		h.Advance(max(0, time.Until(tr.omission.until)))
		return
	}
	if tr.patient {
		h.Advance(timerPatience)
	}
	h.Advance(idleTime + min(tr.longestPendingTimer(), timerPatience))
	settled := tr.settleWithin(retryPatience)

	var expected string
	if tr.expect != nil { // before a restart could make up for it, though what that finds says more
		expected = tr.expect(settled)
	}
	checks := []func() string{tr.checkPruning, tr.checkRestart, func() string { return expected }, tr.lookAgain, tr.checkLeftovers, tr.checkLeftFields}
	if !settled { // the controllers do not claim that their work is done
		checks = []func() string{tr.checkPruning, tr.checkFailures, func() string { return expected }}
	}
	for _, check := range checks {
		if tr.finding = check(); tr.finding != "" {
			return
		}
	}
}

func (tr *trial) checkPruning() string {
	tr.h.mu.Lock()
	defer tr.h.mu.Unlock()
	if len(tr.pruned) == 0 {
		return ""
	}
	return "a write was pruned by the CRD's schema:\n" + joinFirstLines(slices.Compact(slices.Sorted(slices.Values(tr.pruned)))) +
		"\nLikely cause: the manifest is older than the Go type, or a json tag is misspelt. Generate the manifest again."
}

// restart replaces the process, and returns what the new one changes. The writes are made in between.
func (tr *trial) restart(writes ...server.Request) []effect {
	h := tr.h
	h.Stop()
	h.Advance(downtime)
	for _, req := range writes {
		tr.change(req, "Audit")
	}
	h.mu.Lock()
	earlier := len(tr.effects)
	tr.restarted, h.faults.next = true, nil
	h.mu.Unlock()
	h.Restart()
	tr.settleWithin(retryPatience)
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(tr.effects[earlier:]), func(e effect) bool { return e.unproven || !tr.matters(e) })
}

// matters reports whether an effect has changed something that is not exempt.
func (tr *trial) matters(e effect) bool {
	return !tr.exempt.object(e.ref) && (e.write.Verb == "deletecollection" || !reflect.DeepEqual(tr.content(e.ref, e.before), tr.content(e.ref, e.after)))
}

func (tr *trial) checkRestart() string {
	runsOfOld := tr.h.Runs()
	tr.h.mu.Lock()
	latestOfOld := tr.latest
	tr.h.mu.Unlock()
	effects := tr.restart()
	if len(effects) == 0 {
		return tr.checkTimers(latestOfOld)
	}
	first := effects[0]
	lines := []string{fmt.Sprintf("a restart changed something. The old process had settled, and the new one made the write %q:", first.write), tr.describe(first)}
	if len(tr.changes) > 0 {
		lines = append(lines, "The last change from outside was "+tr.changes[len(tr.changes)-1].id.call+".")
	}
	lines = append(lines, "Likely cause: "+tr.causeOf(first, runsOfOld)+".", exemptHint(first.ref))
	if changes := changesIn(tr.content(first.ref, first.before), tr.content(first.ref, first.after), fieldChange{}); len(changes) == 1 && !first.outside {
		lines = append(lines, exemptFieldHint(first.ref, changes[0]))
	}
	return strings.Join(lines, "\n")
}

// causeOf guesses why the old process, whose runs are given, had not made a write.
func (tr *trial) causeOf(e effect, runs []reconcile.Result) string {
	if slices.ContainsFunc(tr.restart(), func(again effect) bool { return again.write == e.write }) {
		return "the function is not idempotent, for a second restart made this write again. Look for the time, a random value, a map's order or a counter in what it writes"
	}
	lastRun := -1
	for i, r := range runs {
		if r.Controller == e.run.Controller && r.Key == e.run.Key {
			lastRun = i
		}
	}
	var unnoticed []string
	for _, c := range tr.changes {
		if c.runsBefore > lastRun {
			unnoticed = append(unnoticed, c.id.call)
		}
	}
	callFailed := faultStories[fault(tr.variation.name)] != ""
	if len(unnoticed) > 0 && e.run.Controller != "" && !callFailed {
		return fmt.Sprintf("a wake-up was missed, for %s did not run after %s. Read the object with Track, or add a source for it, and look at the predicates",
			describeRun(e.run), strings.Join(unnoticed, ", or after "))
	}
	return cmp.Or(likelyCauses[tr.variation.name], "the function skipped work because of something that it remembers, or ignored an error")
}

// content is an object without the fields that record who wrote it and when, and without those that are exempt.
func (tr *trial) content(ref server.Ref, obj *server.Object) map[string]any {
	if obj == nil {
		return nil
	}
	fields := obj.DeepCopy().Object
	removeFields(fields, append(tr.exempt.fieldsOf(ref), "metadata.resourceVersion", "metadata.generation", "metadata.managedFields"))
	return fields
}

func (tr *trial) describe(e effect) string {
	switch {
	case e.after == nil:
		return "it deleted " + e.ref.String()
	case e.before == nil:
		return "it created " + e.ref.String()
	}
	return strings.TrimSpace(diff.Diff(tr.content(e.ref, e.before), tr.content(e.ref, e.after)))
}
