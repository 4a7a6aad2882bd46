package reconciletest

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/setpoint/setpoint/reconcile/reconciletest/internal/server"
)

// A fault is what goes wrong with one write.
type fault string

const (
	fails            fault = "fails"
	replyLost        fault = "reply-lost"
	restart          fault = "restart"
	watchLags        fault = "watch-lags"
	keepsFailing     fault = "keeps-failing"
	keepsConflicting fault = "keeps-conflicting"
	pauseBefore      fault = "before"
	pauseAfter       fault = "after"

	faultDuration = 5 * time.Second // of a watch's silence, and of repeated refusals
	attempts      = 5               // to meet a write that depends on a race
)

// singleFaults strike one call, and leave its repeats alone.
var singleFaults = []fault{fails, replyLost, restart, watchLags}

var faultStories = map[fault]string{
	fails:            "was refused with a 500",
	replyLost:        "was stored, but answered with a timeout",
	restart:          "was stored, and the process died before the answer",
	watchLags:        "was stored, and its resource's watches were silent for five seconds",
	keepsFailing:     "was refused with a 500, as were its repeats for five seconds",
	keepsConflicting: "was refused with a conflict, as were its repeats for five seconds",
}

// A callID names a call by what it is and by how many like it came before. Its place
// among all calls would not do, because concurrent runs change their order.
type callID struct {
	call       string // verb, resource and key
	occurrence int
}

func (c callID) String() string {
	return fmt.Sprint(strings.ReplaceAll(c.call, "/", " "), " ", c.occurrence)
}

func (c callID) compare(other callID) int {
	return cmp.Or(cmp.Compare(c.call, other.call), c.occurrence-other.occurrence)
}

// writeFaults counts the writes that change something in one run of a scenario, and
// makes at most one of them go wrong. It is guarded by h.mu.
type writeFaults struct {
	target callID
	fault  fault
	hold   func() // for a pause: blocks the run, and is called without h.mu

	seen        []callID
	counts      map[string]int
	struck      bool   // the target has come
	refusing    string // the call that is refused until refuseUntil
	refuseUntil time.Time
}

// writtenByTheClock reports whether a request is for a resource whose writes depend
// on timers, and so do not recur from one run of a scenario to the next.
func writtenByTheClock(req server.Request) bool {
	return req.Resource.Resource == "events" || req.Resource.Resource == "leases"
}

func refused(what string) error {
	return apierrors.NewInternalError(errors.New("reconciletest refused this " + what))
}

// do serves a call, with the fault if this is its turn. The caller holds h.mu.
func (w *writeFaults) do(p *process, req server.Request) (*server.Object, error) {
	if w == nil || writtenByTheClock(req) {
		return p.store(req)
	}
	var due fault
	req.Admit = func() error {
		due = w.count(writeOf(req).String())
		switch due {
		case fails, keepsFailing, pauseBefore:
			return refused("write")
		case keepsConflicting:
			return apierrors.NewConflict(req.Resource.GroupResource(), req.Key.Name, errors.New("reconciletest made this write conflict"))
		default:
			return nil
		}
	}
	obj, err := p.store(req)
	switch due {
	case replyLost, watchLags:
		// After a lost reply, a prompt event would stand in for it and hide the bug.
		p.h.faults.heldUntil[req.Resource.Resource] = time.Now().Add(faultDuration)
	case pauseBefore, pauseAfter:
		p.h.mu.Unlock()
		w.hold()
		p.h.mu.Lock()
	}
	switch due {
	case replyLost:
		return nil, apierrors.NewTimeoutError("reconciletest stored this write and lost the reply", 0)
	case restart:
		p.kill()
		return nil, errors.New("reconciletest stored this write and ended the process")
	case pauseBefore: // the refusal only kept it from being stored so far
		return w.do(p, req)
	default:
		return obj, err
	}
}

// count notes a write that is about to be stored, and returns its fault or "".
func (w *writeFaults) count(call string) fault {
	if w.counts == nil {
		w.counts = map[string]int{}
	}
	w.counts[call]++
	this := callID{call, w.counts[call]}
	w.seen = append(w.seen, this)
	switch {
	case this == w.target:
		w.struck = true
		if w.fault == keepsFailing || w.fault == keepsConflicting {
			w.refusing, w.refuseUntil = call, time.Now().Add(faultDuration)
		}
		return w.fault
	case call == w.refusing && time.Now().Before(w.refuseUntil):
		return w.fault
	}
	return ""
}
