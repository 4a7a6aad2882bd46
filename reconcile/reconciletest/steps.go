package reconciletest

import (
	"encoding/json"
	"fmt"
	"time"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/setpoint/setpoint/reconcile/reconciletest/internal/server"
)

// A userStep is one write of the scenario. The moment at which the scenario returns
// its check is listed among the steps too, with no request.
type userStep struct {
	req       server.Request
	number    int                           // counts the writes, from 1
	target    server.Ref                    // with the generated name, if there is one
	running   bool                          // the controllers were running
	afterWait bool                          // the scenario has waited since the step before
	found     *server.Object                // the target just before the step, or nil
	objects   map[server.Ref]*server.Object // all just before the step, in the clean trial
	succeeded bool
	created   bool
}

func (s userStep) isWrite() bool { return s.req.Verb != "" }

func (s userStep) orphans() bool {
	return s.req.Propagation != nil && *s.req.Propagation == metav1.DeletePropagationOrphan
}

func (s userStep) String() string { return writeOf(s.req).String() }

func (s userStep) justBefore() string {
	if !s.isWrite() {
		return "at the end of the scenario"
	}
	return fmt.Sprintf("before step %d, %q", s.number, s)
}

// answer is the server's answer to a request.
type answer struct {
	obj *server.Object
	err error
}

// objectVersion names an object as it was at one time.
type objectVersion struct {
	ref             server.Ref
	resourceVersion string
}

// outsideChange is a write that the controllers did not make, and should notice.
type outsideChange struct {
	id         callID // the write, and who made it
	ref        server.Ref
	at         time.Time
	runsBefore int  // how many runs had ended by then
	settled    bool // the controllers have since had nothing to do
}

// refOf names the object of a request. reply may be nil.
func refOf(req server.Request, reply *server.Object) server.Ref {
	if reply != nil {
		return server.Ref{Resource: req.Resource, Key: cache.MetaObjectToName(reply)}
	}
	return server.Ref{Resource: req.Resource, Key: req.Key}
}

// userDo serves a request that the test makes as the user.
func (h *Harness) userDo(req server.Request) (*server.Object, error) {
	tr := h.trial
	if !tr.isScenario() {
		return h.server.Do(req)
	}
	var a answer
	if req.Verb == "get" || req.DryRun {
		tr.onRead(req)
		a.obj, a.err = h.server.Do(req)
	} else {
		a = tr.step(req)
	}
	tr.show(req, a.obj)
	return a.obj, a.err
}

// userList serves a list that the test makes as the user.
func (h *Harness) userList(req server.Request) ([]*server.Object, metav1.ListMeta, error) {
	if !h.trial.isScenario() {
		return h.server.List(req)
	}
	h.trial.onRead(req)
	items, page, err := h.server.List(req)
	h.trial.show(req, items...)
	return items, page, err
}

// show remembers the objects that the scenario is given, for asPatch.
func (tr *trial) show(req server.Request, objects ...*server.Object) {
	for _, obj := range objects {
		if obj != nil {
			tr.shown[objectVersion{refOf(req, obj), obj.GetResourceVersion()}] = obj
		}
	}
}

func (tr *trial) onRead(req server.Request) {
	tr.act(func() {
		tr.letReact()
		if tr.beforeRead != nil {
			tr.beforeRead(req)
		}
	})
}

// letReact lets the controllers do what they can without the clock. So each of their
// writes falls between the same two steps in every trial, with or without a Settle.
func (tr *trial) letReact() {
	if tr.h.process != nil {
		tr.h.awaitIdle()
	}
}

// reach is called before each step, and returns its index in tr.steps.
func (tr *trial) reach(s userStep) (n int) {
	h, n := tr.h, len(tr.steps)
	s.running, s.afterWait, s.number, tr.waited = h.process != nil, tr.waited, 1, false
	for _, earlier := range tr.steps {
		if earlier.isWrite() {
			s.number++
		}
	}
	tr.act(func() {
		tr.letReact()
		if clean := tr.audit.clean; clean == nil {
			tr.noteNeeded(n)
			s.objects = h.server.All()
		} else if tr.beforeStep != nil && n < len(clean.steps) && clean.steps[n].String() == s.String() {
			tr.beforeStep(n)
		}
		if tr.spec.stopEarly && s.running && tr.hasHappened() {
			tr.inspectAndEnd()
		}
	})
	h.mu.Lock()
	defer h.mu.Unlock()
	tr.steps = append(tr.steps, s)
	return n
}

func (tr *trial) step(req server.Request) (a answer) {
	n := tr.reach(userStep{req: req})
	found := tr.h.server.Peek(refOf(req, nil))
	tr.act(func() {
		if tr.aroundStep != nil {
			a = tr.aroundStep(n, req)
		} else {
			a = tr.send(n, req)
		}
	})
	tr.h.mu.Lock()
	defer tr.h.mu.Unlock()
	s := &tr.steps[n]
	s.target, s.found, s.succeeded, s.created = refOf(req, a.obj), found, a.err == nil, a.obj != nil && found == nil
	if patch, ok := tr.asPatch(req); ok {
		s.req.Body, s.req.PatchType = patch.Body, patch.PatchType // for sendEarly
	}
	for _, c := range tr.created {
		c.superseded = c.superseded || c.ref == s.target
	}
	return a
}

// send makes step n. A variation can put a controller's write between the scenario's
// read and its update. A user would then read again and repeat the edit, so send does.
func (tr *trial) send(n int, req server.Request) answer {
	a := tr.change(req, "the scenario")
	clean := tr.audit.clean
	if !apierrors.IsConflict(a.err) || clean == nil || n >= len(clean.steps) || !clean.steps[n].succeeded {
		return a
	}
	patch, ok := tr.asPatch(req)
	if !ok {
		tr.end()
	}
	return tr.change(patch, "the scenario")
}

// change makes a write from outside the controllers.
func (tr *trial) change(req server.Request, who string) (a answer) {
	h := tr.h
	h.renewBudget()
	h.mu.Lock()
	defer h.mu.Unlock()
	id := tr.changeCounts.next(fmt.Sprintf("%q by %s", writeOf(req), who))
	req.DryRun = tr.leavesOut(id)
	if who == "Audit" && req.Verb != "create" { // the scenario's own manager may stand for an earlier release of the controllers
		req.Manager = "someone-else"
	}
	if a.obj, a.err = h.server.Do(req); a.err == nil && h.process != nil {
		tr.changes = append(tr.changes, outsideChange{id: id, ref: refOf(req, a.obj), at: time.Now(), runsBefore: len(h.runs)})
	}
	return a
}

// asPatch turns an update into a merge patch of what the scenario changed in the
// object that it had read.
func (tr *trial) asPatch(req server.Request) (_ server.Request, ok bool) {
	var sent metav1.PartialObjectMetadata
	if req.Verb != "update" || json.Unmarshal(req.Body, &sent) != nil {
		return req, false
	}
	read := tr.shown[objectVersion{refOf(req, nil), sent.ResourceVersion}]
	if read == nil {
		return req, false
	}
	read = read.DeepCopy()
	if sent.Kind == "" { // typed clients send neither
		delete(read.Object, "apiVersion")
		delete(read.Object, "kind")
	}
	patch, err := jsonpatch.CreateMergePatch(snapshot(read), req.Body)
	req.Verb, req.PatchType, req.Body = "patch", types.MergePatchType, patch
	return req, err == nil
}

// before has f called before step n.
func (tr *trial) before(n int, f func()) {
	tr.beforeStep = func(next int) {
		if next == n {
			f()
		}
	}
}

// stopAfter makes step n the last.
func (tr *trial) stopAfter(n int) { tr.before(n+1, tr.markHappened) }

// replaceStep has step n made by another function than send.
func (tr *trial) replaceStep(n int, send func(int, server.Request) answer) {
	tr.aroundStep = func(this int, req server.Request) answer {
		if this != n {
			return tr.send(this, req)
		}
		return send(n, req)
	}
}

// stepWhileDown stops the process for step n.
func (tr *trial) stepWhileDown(n int, send func(int, server.Request) answer) {
	tr.replaceStep(n, func(n int, req server.Request) answer {
		if tr.h.process == nil {
			tr.end()
		}
		tr.markHappened()
		tr.h.Stop()
		a := send(n, req)
		tr.h.Restart()
		return a
	})
}

// sendAndCollect makes a deletion, and does the garbage collector's work for it.
func (tr *trial) sendAndCollect(n int, req server.Request) answer {
	old := tr.existingOrEnd(refOf(req, nil))
	a := tr.send(n, req)
	tr.letReact()
	if removedAny := tr.removeDependents(old.GetUID()); !removedAny {
		tr.end() // then this trial is the same as the one without collection
	}
	return a
}
