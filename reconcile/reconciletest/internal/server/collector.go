package server

import (
	"cmp"
	"maps"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
)

// collector is the garbage collector. A real one works in the background. This one
// finishes at the end of each request, under the server's lock, so that a test
// never has to wait for it. The methods run and notice do nothing on a nil collector.
type collector struct {
	server     *Server
	dependents map[types.UID]map[location]bool // by the UID in an owner reference
	queue      []location                      // objects to examine
	queued     map[location]bool               // the same, as a set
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
		s.collector = &collector{server: s, dependents: map[types.UID]map[location]bool{}, queued: map[location]bool{}}
		s.collector.examineAll()
	}
}

func (c *collector) examineAll() {
	for _, st := range c.server.sortedStores() {
		for _, obj := range st.list(everything) {
			c.notice(location{st, cache.MetaObjectToName(obj)}, nil, obj)
		}
	}
	c.run()
}

// notice takes note of a change, and queues the objects that a real collector
// would look at. before is nil for a creation, and after for a removal.
func (c *collector) notice(at location, before, after *Object) {
	if c == nil {
		return
	}
	if was, is := ownersOf(before), ownersOf(after); !reflect.DeepEqual(was, is) {
		c.changeOwners(at, was, is)
	}
	if after == nil || inForeground(after) && !inForeground(before) {
		c.enqueue(c.dependentsOf(cmp.Or(after, before))...)
	}
	if after != nil && after.GetDeletionTimestamp() != nil {
		c.enqueue(at)
	}
}

func (c *collector) changeOwners(at location, was, is []metav1.OwnerReference) {
	for _, ref := range was {
		delete(c.dependents[ref.UID], at)
		if owner, state := c.findOwner(at, ref); state == ownerWaiting {
			c.enqueue(owner) // it may have waited for just this object
		}
	}
	for _, ref := range is {
		if c.dependents[ref.UID] == nil {
			c.dependents[ref.UID] = map[location]bool{}
		}
		c.dependents[ref.UID][at] = true
		if _, state := c.findOwner(at, ref); state == ownerGone {
			c.enqueue(at)
		}
	}
}

func (c *collector) enqueue(locations ...location) {
	for _, at := range locations {
		if !c.queued[at] {
			c.queued[at], c.queue = true, append(c.queue, at)
		}
	}
}

func ownersOf(obj *Object) []metav1.OwnerReference {
	if obj == nil {
		return nil
	}
	return obj.GetOwnerReferences()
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

// inForeground reports whether an object's deletion waits for its dependents.
func inForeground(obj *Object) bool {
	return obj != nil && waitsFor(obj, metav1.FinalizerDeleteDependents)
}

// run examines objects until none is queued.
func (c *collector) run() {
	if c == nil {
		return
	}
	for len(c.queue) > 0 {
		at := c.queue[0]
		c.queue = c.queue[1:]
		delete(c.queued, at)
		switch obj := at.object(); {
		case obj == nil:
		case waitsFor(obj, metav1.FinalizerOrphanDependents):
			for _, dependent := range c.dependentsOf(obj) {
				c.removeOwners(dependent, obj.GetUID())
			}
			c.removeFinalizer(at, metav1.FinalizerOrphanDependents)
		case inForeground(obj):
			c.finishForeground(at, obj)
		case obj.GetDeletionTimestamp() == nil:
			c.checkOwners(at, obj)
		}
	}
	c.newObject = nil
}

// finishForeground lets an owner go once no dependent has blockOwnerDeletion for it.
func (c *collector) finishForeground(at location, owner *Object) {
	blockers := slices.DeleteFunc(c.dependentsOf(owner), func(dependent location) bool {
		return !slices.ContainsFunc(ownersOf(dependent.object()), func(ref metav1.OwnerReference) bool { return ref.UID == owner.GetUID() && blocksOwner(ref) })
	})
	if len(blockers) == 0 {
		c.removeFinalizer(at, metav1.FinalizerDeleteDependents)
	}
	for _, blocker := range blockers {
		if blocker.object().GetDeletionTimestamp() == nil { // it came after the owner's deletion began
			c.enqueue(blocker)
		}
	}
}
