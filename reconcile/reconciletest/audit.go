package reconciletest

import (
	"flag"
	"testing"
)

// Audit looks for the bugs that a scenario has no assertion for. The scenario starts
// the controllers, acts as the user, and returns a check of the end state. Audit runs it
// once as written, and then again for each variation, which is a subtest that can be rerun alone.
//
// For each write of the controllers that changed something:
//
//	fails               the write is refused with a 500
//	reply-lost          the write is stored, but the answer is a timeout, and the watch lags too
//	restart             the write is stored, and the process dies before it hears so
//	watch-lags          the write is stored, and its resource's watches are silent for five seconds
//	keeps-failing       the write is refused with a 500 for five seconds
//	keeps-conflicting   the write is refused with a conflict for five seconds
//
// For each get or list that the controllers sent to the server:
//
//	read-fails          the read is refused with a 500 for five seconds
//
// For each step, which is a write of the scenario, by [Harness.Add] or a client:
//
//	stops-here          the scenario ends after the step
//	while-down          the step is made while the process is stopped
//	mid-run             the step is made while a run that an earlier step caused is under way
//
// For each object:
//
//	deleted             someone deletes an object that the controllers created
//	arrives-last        an object that the scenario added comes after the others
//	recreated           an object that the scenario added is deleted, and created again
//	edited              the data of a Secret or ConfigMap that the scenario added is changed
//
// After a variation the scenario's check must pass, and so must three checks of
// Audit's own:
//
//  1. A restart changes nothing. If a new process writes what the old one did not,
//     the old one missed a wake-up, or the function is not idempotent.
//  2. Nothing is left behind that the controllers created for an owner that is gone,
//     unless the garbage collector would delete it.
//  3. No write loses a field to the schema of a [CRD] with a Manifest.
//
// Where the scenario is cut short, a key may be right to keep failing. Audit then
// reports it only if a restart ends the failure, or if the key keeps trying to create
// a child that it already owns. The first two checks are left out.
//
// A later step can hide a bug, as when it deletes the object that was wrong. So
// Audit also ends the scenario at the first step after each variation, and makes
// its three checks there. A controller that recovers by a timer has an hour to do so.
//
// The scenario is run hundreds of times, not always to its end, and sometimes with
// a t whose failures are discarded. It must keep all its state inside itself.
// If a controller is meant to fail a variation or a check, see [Harness.Exempt].
func Audit(t *testing.T, scenario func(t *testing.T, h *Harness) (check func())) {
	t.Helper()
	if scenario == nil {
		t.Fatal("reconciletest: Audit needs a scenario")
	}
	a := &audit{scenario: scenario}
	a.clean = a.try(t, asWritten, trialSpec{})
	if len(a.clean.stored) == 0 {
		t.Fatal("reconciletest: " + nothingWritten)
	}
	triedWrite, struckWrite := false, false
	for _, group := range a.variations() {
		t.Run(group[0].subject, func(t *testing.T) {
			for _, v := range group {
				t.Run(v.subtest(), func(t *testing.T) {
					triedWrite = triedWrite || v.isWriteFault()
					if !a.run(t, v) {
						t.Skip("reconciletest: this variation did not come about: the call did not recur, or the scenario rules it out")
					}
					struckWrite = struckWrite || v.isWriteFault()
				})
			}
		})
	}
	if triedWrite && !struckWrite && !t.Failed() {
		t.Fatal("reconciletest: " + nothingRecurred)
	}
}

// What is wrong with a scenario that would pass without having tested anything.
const (
	nothingWritten  = "the controllers changed nothing in this scenario, so there is nothing to audit: add an object that they act on, and write through the Clients that Start passes to your function"
	nothingRecurred = "no write of the clean run recurred, so no fault was tested: keep the scenario's state inside it, and use fixed names or generateName"
	noCheck         = "the scenario returned no check: return a function that asserts the end state"
)

// audit is one call of Audit.
type audit struct {
	scenario func(*testing.T, *Harness) (check func())
	clean    *trial // the scenario as written, from which the variations are derived
}

// run tests one variation, and reports whether it came about.
func (a *audit) run(t *testing.T, v variation) (happened bool) {
	t.Helper()
	for _, p := range v.specs {
		if p.mayUpsetScenario && !canRehearse() {
			continue
		}
		for range max(1, p.attempts) {
			if a.try(t, v, p).happened {
				happened = true
				break
			}
		}
	}
	return happened
}

// confirmations is how often a failed trial is repeated before it is dismissed.
// More than once, because a bug may depend on a race.
const confirmations = 3

// try runs the trials of one spec. Waiting an hour in every trial would be slow for a controller
// that polls, so the first trial waits only briefly. If that one finds something,
// a patient trial has to find it too, and reports it.
func (a *audit) try(t *testing.T, v variation, p trialSpec) *trial {
	t.Helper()
	first := a.newTrial(v, p)
	if p.rehearsed && canRehearse() {
		first.rehearsal = true
		rehearse(first.play)
	} else {
		first.play(t)
	}
	if first.finding == "" && !first.failed || p.mayUpsetScenario && !first.happened {
		return first
	}
	if p.control != nil {
		control := a.newTrial(v, trialSpec{arrange: p.control})
		control.rehearsal = true
		rehearse(control.play)
		if control.failed {
			return control
		}
	}
	for range confirmations {
		patient := a.newTrial(v, p)
		patient.patient = true
		patient.play(t)
	}
	return first
}

// rehearse calls f with a T that belongs to no test, so that its failures and its
// log are discarded. A real T cannot take a failure back, and only by failing does
// a scenario show that a variation breaks an assertion between two of its steps.
func rehearse(f func(*testing.T)) {
	done := make(chan struct{})
	go func() { // FailNow ends this goroutine
		defer close(done)
		f(new(testing.T))
	}()
	<-done
}

// canRehearse is false under go test -failfast, which counts a rehearsal's failure
// too, and would then silently run no more tests.
func canRehearse() bool {
	failFast := flag.Lookup("test.failfast")
	return failFast == nil || failFast.Value.String() != "true"
}
