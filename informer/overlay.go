package informer

import (
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/client-go/tools/cache"
)

// overlay lays the replies to this process's writes over the store, until the
// store's own resourceVersion has passed them. The alternative, making reads
// wait for the watch, costs a round trip for every write and can stall for a
// minute on a write outside the selector.
type overlay[T Object] struct {
	store    cache.Indexer
	filled   func() bool
	selected selection

	mu      sync.RWMutex
	entries map[Key]*entry[T]
	lost    []T // objects that readers saw, and that no watch event will take back
}

// fate is what we know about a UID beyond the last version that we saw of it.
// Deletions come with no resourceVersion of their own, so they last until the
// store shows them.
type fate int

const (
	alive    fate = iota
	deleting      // Delete succeeded; finalizers may hold the object
	deleted       // its last finalizer is gone, and so is the object
)

type entry[T Object] struct {
	obj      T
	fate     fate
	at       time.Time
	selected bool // obj matches the informer's selectors
	seen     bool // the store has held this version or a later one, so the watch will report its end
	void     bool // the whole kind has been removed since
}

// older reports whether version a is known to come before b.
func older(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return err == nil && order < 0
}

func (o *overlay[T]) stored(key Key) (obj T, found bool) {
	item, _, _ := o.store.GetByKey(key.String()) // the in-memory store never fails
	obj, found = item.(T)
	return obj, found
}

// resolve returns what key reads as, and whether e still has a say in that.
func (o *overlay[T]) resolve(key Key, e *entry[T]) (obj T, found, needed bool) {
	// The version first, so that the object is at least as new as it says.
	filled, version := o.filled(), o.store.LastStoreSyncResourceVersion()
	obj, found = o.stored(key)
	if e == nil || e.void {
		return obj, found, false
	}
	written := e.obj.GetResourceVersion()
	behind := !filled || version == absentVersion || older(version, written)
	if behind && (!found || older(obj.GetResourceVersion(), written)) {
		obj, found = e.obj, e.selected && (found || !o.selected.followsWatch)
		needed = true
	}
	if !found || obj.GetUID() != e.obj.GetUID() {
		return obj, found, needed
	}
	switch {
	case e.fate == deleted:
		return obj, false, true
	case e.fate == deleting && obj.GetDeletionTimestamp() == nil:
		obj = deepCopy(obj)
		obj.SetDeletionTimestamp(&metav1.Time{Time: e.at.Truncate(time.Second)})
		return obj, true, true
	}
	return obj, true, needed
}

func (o *overlay[T]) get(key Key) (T, bool) {
	o.mu.RLock()
	defer o.mu.RUnlock()
	obj, found, _ := o.resolve(key, o.entries[key])
	return obj, found
}

// list corrects the result of a query on the store. match is the same query,
// for one object.
func (o *overlay[T]) list(query func(cache.Indexer) []any, match func(T) bool) []T {
	o.mu.RLock()
	items := query(o.store)
	objs := make([]T, 0, len(items))
	for _, item := range items {
		if obj := item.(T); o.entries[cache.MetaObjectToName(obj)] == nil {
			objs = append(objs, obj)
		}
	}
	var overlaid []T
	for key, e := range o.entries {
		if obj, found, _ := o.resolve(key, e); found {
			overlaid = append(overlaid, obj)
		}
	}
	o.mu.RUnlock()

	for _, obj := range overlaid {
		if match(obj) {
			objs = append(objs, obj)
		}
	}
	return objs
}

// put records a version of an object, which the overlay now owns. Replies to
// concurrent writes may arrive in any order.
func (o *overlay[T]) put(obj T, f fate, selected bool) {
	key := cache.MetaObjectToName(obj)
	next := &entry[T]{obj: obj, fate: f, at: time.Now(), selected: selected}

	o.mu.Lock()
	defer o.mu.Unlock()
	if last := o.entries[key]; last != nil && !last.void {
		newer := older(last.obj.GetResourceVersion(), obj.GetResourceVersion())
		switch {
		case last.obj.GetUID() == obj.GetUID():
			next.fate = max(f, last.fate)
			if !newer {
				next.obj, next.selected, next.seen = last.obj, last.selected, last.seen
			}
		case newer:
			o.drop(key, last)
		default:
			return
		}
	} else if _, _, needed := o.resolve(key, next); !needed && f != alive {
		return // the watch told of the deletion before the reply did
	}
	next.seen = next.seen || o.holds(key, next)
	if o.entries == nil {
		o.entries = map[Key]*entry[T]{}
	}
	o.entries[key] = next
}

func (o *overlay[T]) holds(key Key, e *entry[T]) bool {
	obj, found := o.stored(key)
	return found && obj.GetUID() == e.obj.GetUID() && !older(obj.GetResourceVersion(), e.obj.GetResourceVersion())
}

func (o *overlay[T]) drop(key Key, e *entry[T]) {
	delete(o.entries, key)
	if e.selected && !o.selected.followsWatch && !e.seen && !o.holds(key, e) {
		o.lost = append(o.lost, e.obj)
	}
}

// retire drops the entries that the store has caught up with. It returns the
// objects that came and went without the store seeing them.
func (o *overlay[T]) retire() []T {
	o.mu.Lock()
	defer o.mu.Unlock()
	for key, e := range o.entries {
		if _, _, needed := o.resolve(key, e); !needed {
			o.drop(key, e)
		} else if !e.seen {
			e.seen = o.holds(key, e)
		}
	}
	if len(o.entries) == 0 {
		o.entries = nil // a map never shrinks
	}
	lost := o.lost
	o.lost = nil
	return lost
}

// voidBefore gives up on the writes up to t, after which the kind was absent.
func (o *overlay[T]) voidBefore(t time.Time) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, e := range o.entries {
		e.void = e.void || e.at.Before(t)
	}
}

func (o *overlay[T]) len() int {
	o.mu.RLock()
	defer o.mu.RUnlock()
	return len(o.entries)
}
