package reconciletest

import (
	"fmt"
	"slices"

	"github.com/setpoint/setpoint/reconcile/reconciletest/internal/server"
)

func (a *audit) ofWrites() (all []variation) {
	for _, w := range sortedByName(a.clean.stored) {
		all = append(all, a.faultsOf(w, true, fails, replyLost, restart, watchLags, keepsFailing)...)
		if w.canConflict {
			all = append(all, a.faultsOf(w, true, keepsConflicting)...)
		}
		all = append(all, a.labellingBefore(w)...)
	}
	return all
}

func (a *audit) ofReads() (all []variation) {
	for _, r := range sortedByName(a.clean.reads) {
		all = append(all, a.faultsOf(r, false, readFails)...)
	}
	return all
}

func (a *audit) ofOutsideCalls() (all []variation) {
	for _, c := range sortedByName(a.clean.outsideCalls) {
		isWrite := !c.outside.isRead() && c.succeeded
		all = append(all, a.faultsOf(c, isWrite, fails, replyLost, restart, keepsFailing, unreachable, throttled)...)
		if isWrite {
			all = append(all, a.labellingBefore(c)...)
		}
	}
	return all
}

// faultsOf makes a call go wrong. If it is a write, the controllers must come back to it.
func (a *audit) faultsOf(c seenCall, isWrite bool, faults ...fault) (all []variation) {
	for _, f := range faults {
		p := trialSpec{attempts: attempts, arrange: func(tr *trial) {
			tr.plan.target, tr.plan.fault = c.id, f
			if isWrite {
				tr.expect = tr.checkRetried
			}
		}}
		specs := a.bothLengths(p, c.nextStep)
		if f == fails || f == restart { // stopping early would find no more than keeps-failing and the clean trial do
			specs = []trialSpec{p}
		}
		all = append(all, variation{subject: c.id.String(), name: string(f), story: c.id.quoted() + " " + faultStories[f], specs: specs})
	}
	return all
}

// labellingBefore labels a run's own object just before one of its writes, and the
// write's target too if that is someone else's.
func (a *audit) labellingBefore(w seenCall) []variation {
	objects := slices.Clone(w.madeFor)
	if w.outside == nil && w.inRun && !a.clean.hasCreated(w.target) && !slices.Contains(objects, w.target) {
		objects = append(objects, w.target)
	}
	if objects = slices.DeleteFunc(objects, func(ref server.Ref) bool { return a.clean.exempt.object(ref) || a.clean.hasCreated(ref) }); len(objects) == 0 {
		return nil
	}
	p := trialSpec{arrange: func(tr *trial) { tr.labelMidRun(w.id, objects) }}
	story := fmt.Sprintf("someone labelled %v in the middle of a run, just before its call %s", objects, w.id.quoted())
	return []variation{{subject: w.id.String(), name: labelled, story: story, specs: []trialSpec{p.stoppedEarly()}}}
}

func sortedByName(calls []seenCall) []seenCall {
	return slices.SortedFunc(slices.Values(calls), func(a, b seenCall) int { return a.id.compare(b.id) })
}
