package reconciletest

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/setpoint/setpoint/internal/trace"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/reconciletest/internal/server"
)

// A runRecord is what Audit knows of one run. It is guarded by h.mu.
type runRecord struct {
	id           trace.RunID
	began, ended time.Time // ended is zero while it runs
	result       reconcile.Result

	changesBefore int             // how many changes from outside had been made when it began
	unnoticed     []outsideChange // those since the key's last run, if none of them woke the key
	pollAfterLoss bool            // the last run dropped a fault's error, and this one is a regular poll

	calls         counter
	effects       []effect
	metFault      bool
	calledOutside bool
	retried       bool // it made the refused call again
}

// shortestPoll tells a poll from the wait for something that is under way, such as provisioning.
const shortestPoll = 30 * time.Second

// onLaunch is called with h.mu held, before a process starts.
func (tr *trial) onLaunch() {
	if tr != nil {
		tr.latest, tr.changesAtLaunch = map[trace.RunID]*runRecord{}, len(tr.changes)
	}
}

// onRunBegan is called on the run's goroutine, without h.mu.
func (tr *trial) onRunBegan(id trace.RunID) {
	if tr == nil {
		return
	}
	tr.awaitTurn(id)
	goroutine := here().goroutine
	tr.h.mu.Lock()
	defer tr.h.mu.Unlock()
	run := &runRecord{id: id, began: time.Now(), changesBefore: len(tr.changes), calls: counter{}}
	seen := tr.changesAtLaunch
	if last := tr.latest[id]; last != nil {
		seen = last.changesBefore
		run.pollAfterLoss = last.metFault && (last.result.Err == nil || last.result.Outcome == reconcile.OutcomeFatal) && !tr.retriesSoon(last) &&
			seen == len(tr.changes) && time.Since(last.ended) >= max(last.result.RequeueAfter, 2*faultDuration)
	}
	if seen < len(tr.changes) && tr.changes[len(tr.changes)-1].settled {
		run.unnoticed = slices.Clone(tr.changes[seen:])
	}
	tr.latest[id], tr.runOn[goroutine] = run, run
}

// onRunEnded is called with h.mu held.
func (tr *trial) onRunEnded(r reconcile.Result) {
	if tr == nil {
		return
	}
	run := tr.latest[trace.RunID{Controller: r.Controller, Key: r.Key}]
	if run == nil { // it belongs to a process that ignored its stop, which fails the test
		return
	}
	run.ended, run.result = time.Now(), r
	tr.longestTimer[r.Controller] = max(tr.longestTimer[r.Controller], r.RequeueAfter)
	if run.calledOutside && r.RequeueAfter >= shortestPoll {
		tr.longestPoll = max(tr.longestPoll, r.RequeueAfter)
	}
	if r.Err != nil {
		tr.failures++
	}
	if len(run.unnoticed) > 0 && len(run.effects) > 0 && !tr.restarted {
		tr.lateRuns = append(tr.lateRuns, run)
	}
	if run.retried && run.pollAfterLoss {
		tr.refused.hidden = !slices.ContainsFunc(run.effects, func(e effect) bool {
			return e.ref.Key == run.id.Key && strings.HasSuffix(e.write.Resource, "/status") && tr.matters(e)
		})
	}
}

// currentRun returns the run that is calling, or nil. Fake clients drop the context, so it goes
// by the goroutine or by the one that started it, and failing that by elimination.
func (tr *trial) currentRun() *runRecord {
	if run := tr.runOn[here().goroutine]; run != nil {
		return run
	}
	if run := tr.runOn[parentGoroutine()]; run != nil && run.ended.IsZero() {
		return run
	}
	var only *runRecord
	for _, run := range tr.latest {
		if run.ended.IsZero() {
			if only != nil {
				return nil
			}
			only = run
		}
	}
	return only
}

// retriesSoon reports whether a run answered a fault with a RequeueAfter that is meant as a retry:
// it is clearly shorter than the timer that the controller sets when nothing fails.
func (tr *trial) retriesSoon(run *runRecord) bool {
	if !run.metFault || run.result.RequeueAfter == 0 || run.result.RequeueAfter > timerPatience {
		return false
	}
	usual := tr.audit.clean.longestTimer[run.id.Controller]
	return usual == 0 || run.result.RequeueAfter < usual*4/5
}

// awaitedRetries lists the keys that will retry by a timer. The scenario was written for
// a world without the fault, so its Settle has to wait for them.
func (tr *trial) awaitedRetries() (reasons []string) {
	if tr == nil {
		return nil
	}
	tr.h.mu.Lock()
	defer tr.h.mu.Unlock()
	for id, run := range tr.latest {
		if tr.retriesSoon(run) && time.Since(run.ended) <= run.result.RequeueAfter {
			reasons = append(reasons, describeRun(id)+" will retry by RequeueAfter")
		}
	}
	return reasons
}

// A refusedCall is the call that a lasting fault has struck.
type refusedCall struct {
	write    Write
	ref      server.Ref
	nextStep int
	retried  bool
	hidden   bool // only a regular poll retried it, and the status never showed the failure
}

// noteFault is called for each call of the controllers, with its fault or "". The caller holds h.mu.
func (tr *trial) noteFault(run *runRecord, due fault, write Write, ref server.Ref) {
	if run != nil && due.isError() {
		run.metFault = true
	}
	if due.lasts() && tr.refused == nil {
		tr.refused = &refusedCall{write: write, ref: ref, nextStep: len(tr.steps)}
	}
}

// noteRetry is called for each write that reaches the server or a service. A retry may
// take another verb, or in a service another path.
func (tr *trial) noteRetry(run *runRecord, e effect) {
	r := tr.refused
	if r == nil || r.retried || e.ref.Resource != r.ref.Resource {
		return
	}
	if r.retried = e.write.Key == r.write.Key || e.outside && e.write.Resource == r.write.Resource; r.retried && run != nil {
		run.retried = true
	}
}

// checkRetried reports a write that was refused for a while, and then given up.
func (tr *trial) checkRetried(settled bool) string {
	tr.h.mu.Lock()
	defer tr.h.mu.Unlock()
	r := tr.refused
	if r == nil || !settled || tr.exempt.object(r.ref) {
		return ""
	}
	isMoot := slices.ContainsFunc(tr.steps[r.nextStep:], userStep.isWrite) ||
		r.ref.Resource.Version != "" && (r.write.Verb == "create") == (tr.h.server.Peek(r.ref) != nil)
	var what string
	switch {
	case r.hidden:
		what = "was left to the next regular poll, and no status showed its failure"
	case !r.retried && !isMoot:
		what = "was never made again"
	default:
		return ""
	}
	return fmt.Sprintf("the refused call %q %s.\nLikely cause: %s.\n%s", r.write, what, likelyCauses[tr.variation.name], exemptHint(r.ref))
}

// watchForReaction returns a function that reports whether, since this call, the controllers
// have changed an object, written to a service, or had a run fail.
func (tr *trial) watchForReaction() (reacted func() bool) {
	tr.h.mu.Lock()
	defer tr.h.mu.Unlock()
	effects, failures := len(tr.effects), tr.failures
	return func() bool {
		tr.h.mu.Lock()
		defer tr.h.mu.Unlock()
		return tr.failures > failures || slices.ContainsFunc(tr.effects[effects:], func(e effect) bool { return e.outside || tr.matters(e) })
	}
}
