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

// A fault is what goes wrong with one call of the controllers.
type fault string

const (
	fails     fault = "fails"
	replyLost fault = "reply-lost"
	restart   fault = "restart"
	watchLags fault = "watch-lags"

	// These strike the call's repeats too.
	keepsFailing     fault = "keeps-failing"
	keepsConflicting fault = "keeps-conflicting"
	readFails        fault = "read-fails"
	unreachable      fault = "unreachable"
	throttled        fault = "throttled"

	// These only hold the run, while something else happens.
	pauseBefore fault = "before"
	pauseAfter  fault = "after"

	faultDuration = 5 * time.Second // of a watch's silence, and of repeated refusals
	attempts      = 5               // to meet a call that depends on a race
)

var faultStories = map[fault]string{
	fails:            "was refused with a 500",
	replyLost:        "took effect, but was answered with a timeout",
	restart:          "took effect, and the process died before the answer",
	watchLags:        "was stored, and its resource's watches were silent for five seconds",
	keepsFailing:     "was refused with a 500, as were its repeats for five seconds",
	keepsConflicting: "was refused with a conflict, as were its repeats for five seconds",
	readFails:        "was refused with a 500, as were its repeats for five seconds",
	unreachable:      "got no connection, nor did its repeats for five seconds",
	throttled:        "was refused with a 429, as were its repeats for five seconds",
}

func (f fault) isError() bool { return f == fails || f == replyLost || f.lasts() }

func (f fault) lasts() bool {
	return f == keepsFailing || f == keepsConflicting || f == readFails || f == unreachable || f == throttled
}

// A callID names a call by what it is and by how many like it came before. Its place
// among all calls would not do, because concurrent runs change their order.
type callID struct {
	call       string // such as a verb, a resource and a key
	occurrence int
}

func (c callID) String() string {
	return strings.Join(strings.Fields(fmt.Sprint(strings.ReplaceAll(c.call, "/", " "), " ", c.occurrence)), " ")
}

func (c callID) quoted() string { return fmt.Sprintf("%q number %d", c.call, c.occurrence) }

func (c callID) compare(other callID) int {
	return cmp.Or(cmp.Compare(c.call, other.call), c.occurrence-other.occurrence)
}

// counter numbers the calls of each name.
type counter map[string]int

func (c counter) next(call string) callID {
	c[call]++
	return callID{call, c[call]}
}

// A faultPlan makes at most one call of a trial go wrong. It is guarded by h.mu.
type faultPlan struct {
	target callID
	fault  fault
	hold   func() // for a pause: blocks the run, and is called without h.mu

	struck  bool      // the target has come
	until   time.Time // of the refusals of its repeats
	mayExit time.Time // until when the program may give up because a read or an outside call has failed
}

// faultOf returns the fault of a call that is being made, or "".
func (f *faultPlan) faultOf(id callID) fault {
	switch {
	case id.call != f.target.call:
		return ""
	case id == f.target && !f.struck:
		f.struck = true
		if f.fault.lasts() {
			f.until = time.Now().Add(faultDuration)
		}
		return f.fault
	case time.Now().Before(f.until):
		return f.fault
	}
	return ""
}

// pauseRun holds the calling run. The caller holds h.mu.
func (tr *trial) pauseRun() {
	tr.h.mu.Unlock()
	defer tr.h.mu.Lock()
	tr.plan.hold()
}

// excuseExit reports whether the process may have given up because of a call that Audit made
// to fail. In a cluster it would be started again until the call works, so the refusals end
// here. The caller holds h.mu.
func (tr *trial) excuseExit() bool {
	if tr == nil || !time.Now().Before(tr.plan.mayExit) {
		return false
	}
	tr.plan.mayExit, tr.plan.until = time.Time{}, time.Time{}
	return true
}

// writtenByTheClock reports whether a request is for a resource whose writes depend
// on timers, and so do not recur from one run of a scenario to the next.
func writtenByTheClock(req server.Request) bool {
	return req.Resource.Resource == "events" || req.Resource.Resource == "leases"
}

func refused(what string) error {
	return apierrors.NewInternalError(errors.New("reconciletest refused this " + what))
}

// write serves a controller's write, with the fault if this is its turn. Only writes that
// change something count. The caller holds h.mu.
func (tr *trial) write(p *process, req server.Request) (*server.Object, error) {
	var due fault
	var id callID
	write, run := writeOf(req), tr.currentRun()
	req.Admit = func() error {
		id = tr.writeCounts.next(write.String())
		switch due = tr.plan.faultOf(id); due {
		case fails, keepsFailing, pauseBefore:
			return refused("write")
		case keepsConflicting:
			return apierrors.NewConflict(req.Resource.GroupResource(), req.Key.Name, errors.New("reconciletest made this write conflict"))
		default:
			return nil
		}
	}
	obj, changed, err := tr.store(run, req)
	if changed {
		tr.noteCall(&tr.stored, seenCall{id: id, target: refOf(req, obj), canConflict: canConflict(req)}, run)
	}
	tr.noteFault(run, due, write, refOf(req, nil))
	if due == replyLost || due == watchLags { // after a lost reply, a prompt event would stand in for it and hide the bug
		p.h.faults.heldUntil[req.Resource.Resource] = time.Now().Add(faultDuration)
	}
	switch due {
	case replyLost:
		return nil, apierrors.NewTimeoutError("reconciletest stored this write and lost the reply", 0)
	case restart:
		p.kill()
		return nil, errors.New("reconciletest stored this write and ended the process")
	case pauseBefore: // the refusal only kept it from being stored so far
		tr.pauseRun()
		return tr.write(p, req)
	case pauseAfter:
		tr.pauseRun()
	default:
	}
	return obj, err
}

// refuseRead returns the error for a get, a list or a dry run that is to fail. The caller holds h.mu.
func (tr *trial) refuseRead(req server.Request) error {
	if tr == nil || writtenByTheClock(req) || here() == tr.h.testLocation { // the last is a read of the function given to Start
		return nil
	}
	if _, ok := tr.h.server.Lookup(req.Resource); !ok {
		return nil
	}
	read, run := writeOf(req), tr.currentRun()
	if req.DryRun {
		read.Verb = "dry-run " + read.Verb
	} else {
		read.Key.Name = req.NameInURL()
	}
	id, isNew := tr.number(read.String(), "", run)
	if isNew {
		tr.noteCall(&tr.reads, seenCall{id: id}, run)
	}
	if tr.plan.faultOf(id) == "" {
		return nil
	}
	tr.plan.mayExit = time.Now().Add(faultDuration)
	tr.noteFault(run, readFails, read, refOf(req, nil))
	return refused("read")
}

// A situation tells apart the calls that a function makes in each run, such as reads. Whether
// two events cause one run or two is a race. So a call that only repeats one of an earlier
// run gets no number of its own, and each Audit of a story has the same variations.
type situation struct {
	call, body string
	step       int
	at         int64 // the time
	inRun      int   // how often the run has made this call
}

// maxSituations is how many calls of one name between two steps are varied. A
// controller that polls would otherwise have thousands.
const maxSituations = 3

// number names a read or an outside call. The occurrence is 0 unless the call is new.
func (tr *trial) number(call, body string, run *runRecord) (_ callID, isNew bool) {
	s := situation{call: call, body: body, step: len(tr.steps), at: time.Now().UnixNano()}
	if run != nil {
		s.inRun = run.calls.next(call).occurrence
	}
	ofStep := situation{call: call, step: s.step}
	if tr.situations[s] > 0 || tr.situations[ofStep] == maxSituations {
		return callID{call: call}, false
	}
	tr.situations[s]++
	tr.situations[ofStep]++
	return tr.repeatCounts.next(call), true
}
