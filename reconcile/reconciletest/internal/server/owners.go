package server

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
)

// recreationDelay is how late watches learn that the collector has deleted an object
// which a controller had only just created. A controller whose cache still holds
// a deleted owner creates the dependent again each time that it goes. If that took
// no time, the virtual clock would never move, and the cache never catch up.
const recreationDelay = time.Second

func blocksOwner(ref metav1.OwnerReference) bool {
	return ref.BlockOwnerDeletion != nil && *ref.BlockOwnerDeletion
}

type ownerState int

const (
	ownerPresent ownerState = iota
	ownerGone
	ownerWaiting      // it is being deleted in the foreground, so it waits for its dependents to go
	ownerUnresolvable // its kind is not served, or has namespaces while the dependent has none
)

// findOwner looks for an owner by name, in the dependent's namespace if the owner's
// kind has namespaces. An object of that name with another UID is not the owner.
func (c *collector) findOwner(dependent location, ref metav1.OwnerReference) (location, ownerState) {
	kind := schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupKind()
	resource, served := c.server.findKind(kind)
	if !served || resource.Namespaced && !dependent.store.Namespaced {
		return location{}, ownerUnresolvable
	}
	key := cache.ObjectName{Name: ref.Name}
	if resource.Namespaced {
		key.Namespace = dependent.key.Namespace
	}
	for _, st := range c.server.stores { // each version of the kind has a store of its own
		switch owner := st.objects[key]; {
		case owner == nil || st.GVK().GroupKind() != kind || owner.GetUID() != ref.UID:
		case inForeground(owner):
			return location{st, key}, ownerWaiting
		default:
			return location{st, key}, ownerPresent
		}
	}
	return location{}, ownerGone
}

// checkOwners deletes an object if none of its owners is to stay. If one is, the
// object only loses its references to the others.
func (c *collector) checkOwners(at location, obj *Object) {
	owners := map[ownerState][]types.UID{}
	for _, ref := range obj.GetOwnerReferences() {
		_, state := c.findOwner(at, ref)
		owners[state] = append(owners[state], ref.UID)
	}
	leaving := slices.Concat(owners[ownerGone], owners[ownerWaiting])
	if len(leaving) == 0 || len(owners[ownerUnresolvable]) > 0 {
		return
	}
	if len(owners[ownerPresent]) > 0 {
		c.removeOwners(at, leaving...)
		return
	}
	req := Request{Propagation: new(propagationByFinalizer(obj, metav1.DeletePropagationBackground))}
	if obj == c.newObject {
		req.reportAfter = recreationDelay
	}
	if dependents := c.dependentsOf(obj); len(owners[ownerWaiting]) > 0 && len(dependents) > 0 {
		req.Propagation = new(metav1.DeletePropagationForeground)
		if slices.ContainsFunc(dependents, func(d location) bool { return inForeground(d.object()) }) {
			c.unblockOwners(at) // the references may form a cycle, in which each would wait for the next
		}
	}
	_ = c.server.delete(at.store, req, at.object()) // only preconditions and Admit can refuse a valid delete
}

func (c *collector) removeOwners(at location, uids ...types.UID) {
	c.edit(at, func(obj *Object) {
		obj.SetOwnerReferences(slices.DeleteFunc(obj.GetOwnerReferences(), func(ref metav1.OwnerReference) bool { return slices.Contains(uids, ref.UID) }))
	})
}

func (c *collector) unblockOwners(at location) {
	c.edit(at, func(obj *Object) {
		refs := obj.GetOwnerReferences()
		for i := range refs {
			if blocksOwner(refs[i]) {
				refs[i].BlockOwnerDeletion = new(false)
			}
		}
		obj.SetOwnerReferences(refs)
	})
}

func (c *collector) removeFinalizer(at location, finalizer string) {
	c.edit(at, func(obj *Object) { obj.SetFinalizers(without(obj.GetFinalizers(), finalizer)) })
}

// edit updates an object's metadata. No edit above can make a valid object invalid.
// Should a schema refuse it all the same, the object stays, as with a real collector.
func (c *collector) edit(at location, change func(*Object)) {
	obj := at.object().DeepCopy()
	change(obj)
	if data, err := obj.MarshalJSON(); err == nil {
		_, _ = c.server.update(at.store, Request{Verb: "patch", Key: at.key, Manager: "kube-controller-manager"}, at.object(), data)
	}
}
