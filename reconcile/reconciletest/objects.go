package reconciletest

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/reconciletest/internal/server"
)

// deleteBefore deletes an object that the controllers created, before step n.
func (tr *trial) deleteBefore(n int, ref server.Ref) {
	tr.before(n, func() {
		tr.settleOrEnd()
		old := tr.existingOrEnd(ref)
		tr.markHappened()
		reacted := tr.watchForReaction()
		tr.expect = func(bool) string {
			if reacted() {
				return ""
			}
			return fmt.Sprintf("the controllers neither put %s back nor reported its loss.\nLikely cause: %s.\n%s", ref, likelyCauses[deleted], exemptHint(ref))
		}
		tr.remove(ref)
		tr.removeDependents(old.GetUID())
		tr.allowRecovery(func() bool {
			obj := tr.h.server.Peek(ref)
			return obj != nil && obj.GetUID() != old.GetUID()
		})
	})
}

// takeName creates a copy of a child, with none of its metadata, together with step n. The
// controllers must not make it theirs, since it would then be deleted with its owner.
func (tr *trial) takeName(n int, ref server.Ref, child *server.Object) {
	tr.replaceStep(n, func(n int, req server.Request) answer {
		h, stranger := tr.h, child.DeepCopy()
		stranger.Object["metadata"] = map[string]any{"name": ref.Key.Name}
		created := tr.change(server.Request{Verb: "create", Resource: ref.Resource, Key: ref.Key, Body: snapshot(stranger)}, "Audit")
		if created.err != nil {
			tr.end()
		}
		tr.markHappened()
		tr.expect = func(bool) string {
			obj := h.server.Peek(ref)
			untouched := obj != nil && obj.GetUID() == created.obj.GetUID() && len(obj.GetOwnerReferences()) == 0
			onPurpose := slices.ContainsFunc(h.Runs(), func(r reconcile.Result) bool { // package children adopts only if it is told to
				return slices.ContainsFunc(r.Actions, func(a reconcile.Action) bool { return a.Key == ref.Key && a.Kind == child.GetKind() })
			})
			if untouched || onPurpose {
				return ""
			}
			return fmt.Sprintf("someone else's %s was adopted or deleted.\nLikely cause: %s.", ref, likelyCauses[nameTaken])
		}
		tr.whenIdle = func() { // which may be only after Start
			tr.whenIdle = nil
			tr.inspectAndEnd()
		}
		return tr.send(n, req)
	})
}

func hasData(ref server.Ref) bool {
	return ref.Resource.Group == "" && (ref.Resource.Resource == "secrets" || ref.Resource.Resource == "configmaps")
}

// editBefore adds a newline to each value of a Secret or a ConfigMap, before step n.
// That changes the data, and leaves it valid in most formats.
func (tr *trial) editBefore(n int, ref server.Ref) {
	tr.before(n, func() {
		tr.settleOrEnd()
		obj := tr.existingOrEnd(ref).DeepCopy()
		data, _, _ := unstructured.NestedStringMap(obj.Object, "data")
		for key, value := range data {
			data[key] = value + "\n"
			if ref.Resource.Resource == "secrets" {
				plain, _ := base64.StdEncoding.DecodeString(value) // the server has encoded it
				data[key] = base64.StdEncoding.EncodeToString(append(plain, '\n'))
			}
		}
		err := unstructured.SetNestedStringMap(obj.Object, data, "data")
		if immutable, _ := obj.Object["immutable"].(bool); immutable || len(data) == 0 || err != nil || tr.change(server.Request{Verb: "update", Resource: ref.Resource, Key: ref.Key, Body: snapshot(obj)}, "Audit").err != nil {
			tr.end()
		}
		tr.markHappened()
	})
}

// recreateBefore deletes the object that the scenario added in step added, and
// creates it again, before step n.
func (tr *trial) recreateBefore(n, added int) {
	tr.before(n, func() {
		h, first := tr.h, tr.steps[added]
		tr.settleOrEnd()
		old := tr.existingOrEnd(first.target)

		// If no finalizer holds the object, no run gets to see that it was gone.
		tr.remove(first.target)
		if h.server.Peek(first.target) != nil {
			tr.allowRecovery(func() bool { return h.server.Peek(first.target) == nil })
			if h.server.Peek(first.target) != nil {
				tr.end() // the finalizer waits for something that the scenario does later, or never
			}
		}
		tr.removeDependents(old.GetUID())
		if tr.change(createAgain(first, old), "Audit").err != nil {
			tr.end()
		}
		tr.markHappened()
		tr.allowRecovery(nil)
	})
}

// createAgain returns the request of a user who creates an object anew: it has its
// latest spec and labels, and otherwise only what the user first sent.
func createAgain(first userStep, latest *server.Object) server.Request {
	sent := &server.Object{}
	_ = json.Unmarshal(first.req.Body, &sent.Object) // an apply in YAML leaves it empty
	obj := latest.DeepCopy()
	delete(obj.Object, "metadata")
	delete(obj.Object, "status")
	if status, ok := sent.Object["status"]; ok {
		obj.Object["status"] = status
	}
	obj.SetNamespace(latest.GetNamespace())
	obj.SetName(latest.GetName())
	obj.SetLabels(latest.GetLabels())
	obj.SetFinalizers(sent.GetFinalizers())
	obj.SetAnnotations(sent.GetAnnotations())
	obj.SetOwnerReferences(sent.GetOwnerReferences())
	return server.Request{Verb: "create", Resource: first.target.Resource, Key: first.target.Key, Body: snapshot(obj), KeepStatus: first.req.KeepStatus}
}

// holdBack keeps the object of step n from the server until step until has been
// made, and the scenario then waits or reads. It comes sooner if the scenario needs it.
func (tr *trial) holdBack(n, until int) {
	h := tr.h
	var held *server.Request
	var uid []byte
	deliver := func() {
		if held == nil {
			return
		}
		if h.process == nil {
			tr.end()
		}
		req := *held
		held = nil
		tr.settleWithin(faultDuration) // they may be failing for want of the object
		if tr.change(req, "the scenario").err != nil {
			tr.end() // the controllers have made an object of that name
		}
		tr.markHappened()
		tr.allowRecovery(nil)
	}
	othersAreThere := func() bool { return len(tr.steps) > until && h.process != nil }

	tr.aroundStep = func(this int, req server.Request) answer {
		if this != n {
			if req.Verb != "create" || bytes.Contains(req.Body, uid) { // it may name the object as its owner
				deliver()
			}
			return tr.send(this, req)
		}
		dryRun := req
		dryRun.DryRun = true
		obj, err := h.server.Do(dryRun)
		if err != nil || obj == nil {
			tr.end()
		}
		held = &server.Request{Verb: "create", Resource: req.Resource, Key: refOf(req, obj).Key, Body: snapshot(obj), KeepStatus: req.KeepStatus, KeepUID: true}
		uid = []byte(obj.GetUID())
		obj.SetResourceVersion("1") // older than any object, so that an update is repeated as a patch
		return answer{obj: obj}
	}
	tr.beforeStep = func(next int) {
		if !tr.audit.clean.steps[next].created {
			deliver()
		}
	}
	tr.beforeRead = func(req server.Request) {
		if othersAreThere() || held != nil && req.Resource == held.Resource && (req.Verb == "list" || req.Key == held.Key) {
			deliver()
		}
	}
	tr.beforeWait = func(settle bool) (waited bool) {
		if held != nil && settle && !othersAreThere() {
			tr.settleWithin(faultDuration)
			return true
		}
		deliver()
		return false
	}
}

func (tr *trial) existingOrEnd(ref server.Ref) *server.Object {
	obj := tr.h.server.Peek(ref)
	if obj == nil || obj.GetDeletionTimestamp() != nil {
		tr.end()
	}
	return obj
}

func (tr *trial) settleOrEnd() {
	if tr.h.process == nil {
		tr.end()
	}
	tr.settleWithin(retryPatience)
}

func (tr *trial) remove(ref server.Ref) {
	tr.change(server.Request{Verb: "delete", Resource: ref.Resource, Key: ref.Key}, "Audit")
}

// removeDependents does the garbage collector's work for a deleted object,
// because the scenario may not have called CollectGarbage.
func (tr *trial) removeDependents(owner types.UID) (removedAny bool) {
	all := tr.h.server.All()
	exists := map[types.UID]bool{}
	for _, obj := range all {
		exists[obj.GetUID()] = true
	}
	for _, ref := range slices.SortedFunc(maps.Keys(all), server.CompareRefs) {
		obj := all[ref]
		owners := obj.GetOwnerReferences()
		if slices.ContainsFunc(owners, func(o metav1.OwnerReference) bool { return o.UID == owner }) &&
			!slices.ContainsFunc(owners, func(o metav1.OwnerReference) bool { return exists[o.UID] }) {
			tr.remove(ref)
			tr.removeDependents(obj.GetUID())
			removedAny = true
		}
	}
	return removedAny
}

// allowRecovery lets the controllers deal with what Audit has just done. A patient
// trial also waits for their timers: until recovered says so, or for all of its
// patience if that is nil.
func (tr *trial) allowRecovery(recovered func() bool) {
	tr.settleWithin(retryPatience)
	for end := time.Now().Add(timerPatience); tr.patient && time.Now().Before(end) && (recovered == nil || !recovered()); {
		tr.h.Advance(10 * time.Second)
	}
}
