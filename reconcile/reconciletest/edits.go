package reconciletest

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing/synctest"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/reconcile/reconciletest/internal/server"
)

// maxEditedFields is how many fields of one object get a variation.
const maxEditedFields = 3

// fieldsWritten returns the fields of an object that runs for other objects had set before step n, each
// with its last change. It leaves out the object's creation, its status and what is exempt.
func (tr *trial) fieldsWritten(ref server.Ref, n int) (fields []fieldChange) {
	for _, e := range tr.effects {
		if e.ref != ref || e.nextStep > n || !e.isForOthers() {
			continue
		}
		for _, c := range tr.fieldsOf(e) {
			fields = append(slices.DeleteFunc(fields, func(older fieldChange) bool { return slices.Equal(older.path, c.path) }), c)
		}
	}
	return fields
}

func (tr *trial) fieldsOf(e effect) []fieldChange {
	return slices.DeleteFunc(changesIn(tr.content(e.ref, e.before), tr.content(e.ref, e.after), fieldChange{}), func(c fieldChange) bool {
		return c.isUnder("status") || c.name == "metadata.ownerReferences"
	})
}

// ofEditedChild edits a child before step n.
//
// Audit cannot know which of a child's fields the controllers keep, nor which values are valid. But
// if they have changed a field in this story, they keep it, and its earlier value was valid.
func (a *audit) ofEditedChild(ref server.Ref, n int) []variation {
	fields := slices.DeleteFunc(a.clean.fieldsWritten(ref, n), func(c fieldChange) bool { return c.before == nil || c.isUnder("metadata") })
	if len(fields) > 0 || !hasData(ref) {
		return a.undoing(ref, n, fields, true)
	}
	p := trialSpec{arrange: func(tr *trial) { tr.editBefore(n, ref) }}
	story := fmt.Sprintf("someone changed the data of %s, which the controllers had created, %s", ref, a.clean.steps[n].justBefore())
	return []variation{{subject: ref.String(), name: fieldEdited, story: story, specs: []trialSpec{p.stoppedEarly()}}}
}

// undoing takes back each of some fields before step n.
func (a *audit) undoing(ref server.Ref, n int, fields []fieldChange, mustReturn bool) (all []variation) {
	fields = slices.CompactFunc(fields, func(a, b fieldChange) bool { return a.name == b.name })
	for _, c := range fields[:min(len(fields), maxEditedFields)] {
		p := trialSpec{arrange: func(tr *trial) { tr.undoBefore(n, ref, c, mustReturn) }}
		story := fmt.Sprintf("someone undid the controllers' change of %s in %s, %s", c.name, ref, a.clean.steps[n].justBefore())
		all = append(all, variation{subject: ref.String(), name: fieldEdited, detail: c.name, story: story, specs: []trialSpec{p.stoppedEarly()}})
	}
	return all
}

func (tr *trial) undoBefore(n int, ref server.Ref, c fieldChange, mustReturn bool) {
	tr.before(n, func() {
		tr.settleOrEnd()
		old := tr.existingOrEnd(ref)
		if !tr.undo(ref, c) {
			tr.end()
		}
		tr.markHappened()
		tr.expect = func(settled bool) string {
			obj := tr.h.server.Peek(ref)
			if !mustReturn || !settled || obj == nil || obj.GetUID() != old.GetUID() || !reflect.DeepEqual(valueAt(obj.Object, c.path), c.before) {
				return ""
			}
			return fmt.Sprintf("%s of %s was not repaired: it is still %v, where the controllers had set %v.\nLikely cause: %s.\n%s",
				c.name, ref, c.before, c.after, likelyCauses[fieldEdited], exemptFieldHint(ref, c))
		}
	})
}

// othersKey is the name of someone else's label, annotation or entry of data.
const othersKey = "reconciletest.someone-else"

// marksFor returns the maps of an object to which someone else adds a key in the middle of a run. The data
// of a ConfigMap or Secret is among them if it is shared: a write to it has left another's key as it was.
func (a *audit) marksFor(ref server.Ref) [][]string {
	marks := [][]string{{"metadata", "labels"}, {"metadata", "annotations"}}
	for _, e := range a.clean.effects {
		if e.ref != ref || !hasData(ref) || !e.isForOthers() {
			continue
		}
		before, _ := e.before.Object["data"].(map[string]any)
		after, _ := e.after.Object["data"].(map[string]any)
		for key, value := range before {
			if after[key] == value && !maps.Equal(before, after) {
				return append(marks, []string{"data"})
			}
		}
		break // a later write may find keys of its own
	}
	return marks
}

// labelMidRun marks objects while a run is held just before a write. The rest of the scenario is not needed.
func (tr *trial) labelMidRun(write callID, objects []server.Ref) {
	p := tr.pauseAt(write, pauseBefore)
	tr.whenIdle = func() {
		if !p.holding() {
			return
		}
		uids := map[server.Ref]types.UID{}
		for _, ref := range objects {
			patch := &server.Object{Object: map[string]any{}}
			for _, path := range tr.audit.marksFor(ref) {
				_ = unstructured.SetNestedField(patch.Object, "true", append(path, othersKey)...) // it is valid base64 too
			}
			if a := tr.change(server.Request{Verb: "patch", Resource: ref.Resource, Key: ref.Key, PatchType: types.MergePatchType, Body: snapshot(patch)}, "Audit"); a.err == nil {
				uids[ref] = a.obj.GetUID()
			}
		}
		tr.markHappened()
		tr.expect = func(bool) string { return tr.checkMarks(objects, uids) }
		synctest.Wait()
		p.release()
		tr.inspectAndEnd()
	}
}

func (tr *trial) checkMarks(objects []server.Ref, uids map[server.Ref]types.UID) string {
	for _, ref := range objects {
		obj := tr.h.server.Peek(ref)
		for _, path := range tr.audit.marksFor(ref) {
			if obj != nil && obj.GetUID() == uids[ref] && valueAt(obj.Object, append(path, othersKey)) == nil {
				return fmt.Sprintf("someone else's key was removed from %s of %s.\nLikely cause: %s.\n%s", strings.Join(path, "."), ref, likelyCauses[labelled], exemptHint(ref))
			}
		}
	}
	return ""
}
