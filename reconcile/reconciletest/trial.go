package reconciletest

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/setpoint/setpoint/internal/trace"
	"github.com/setpoint/setpoint/reconcile/reconciletest/internal/server"
)

// A trial is one run of a scenario under Audit, with at most one variation.
// A harness outside Audit has a nil trial, on which the methods that the harness
// calls do nothing.
type trial struct {
	audit     *audit
	variation variation
	spec      trialSpec
	rehearsal bool // its T discards failures
	patient   bool // it gives timers an hour, and reports its finding
	h         *Harness
	exempt    exemptions

	// The spec's arrange sets some of these. They are called on the test's goroutine.
	beforeStep func(n int)                            // when the controllers have reacted to all before step n
	aroundStep func(n int, req server.Request) answer // makes step n; the default is trial.send
	beforeRead func(req server.Request)               // the scenario reads from the server
	beforeWait func(settle bool) (waited bool)        // the scenario calls Settle, Advance or Stop
	whenIdle   func()                                 // all goroutines are blocked
	pause      *pause

	// Only the test's goroutine uses these.
	acting   bool // Audit itself is using the harness, so the calls are not the scenario's
	waited   bool // the scenario has called Settle or Advance since its last step
	shown    map[objectVersion]*server.Object
	changes  []outsideChange
	happened bool   // the variation came about
	failed   bool   // the scenario or the harness failed the test
	finding  string // what one of the three checks found

	// Guarded by h.mu.
	steps   []userStep
	writes  *writeFaults
	reads   readFaults
	runOn   map[string]trace.RunID // by goroutine
	stored  []seenCall             // the controllers' writes that changed something
	created []*creation
	effects []effect
	pruned  []string

	inspecting bool // the scenario is over, so nothing more is varied
}

func (a *audit) newTrial(v variation, p trialSpec) *trial {
	tr := &trial{
		audit: a, variation: v, spec: p, writes: &writeFaults{},
		shown: map[objectVersion]*server.Object{}, runOn: map[string]trace.RunID{},
	}
	if a.clean != nil { // a trial that stops early may not get as far as the call of Exempt
		tr.exempt = a.clean.exempt
	}
	return tr
}

// errEnded unwinds the scenario of a trial that has no need of the rest.
var errEnded = errors.New("reconciletest: Audit ends the scenario here; do not recover from this panic")

func (tr *trial) end() { panic(errEnded) }

func (tr *trial) play(t *testing.T) {
	t.Helper()
	endedEarly := false
	defer func() { // Test does not return if it fails
		if t.Failed() && tr.h != nil {
			// The scenario's cleanups may assert an end that it was not allowed to reach.
			tr.failed = tr.failed || !endedEarly
			t.Log(tr.explanation(t.Name()))
		}
	}()
	Test(t, func(t *testing.T, h *Harness) {
		tr.h, h.trial, h.faults.writes = h, tr, tr.writes
		if tr.spec.arrange != nil {
			tr.spec.arrange(tr)
		}
		defer func() {
			r := recover()
			endedEarly = r == errEnded //nolint:errorlint // it is never wrapped
			tr.conclude(t)
			if r != nil && !endedEarly {
				if !tr.rehearsal {
					panic(r)
				}
				tr.failed = true
			}
		}()
		check := tr.audit.scenario(t, h)
		if check == nil {
			h.fatalf(noCheck)
		}
		h.Settle()
		tr.reach(userStep{})
		h.Settle()
		check()
		if !t.Failed() {
			tr.act(tr.inspect)
		}
	})
}

// conclude is called however the scenario has ended.
func (tr *trial) conclude(t *testing.T) {
	tr.acting = true // what the cleanups do is no step
	tr.pause.release()
	tr.happened, tr.failed = tr.hasHappened(), t.Failed()
	if tr.finding != "" && tr.patient {
		t.Error("reconciletest: " + tr.finding)
	}
	if tr.audit.clean != nil { // a variation may take away the call that a FailNext waits for
		tr.h.mu.Lock()
		defer tr.h.mu.Unlock()
		tr.h.faults.next = nil
	}
}

func (tr *trial) hasHappened() bool {
	tr.h.mu.Lock()
	defer tr.h.mu.Unlock()
	return tr.happened || tr.reads.struck || tr.writes.struck && tr.pause == nil
}

// markHappened is called when a variation is about to come about. If the test has
// failed already, the variation is not to blame.
func (tr *trial) markHappened() {
	if tr.h.t.Failed() {
		tr.end()
	}
	tr.happened = true
}

// act runs f with the harness's calls counting as Audit's own.
func (tr *trial) act(f func()) {
	was := tr.acting
	tr.acting = true
	defer func() { tr.acting = was }()
	f()
}

// isScenario reports whether the caller is the scenario of an Audit.
func (tr *trial) isScenario() bool { return tr != nil && here() == tr.h.testLocation && !tr.acting }

// onWait is called when the scenario is about to wait for the controllers or to
// stop them. It reports whether a variation has waited in the place of Settle.
func (tr *trial) onWait(settle bool) (waited bool) {
	if !tr.isScenario() {
		return false
	}
	tr.waited = true
	if tr.beforeWait != nil {
		tr.act(func() { waited = tr.beforeWait(settle) })
	}
	return waited
}

func (tr *trial) onIdle() {
	if tr != nil && tr.whenIdle != nil {
		tr.whenIdle()
	}
}

// explanation follows the message of any failure.
func (tr *trial) explanation(test string) string {
	v := tr.variation
	lines := []string{"reconciletest: " + v.story + "."}
	if v.name != "" {
		lines[0] = fmt.Sprintf("reconciletest: the variation was %q: %s.", v.name, v.story)
		if tr.finding == "" { // a finding names its own
			lines = append(lines, "Likely cause: "+likelyCauses[v.name]+".")
		}
		lines = append(lines,
			fmt.Sprintf("Rerun it alone: go test -run '^%s$'", strings.ReplaceAll(regexp.QuoteMeta(test), "/", "$/^")),
			fmt.Sprintf("If this is meant to be: h.Exempt(%q)", subtestName(v.subject)+"/"+v.name))
	}
	writes := slices.CompactFunc(tr.h.Writes(), func(a, b Write) bool { // retries would crowd out the rest
		return a.Err != nil && b.Err != nil && a.String() == b.String()
	})
	return strings.Join(append(lines, "The controllers' writes:", describeWrites(writes)), "\n")
}

func describeWrites(writes []Write) string {
	lines := make([]string, len(writes))
	for i, w := range writes {
		lines[i] = w.String()
		if w.Err != nil {
			lines[i] += ": " + w.Err.Error()
		}
	}
	return joinFirstLines(lines)
}
