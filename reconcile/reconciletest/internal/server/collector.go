package server

import (
	"cmp"
	"maps"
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

// collector is the garbage collector. A real one works in the background. This one
// finishes at the end of each request, under the server's lock, so that a test
// never has to wait for it. The methods run and notice do nothing on a nil collector.
type collector struct {
	server     *Server
	dependents map[types.UID]map[location]bool // by the UID in an owner reference
	queue      []location                      // objects to examine
	newObject  *Object                         // what a controller has created in this request, if anything
}

// location is where an object is, or was, stored.
type location struct {
	store *store
	key   cache.ObjectName
}

func (l location) object() *Object { return l.store.objects[l.key] }

// CollectGarbage starts the garbage collector, if it has not been started. It deals
// with the objects that are already there too.
func (s *Server) CollectGarbage() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.collector == nil {
		s.collector = &collector{server: s, dependents: map[types.UID]map[location]bool{}}
		s.collector.examineAll()
	}
}

func (c *collector) examineAll() {
	for _, st := range c.server.sortedStores() {
		for _, obj := range st.list(everything) {
			c.notice(location{st, cache.MetaObjectToName(obj)}, obj, obj)
		}
	}
	c.run()
}

// notice takes note of a change, and queues the objects that it may affect.
func (c *collector) notice(at location, before, after *Object) {
	if c == nil {
		return
	}
	if before != nil {
		for _, ref := range before.GetOwnerReferences() {
			delete(c.dependents[ref.UID], at)
			if owner, state := c.findOwner(at, ref); state == ownerWaiting {
				c.queue = append(c.queue, owner) // it may have waited for just this object
			}
		}
	}
	if after != nil {
		for _, ref := range after.GetOwnerReferences() {
			if c.dependents[ref.UID] == nil {
				c.dependents[ref.UID] = map[location]bool{}
			}
			c.dependents[ref.UID][at] = true
		}
	}
	if after == nil || waitsFor(after, metav1.FinalizerDeleteDependents) {
		c.queue = append(c.queue, c.dependentsOf(cmp.Or(after, before))...)
	}
	c.queue = append(c.queue, at)
}

// dependentsOf has a fixed order, so that each run of a scenario has the same events.
func (c *collector) dependentsOf(owner *Object) []location {
	return slices.SortedFunc(maps.Keys(c.dependents[owner.GetUID()]), func(a, b location) int {
		return cmp.Or(cmp.Compare(a.store.GVR.Resource, b.store.GVR.Resource), cmp.Compare(a.store.GVR.Group, b.store.GVR.Group), compareKeys(a.key, b.key))
	})
}

// waitsFor reports whether an object is being deleted, and held by the finalizer.
func waitsFor(obj *Object, finalizer string) bool {
	return obj.GetDeletionTimestamp() != nil && slices.Contains(obj.GetFinalizers(), finalizer)
}

// run examines objects until none is queued.
func (c *collector) run() {
	if c == nil {
		return
	}
	for len(c.queue) > 0 {
		at := c.queue[0]
		c.queue = c.queue[1:]
		switch obj := at.object(); {
		case obj == nil:
		case waitsFor(obj, metav1.FinalizerOrphanDependents):
			for _, dependent := range c.dependentsOf(obj) {
				c.removeOwners(dependent, obj.GetUID())
			}
			c.removeFinalizer(at, metav1.FinalizerOrphanDependents)
		case waitsFor(obj, metav1.FinalizerDeleteDependents):
			if !c.isBlocked(obj) {
				c.removeFinalizer(at, metav1.FinalizerDeleteDependents)
			}
		case obj.GetDeletionTimestamp() == nil:
			c.checkOwners(at, obj)
		}
	}
	c.newObject = nil
}

// isBlocked reports whether a dependent has blockOwnerDeletion for this owner.
func (c *collector) isBlocked(owner *Object) bool {
	for dependent := range c.dependents[owner.GetUID()] {
		for _, ref := range dependent.object().GetOwnerReferences() {
			if ref.UID == owner.GetUID() && blocksOwner(ref) {
				return true
			}
		}
	}
	return false
}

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
		case waitsFor(owner, metav1.FinalizerDeleteDependents):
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
		if slices.ContainsFunc(dependents, func(d location) bool { return waitsFor(d.object(), metav1.FinalizerDeleteDependents) }) {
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
