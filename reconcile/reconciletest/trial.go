package reconciletest

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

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
	expect     func(settled bool) string // a check of the variation's own, which returns a finding or ""
	omission   *omission

	// Only the test's goroutine uses these.
	acting    bool // Audit itself is using the harness, so the calls are not the scenario's
	waited    bool // the scenario has called Settle or Advance since its last step
	shown     map[objectVersion]*server.Object
	stepsMade int      // when the checks began
	happened  bool     // the variation came about
	failed    bool     // the scenario or the harness failed the test
	finding   string   // what one of the checks found
	redone    []effect // what the controllers did once observedGeneration was gone

	// The rest is guarded by h.mu.
	steps           []userStep
	changes         []outsideChange
	changeCounts    counter
	changesAtLaunch int
	inspecting      bool // the scenario is over, so nothing more is varied
	restarted       bool // by the checks

	// The controllers' calls.
	plan                        faultPlan
	refused                     *refusedCall
	stored, reads, outsideCalls []seenCall // stored has the writes that changed something
	writeCounts, repeatCounts   counter
	situations                  map[situation]int

	// What those did.
	created []*creation
	effects []effect
	pruned  []string
	outside outsideState

	// The controllers' runs.
	latest       map[trace.RunID]*runRecord    // of each key, in the present process
	waiting      map[trace.RunID]chan struct{} // for their turn
	runOn        map[string]*runRecord         // by goroutine
	lateRuns     []*runRecord                  // those that wrote after changes which had not woken them
	failures     int
	longestTimer map[string]time.Duration // by controller
	longestPoll  time.Duration            // of a run that called an outside service
}

func (a *audit) newTrial(v variation, p trialSpec) *trial {
	tr := &trial{
		audit: a, variation: v, spec: p,
		shown: map[objectVersion]*server.Object{}, runOn: map[string]*runRecord{}, waiting: map[trace.RunID]chan struct{}{}, longestTimer: map[string]time.Duration{},
		changeCounts: counter{}, writeCounts: counter{}, repeatCounts: counter{}, situations: map[situation]int{},
		outside: outsideState{counter{}, map[string]outsideCall{}, map[string]string{}, map[string]bool{}},
	}
	if a.clean != nil { // a trial that stops early may not get as far as the call of Exempt
		tr.exempt = a.clean.exempt
	}
	return tr
}

// errEnded unwinds the scenario of a trial that has no need of the rest.
var errEnded = errors.New("reconciletest: Audit ends the scenario here; do not recover from this panic")

func (tr *trial) end() { panic(errEnded) }

func (tr *trial) inspectAndEnd() {
	tr.act(tr.inspect)
	tr.end()
}

// rehearse plays the trial with a T that belongs to no test, so that its failures and its
// log are discarded. A real T cannot take a failure back, and only by failing does
// a scenario show that a variation breaks an assertion between two of its steps.
func (tr *trial) rehearse() {
	tr.rehearsal = true
	done := make(chan struct{})
	go func() { // FailNow ends this goroutine
		defer close(done)
		tr.play(new(testing.T))
	}()
	<-done
}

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
		tr.h, h.trial = h, tr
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
	return tr.happened || tr.plan.struck && tr.pause == nil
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
	if tr == nil {
		return
	}
	tr.noteSettled()
	if tr.whenIdle != nil {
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
