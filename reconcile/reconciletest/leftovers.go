package reconciletest

import (
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/reconcile/reconciletest/internal/server"
)

func (tr *trial) checkLeftovers() string {
	tr.h.mu.Lock()
	created := slices.Clone(tr.created)
	tr.h.mu.Unlock()
	for _, c := range created {
		if cause := tr.whyLeftBehind(c); cause != "" && !tr.isStillWanted(c) {
			return fmt.Sprintf("%s was left behind. Controller %q created it for %s, which is gone.\nLikely cause: %s.\n%s",
				c.ref, c.run.Controller, c.madeFor[0], cause, exemptHint(c.ref))
		}
	}
	return ""
}

// whyLeftBehind returns "" unless the object has outlived what it was made for, and
// would do so in a cluster with a garbage collector too.
func (tr *trial) whyLeftBehind(c *creation) string {
	obj := tr.h.server.Peek(c.ref)
	if obj == nil || obj.GetUID() != c.uid || !tr.areGone(c.madeFor) || tr.exempt.object(c.ref) {
		return ""
	}
	if obj.GetDeletionTimestamp() != nil {
		if i := slices.IndexFunc(c.finalizers, func(f string) bool { return slices.Contains(obj.GetFinalizers(), f) }); i >= 0 {
			return fmt.Sprintf("it was created with the finalizer %q, which nothing removes", c.finalizers[i])
		}
		return ""
	}
	if len(c.owners) == 0 {
		return "it has no owner reference. Set one, and keep it in updates. Where none is allowed, as across namespaces, delete the object under a finalizer"
	}
	for _, owner := range c.owners {
		if problem := tr.ownerProblem(c.ref, owner); problem != "" {
			return problem
		}
	}
	return ""
}

func (tr *trial) areGone(objects []server.Ref) bool {
	return len(objects) > 0 && !slices.ContainsFunc(objects, func(ref server.Ref) bool { return tr.h.server.Peek(ref) != nil })
}

// ownerProblem says why the garbage collector cannot act on a reference, or "".
func (tr *trial) ownerProblem(child server.Ref, owner metav1.OwnerReference) string {
	kind := schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind()
	resource, ok := tr.h.server.Find(func(r server.Resource) bool { return r.GVK().GroupKind() == kind })
	switch {
	case !ok:
		return fmt.Sprintf("its owner reference names the kind %s, which the server does not have, so the garbage collector cannot look the owner up", kind)
	case resource.Namespaced && child.Key.Namespace == "":
		return "it is cluster-scoped and its owner is not, so the garbage collector ignores the reference. Delete it under a finalizer"
	}
	return ""
}

// isStillWanted finds out whether other keys share the object: if so, they put it back.
func (tr *trial) isStillWanted(c *creation) bool {
	tr.remove(c.ref)
	tr.settleWithin(retryPatience)
	tr.restart()
	obj := tr.h.server.Peek(c.ref)
	return obj != nil && obj.GetUID() != c.uid
}

// checkLeftFields reports a field that the controllers added to someone else's object, for an object that is gone.
func (tr *trial) checkLeftFields() string {
	tr.h.mu.Lock()
	effects := slices.DeleteFunc(slices.Clone(tr.effects), func(e effect) bool { return !e.isForOthers() || tr.hasCreated(e.ref) })
	tr.h.mu.Unlock()
	var added []string
	for _, e := range effects {
		obj := tr.h.server.Peek(e.ref)
		if obj == nil || obj.GetUID() != e.after.GetUID() || tr.exempt.object(e.ref) || len(e.after.GetOwnerReferences()) > len(e.before.GetOwnerReferences()) {
			continue // the last is an adoption, which makes it a child
		}
		for _, c := range tr.fieldsOf(e) {
			if name := e.ref.String() + " " + c.name; c.before == nil {
				added = append(added, name)
			} else if !slices.Contains(added, name) {
				continue // the field was there before the controllers came
			}
			if c.before = nil; tr.areGone(e.madeFor) && c.findIn(obj) != nil && !isOwnedByOneOf(e.after, e.madeFor) && !tr.isFieldStillWanted(e.ref, c) {
				return fmt.Sprintf("%s was left behind in %s. Controller %q put it there for %s, which is gone.\n"+
					"Likely cause: the cleanup does not take it out, or looks only where the last spec points. children.Patches does both.\n%s",
					c.name, e.ref, e.run.Controller, e.madeFor[0], exemptFieldHint(e.ref, c))
			}
		}
	}
	return ""
}

func isOwnedByOneOf(obj *server.Object, owners []server.Ref) bool {
	for _, reference := range obj.GetOwnerReferences() {
		if slices.ContainsFunc(owners, func(owner server.Ref) bool { return owner.Key.Name == reference.Name }) {
			return true
		}
	}
	return false
}

// isFieldStillWanted finds out whether other keys share the field: if so, they put it back.
func (tr *trial) isFieldStillWanted(ref server.Ref, c fieldChange) bool {
	if !tr.undo(ref, c) {
		return true
	}
	tr.settleWithin(retryPatience)
	tr.restart()
	obj := tr.h.server.Peek(ref)
	return obj == nil || c.findIn(obj) != nil || !c.isItem && valueAt(obj.Object, c.path) != nil
}
