package reconciletest

import (
	"flag"
	"testing"
)

// Audit looks for the bugs that a scenario has no assertion for. The scenario starts the
// controllers, acts as the user, and returns a check of the end state. Audit runs it once as
// written, and then again for each variation, which is a subtest that can be rerun alone.
//
// For each write of the controllers that changed something, other than to Events and Leases:
//
//	fails               the write is refused with a 500
//	keeps-failing       so are its repeats, for five seconds
//	keeps-conflicting   it is refused with a conflict for five seconds
//	reply-lost          it is stored, but the answer is a timeout, and the watch lags too
//	restart             it is stored, and the process dies before it hears so
//	watch-lags          it is stored, and its resource's watches are silent for five seconds
//	labelled            just before it, someone adds a label and an annotation to the run's object, and to a
//	                    target that is no child. A target with shared data gets a key there too
//
// For each get, list or dry run that they sent to the server:
//
//	read-fails          it is refused with a 500 for five seconds
//
// For each call of a client from [Harness.Outside]:
//
//	fails, keeps-failing, reply-lost, restart, labelled   as for a write
//	unreachable         it gets no connection for five seconds
//	throttled           it is refused with a 429 for five seconds
//	drifted             someone sends this DELETE early, or an older body after this PUT or PATCH
//
// For each step, which is a write of the scenario, by [Harness.Add] or a client:
//
//	stops-here          the scenario ends after the step
//	while-down          the step is made while the process is stopped
//	mid-run             the step is made while a run that an earlier step caused is held at a call
//	deleted-first       the step deletes an object with a finalizer, and a child or an added object goes just before
//	returns-late        likewise, but the added object is created again five seconds later
//	lingers             such a deletion is held up by someone else's finalizer, over a restart
//
// For each object:
//
//	deleted             someone deletes an object that the controllers created
//	name-taken          someone else has an object with its name first, which must not be adopted or deleted
//	field-edited        someone takes back a change that they made to it, or changes a child's data
//	arrives-last        an object that the scenario added comes after the others
//	recreated           an object that the scenario added is deleted, and created again
//	edited              a newline is added to each value of a Secret or ConfigMap that the scenario added
//
// # Checks
//
// After a variation the scenario's check must pass, unless the variation makes another end
// state the right one. Audit also makes checks of its own:
//
//   - A restart changes nothing, in the cluster or outside, and starts no timer that the old process
//     had dropped. Nor is there work to do once observedGeneration is removed from the status.
//   - No change in the cluster is picked up only by a timer.
//   - A refused write is made again, and not just by the next regular poll, unless the status showed the failure.
//   - What Audit has deleted or edited is repaired or reported, its marks stay, and a deletion ends.
//     Drift in an outside service must be noticed only by controllers that poll it.
//   - No child, and no field in someone else's object, outlives the object that it was for,
//     unless the garbage collector would delete it or another key still wants it.
//   - No write loses a field to the schema of a [CRD] with a Manifest.
//
// A later step can hide a bug, as when it deletes the object that was wrong. So Audit also ends
// the scenario at the first step after each variation, and makes its checks there. A key may then be
// right to keep failing. It is reported only if a restart ends the failure, or if it keeps
// trying to create a child that it already owns.
//
// A run that answers a fault with a RequeueAfter of up to an hour, and clearly shorter than its
// usual one, is taken to be retrying. [Harness.Settle] then waits for that retry.
//
// # Writing a scenario
//
// The scenario is run hundreds of times, not always to its end, and sometimes with a t whose
// failures are discarded. It must keep all its state inside itself. go test -failfast would count
// those failures, so there Audit leaves out what needs them: a scenario that goes on past a
// held run, and the checks of timers' pickups and of observedGeneration.
//
// Runs begin one at a time, each when all other goroutines are blocked, so a story gives the same
// variations each time. A data race between workers therefore needs a plain [Test]. A held run
// that has a mutex which a predicate or a map function needs hangs the test: exempt mid-run and labelled.
//
// If a controller is meant to fail a variation or a check, see [Harness.Exempt] and [Harness.ExemptField].
func Audit(t *testing.T, scenario func(t *testing.T, h *Harness) (check func())) {
	t.Helper()
	if scenario == nil {
		t.Fatal("reconciletest: Audit needs a scenario")
	}
	a := &audit{scenario: scenario, restsAt: map[int]bool{}}
	a.clean = a.try(t, asWritten, trialSpec{})
	if len(a.clean.stored)+len(a.clean.outsideCalls) == 0 {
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
	clean    *trial       // the scenario as written, from which the variations are derived
	restsAt  map[int]bool // by the number of steps made; see skippedWork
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
		first.rehearse()
	} else {
		first.play(t)
	}
	switch {
	case p.mayUpsetScenario && !first.happened:
		return first
	case first.finding == "" && !first.failed:
		a.compareWithControls(t, first)
		return first
	}
	if p.control != nil {
		control := a.newTrial(v, trialSpec{arrange: p.control})
		if control.rehearse(); control.failed {
			return control
		}
	}
	for range confirmations {
		patient := a.newTrial(v, p)
		patient.patient = true
		patient.play(t)
		a.compareWithControls(t, patient)
	}
	return first
}

// compareWithControls makes the checks for which a trial that has passed must be compared with another.
func (a *audit) compareWithControls(t *testing.T, tr *trial) {
	t.Helper()
	if !canRehearse() {
		return
	}
	if tr.finding = a.missedWakeUp(tr); tr.finding == "" {
		tr.finding = a.skippedWork(tr)
	}
	if tr.finding != "" {
		t.Fatal("reconciletest: " + tr.finding + "\n" + tr.explanation(t.Name()))
	}
}

// canRehearse is false under go test -failfast, which counts a rehearsal's failure
// too, and would then silently run no more tests.
func canRehearse() bool {
	failFast := flag.Lookup("test.failfast")
	return failFast == nil || failFast.Value.String() != "true"
}
