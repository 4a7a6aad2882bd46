package reconciletest

import (
	"fmt"
	"slices"

	"github.com/setpoint/setpoint/reconcile/reconciletest/internal/server"
)

func (a *audit) ofCreatedObjects() (all []variation) {
	// Of several objects with one name, the last to be created is deleted.
	lastNeeded := map[server.Ref]int{}
	for _, c := range a.clean.created {
		if c.lastNeeded > 0 && !a.clean.exempt.object(c.ref) {
			lastNeeded[c.ref] = c.lastNeeded
		}
	}
	for ref, n := range lastNeeded {
		p := trialSpec{rehearsed: true, arrange: func(tr *trial) { tr.deleteBefore(n, ref) }}
		story := fmt.Sprintf("someone deleted %s, which the controllers had created, %s", ref, a.clean.steps[n].justBefore())
		specs := a.bothLengths(p, n)
		if a.writesLater(n, ref) { // that step was written for the first object, whose generation it may name
			specs = specs[:1]
		}
		all = append(all, variation{subject: ref.String(), name: deleted, story: story, specs: specs})
		all = append(all, a.ofEditedChild(ref, n)...)
	}
	all = append(all, a.ofTakenNames()...)
	slices.SortStableFunc(all, bySubject)
	return all
}

// ofTakenNames gives someone else an object with each child's name, before the step that led to the child.
func (a *audit) ofTakenNames() (all []variation) {
	done := map[server.Ref]bool{}
	for _, e := range a.clean.effects {
		if e.outside || e.before != nil || e.after == nil || done[e.ref] || e.nextStep == 0 || e.nextStep >= len(a.clean.steps) {
			continue
		}
		done[e.ref] = true
		if len(e.after.GetOwnerReferences()) > 0 && e.after.GetGenerateName() == "" && !a.clean.exempt.object(e.ref) {
			p := trialSpec{arrange: func(tr *trial) { tr.takeName(e.nextStep-1, e.ref, e.after) }}
			story := fmt.Sprintf("someone else had created %s before the controllers could", e.ref)
			all = append(all, variation{subject: e.ref.String(), name: nameTaken, story: story, specs: []trialSpec{p.stoppedEarly()}})
		}
	}
	return all
}

// writesLater reports whether the scenario writes an object in step n or after it.
func (a *audit) writesLater(n int, ref server.Ref) bool {
	return slices.ContainsFunc(a.clean.steps[n:], func(s userStep) bool { return s.target == ref })
}

func (a *audit) ofAddedObjects() (all []variation) {
	done := map[server.Ref]bool{}
	for n, s := range a.clean.steps {
		ref := s.target
		if !s.created || done[ref] || a.clean.exempt.object(ref) {
			continue
		}
		done[ref] = true
		story := fmt.Sprintf("%s arrived after the controllers had dealt with the other objects", ref)
		all = append(all, variation{subject: ref.String(), name: arrivesLast, story: story, specs: a.lateArrivalsOf(n)})

		// If the scenario deletes the object, it can go on as written from there.
		// If not, or if something of the object lives on, its check may well expect the first object's history.
		at := slices.IndexFunc(a.clean.steps[n:], func(s userStep) bool {
			return !s.isWrite() || s.req.Verb == "delete" && s.target == ref
		})
		if at < 0 {
			continue // it was added by the check
		}
		at += n
		p := trialSpec{rehearsed: true, arrange: func(tr *trial) { tr.recreateBefore(at, n) }}
		specs := []trialSpec{p.stoppedEarly()}
		if s := a.clean.steps[at]; s.isWrite() && !s.orphans() && !a.writesLater(at+1, ref) {
			specs = append(specs, p)
		}
		story = fmt.Sprintf("%s was deleted and created again under its name, %s", ref, a.clean.steps[at].justBefore())
		all = append(all, variation{subject: ref.String(), name: recreated, story: story, specs: specs})

		// The scenario's check expects the data that it gave, so only Audit's checks apply.
		before := slices.IndexFunc(a.clean.steps[n:], func(s userStep) bool { return !s.isWrite() || s.req.Verb == "delete" }) + n
		all = append(all, a.undoing(ref, before, a.clean.fieldsWritten(ref, before), false)...)
		if hasData(ref) {
			edit := trialSpec{arrange: func(tr *trial) { tr.editBefore(before, ref) }}
			story = fmt.Sprintf("someone changed the data of %s, %s", ref, a.clean.steps[before].justBefore())
			all = append(all, variation{subject: ref.String(), name: edited, story: story, specs: []trialSpec{edit.stoppedEarly()}})
		}
	}
	return all
}

// lateArrivalsOf holds back the object of step n until the creations that follow it
// are made. The scenario may assert something between those that needs the object,
// so other trials hold it back only until the scenario first waits.
func (a *audit) lateArrivalsOf(n int) (specs []trialSpec) {
	last := n
	for last+1 < len(a.clean.steps) && a.clean.steps[last+1].created {
		last++
	}
	for _, until := range slices.Compact([]int{n, last}) {
		waitsAtOnce := until == n && a.clean.steps[n].running && (last == n || a.clean.steps[n+1].afterWait)
		if waitsAtOnce {
			continue // it is the last to arrive already
		}
		p := trialSpec{rehearsed: true, mayUpsetScenario: until > n, arrange: func(tr *trial) { tr.holdBack(n, until) }}
		specs = append(specs, a.bothLengths(p, until+1)...)
	}
	return specs
}
