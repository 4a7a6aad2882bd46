package reconciletest

import (
	"fmt"
	"slices"

	"github.com/setpoint/setpoint/reconcile/reconciletest/internal/server"
)

// ofCleanups takes away each object that the cleanup of step n might need. The deletion of a
// namespace does that to all its objects at once, and a foreground deletion to the children.
func (a *audit) ofCleanups(n int, subject, step string) (all []variation) {
	clean := a.clean
	s := clean.steps[n]
	if s.req.Verb != "delete" || s.found == nil || len(s.found.GetFinalizers()) == 0 || s.orphans() ||
		n+1 == len(clean.steps) || clean.steps[n+1].objects[s.target] != nil {
		return nil // nothing is cleaned up, or it takes more than this step
	}
	if !clean.exempt.object(s.target) {
		p := trialSpec{rehearsed: true, arrange: func(tr *trial) { tr.deleteSlowly(n) }}
		all = append(all, variation{subject: subject, name: lingers, story: step + " was held up by someone else's finalizer, over a restart", specs: []trialSpec{p}})
	}
	vary := func(ref server.Ref, name, story string, specs ...trialSpec) {
		if s.objects[ref] != nil && !clean.exempt.object(ref) && !slices.ContainsFunc(all, func(v variation) bool { return v.name == name && v.detail == ref.String() }) {
			all = append(all, variation{subject: subject, name: name, detail: ref.String(), story: fmt.Sprintf(story, ref, step), specs: specs})
		}
	}
	deletingFirst := func(ref server.Ref, then func(*trial)) trialSpec {
		return trialSpec{rehearsed: true, arrange: func(tr *trial) { tr.deleteFirst(n, ref, then) }}
	}
	const story = "%s was deleted just before %s whose cleanup might need it"
	for added, first := range clean.steps[:n] {
		ref := first.target
		if !first.created || ref.Resource == s.target.Resource || ref.Resource.Resource == "namespaces" {
			continue
		}
		vary(ref, deletedFirst, story, deletingFirst(ref, (*trial).inspectAndEnd))
		if !slices.ContainsFunc(clean.effects, func(e effect) bool { return e.ref == ref }) { // the cleanup may be meant to change it
			vary(ref, returnsLate, story+", and was created again after it", deletingFirst(ref, func(tr *trial) { tr.restore(added, s.objects[ref]) }))
		}
	}
	for _, c := range clean.created {
		if !slices.Contains(c.madeFor, s.target) {
			continue
		}
		then := (*trial).inspectAndEnd
		if clean.steps[n+1].objects[c.ref] == nil { // it goes anyway, so the scenario's check still holds
			then = func(*trial) {}
		}
		vary(c.ref, deletedFirst, story, deletingFirst(c.ref, then))
	}
	slices.SortStableFunc(all, bySubject)
	return all
}

// deleteFirst deletes an object together with step n, so that no run comes between the two.
func (tr *trial) deleteFirst(n int, ref server.Ref, then func(*trial)) {
	tr.replaceStep(n, func(n int, req server.Request) answer {
		tr.settleOrEnd()
		target := refOf(req, nil)
		owner := tr.existingOrEnd(target)
		tr.existingOrEnd(ref)
		tr.markHappened()
		tr.remove(ref)
		a := tr.send(n, req)
		tr.expect = func(bool) string {
			if obj := tr.h.server.Peek(target); obj != nil && obj.GetUID() == owner.GetUID() {
				return fmt.Sprintf("%s is never deleted: it keeps the finalizers %q.\nLikely cause: %s.", target, obj.GetFinalizers(), likelyCauses[tr.variation.name])
			}
			return ""
		}
		then(tr)
		return a
	})
}

const othersFinalizer = "reconciletest.example/someone-else"

// deleteSlowly has someone else's finalizer hold the object that step n deletes, until a new process has seen it.
func (tr *trial) deleteSlowly(n int) {
	tr.replaceStep(n, func(n int, req server.Request) answer {
		h, target := tr.h, refOf(req, nil)
		tr.settleOrEnd()
		obj := tr.existingOrEnd(target).DeepCopy()
		obj.SetFinalizers(append(obj.GetFinalizers(), othersFinalizer))
		if tr.change(server.Request{Verb: "update", Resource: target.Resource, Key: target.Key, Body: snapshot(obj)}, "Audit").err != nil {
			tr.end()
		}
		tr.markHappened()
		tr.settleOrEnd()
		a := tr.send(n, req)
		tr.settleOrEnd()
		h.Restart()
		tr.settleOrEnd()
		if !tr.undo(target, fieldChange{path: []string{"metadata", "finalizers", "0"}, isItem: true, after: othersFinalizer}) {
			tr.expect = func(bool) string {
				return fmt.Sprintf("someone else's finalizer was removed from %s.\nLikely cause: the function replaces the list of finalizers, where it should add or remove its own.", target)
			}
			tr.inspectAndEnd()
		}
		return a
	})
}

// restore creates the object of step added again, once the controllers have had to do without it.
func (tr *trial) restore(added int, latest *server.Object) {
	tr.h.Advance(faultDuration)
	if tr.change(createAgain(tr.steps[added], latest), "Audit").err != nil {
		tr.end()
	}
	tr.allowRecovery(nil)
}
