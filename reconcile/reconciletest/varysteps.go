package reconciletest

import (
	"fmt"
	"slices"
)

func (a *audit) ofSteps() (all []variation) {
	for n, s := range a.clean.steps {
		if !s.isWrite() || !s.succeeded || !s.running {
			continue
		}
		subject, step := fmt.Sprintf("step %d %s", s.number, s), fmt.Sprintf("step %d, %q,", s.number, s)
		stop := trialSpec{arrange: func(tr *trial) { tr.stopAfter(n) }}
		if specs := a.bothLengths(stop, n+1); len(specs) > 1 { // after the last step, the clean trial has checked
			all = append(all, variation{subject: subject, name: stopsHere, story: step + " was the last", specs: specs[:1]})
		}
		all = append(all, variation{subject: subject, name: whileDown, story: step + " was made while the process was stopped", specs: a.whileDownOf(n)})
		all = slices.Concat(all, a.midRunOf(n, subject, step), a.ofCleanups(n, subject, step))
	}
	// Steps that are made before Start have no variations, but what follows them needs checking too.
	if first := slices.IndexFunc(a.clean.steps, func(s userStep) bool { return s.running }); first > 0 && a.clean.steps[first].isWrite() {
		stop := trialSpec{arrange: func(tr *trial) { tr.stopAfter(first - 1) }}
		all = slices.Insert(all, 0, variation{subject: "start", name: stopsHere, story: "the scenario ended after Start", specs: []trialSpec{stop.stoppedEarly()}})
	}
	return all
}

// whileDownOf makes step n while the process is stopped. If the step deletes an
// object and nothing collects its children, they would remind the next process of the
// key, as they would not in a cluster. So a further trial deletes them too.
func (a *audit) whileDownOf(n int) []trialSpec {
	specs := a.bothLengths(trialSpec{arrange: func(tr *trial) { tr.stepWhileDown(n, tr.send) }}, n+1)
	if a.clean.steps[n].req.Verb != "delete" {
		return specs
	}
	return append(specs, trialSpec{
		arrange:   func(tr *trial) { tr.stepWhileDown(n, tr.sendAndCollect) },
		control:   func(tr *trial) { tr.replaceStep(n, tr.sendAndCollect) },
		rehearsed: true, mayUpsetScenario: true,
	})
}

// writesBefore returns the writes of the runs that step n is to interrupt: the latest
// runs of any key, and the latest of the step's own object. A deletion also interrupts
// the object's first runs, when the least has been recorded for its cleanup.
func (a *audit) writesBefore(n int) []seenCall {
	s := a.clean.steps[n]
	writes := slices.DeleteFunc(sortedByName(slices.Concat(a.clean.stored, a.clean.outsideCalls)), func(w seenCall) bool { return w.nextStep > n || !w.inRun })
	latest, firstOfKey, latestOfKey := -1, n, -1
	for _, w := range writes {
		latest = max(latest, w.nextStep)
		if w.runKey == s.target.Key {
			firstOfKey, latestOfKey = min(firstOfKey, w.nextStep), max(latestOfKey, w.nextStep)
		}
	}
	return slices.DeleteFunc(writes, func(w seenCall) bool {
		ofKey := w.nextStep == latestOfKey || w.nextStep == firstOfKey && s.req.Verb == "delete"
		return w.nextStep != latest && (w.runKey != s.target.Key || !ofKey)
	})
}

// midRunOf makes step n just before and just after each write of an earlier run.
func (a *audit) midRunOf(n int, subject, step string) (all []variation) {
	for _, w := range a.writesBefore(n) {
		for _, when := range []fault{pauseBefore, pauseAfter} {
			if w.outside != nil && when == pauseBefore { // a service sends no event, so that differs little from after
				continue
			}
			p := trialSpec{rehearsed: true, arrange: func(tr *trial) { tr.stepMidRun(n, w.id, when) }}
			whole := p
			whole.mayUpsetScenario = true
			all = append(all, variation{
				subject: subject, name: midRun, detail: fmt.Sprint(when, " ", w.id), specs: []trialSpec{p.stoppedEarly(), whole},
				story: fmt.Sprintf("%s was made in the middle of a run, just %s its call %s", step, when, w.id.quoted()),
			})
		}
	}
	return all
}
