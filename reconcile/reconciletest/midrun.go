package reconciletest

import (
	"sync"
	"testing/synctest"
	"time"

	"github.com/setpoint/setpoint/internal/chans"
	"github.com/setpoint/setpoint/reconcile/reconciletest/internal/server"
)

// A pause holds one run at one of its writes, while the scenario makes its next step.
type pause struct {
	reached  chan struct{} // closed when the run is held
	since    time.Time     // set before reached is closed
	over     chan struct{}
	overOnce sync.Once
}

func (p *pause) holding() bool { return p != nil && chans.Closed(p.reached) && !chans.Closed(p.over) }

func (p *pause) release() {
	if p != nil {
		p.overOnce.Do(func() { close(p.over) })
	}
}

// holdsARun reports whether a run is paused. Settle must then return, or the
// scenario would never get to its next step.
func (tr *trial) holdsARun() bool { return tr != nil && tr.pause.holding() }

// pauseAt arranges for a run to be held just before or just after a call.
func (tr *trial) pauseAt(call callID, when fault) *pause {
	p := &pause{reached: make(chan struct{}), over: make(chan struct{})}
	tr.pause, tr.plan.target, tr.plan.fault = p, call, when
	tr.plan.hold = func() {
		p.since = time.Now()
		close(p.reached)
		tr.h.notifyTest()
		<-p.over
	}
	return p
}

// stepMidRun makes step n while a run is held just before or just after a call.
func (tr *trial) stepMidRun(n int, call callID, when fault) {
	p := tr.pauseAt(call, when)
	// The informers must see the step before the run goes on, so that its next read does.
	finish := func() {
		synctest.Wait()
		p.release()
	}
	tr.whenIdle = func() {
		switch {
		case !p.holding():
		case tr.spec.stopEarly:
			// The rest of the scenario is not needed, and its assertions might not
			// get past a run that is half done. So repeat the clean trial's steps.
			tr.sendEarly(tr.audit.clean.steps[min(n, len(tr.steps)) : n+1])
			finish()
			tr.stepsMade = n + 1
			tr.inspectAndEnd()
		case time.Since(p.since) > 0: // the scenario advances the clock, and no run takes that long
			tr.end()
		}
	}
	tr.beforeWait = func(settle bool) bool {
		if !settle && p.holding() {
			tr.end()
		}
		return false
	}
	tr.replaceStep(n, func(n int, req server.Request) answer {
		if !p.holding() || tr.isTooEarlyFor(tr.audit.clean.steps[n]) { // the first is a write that did not recur
			tr.end()
		}
		tr.markHappened()
		defer finish()
		return tr.send(n, req)
	})
}

// isTooEarlyFor reports whether a step of the clean trial answers something that the held run has
// yet to do. For example, nobody reports on a child's rollout before the child has that spec.
func (tr *trial) isTooEarlyFor(s userStep) bool {
	now := tr.h.server.Peek(s.target)
	if s.found == nil || now == nil {
		return (s.found == nil) != (now == nil)
	}
	return tr.audit.clean.hasCreated(s.target) && now.GetGeneration() != s.found.GetGeneration()
}

// sendEarly makes steps of the clean trial, without waiting for the scenario to make them.
func (tr *trial) sendEarly(steps []userStep) {
	for _, s := range steps {
		if !s.succeeded {
			continue
		}
		if tr.isTooEarlyFor(s) {
			tr.end()
		}
		req := s.req
		if req.PatchType != "" { // an update that was recorded as its changes
			req.Verb = "patch"
		}
		if a := tr.change(req, "the scenario"); a.err != nil {
			tr.end() // it needs what the run has yet to do
		}
	}
	tr.markHappened()
}
