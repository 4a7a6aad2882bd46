package informer

import (
	"reflect"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"

	"github.com/setpoint/setpoint/internal/undecodable"
)

// A listing takes a complete list into a scope, one object at a time, so that the
// list is never in memory as a whole. An unchanged object is dropped at once, and
// the stored one stays. Changed ones are set aside until commit, so readers see the
// old state or the new one, and never a mixture.
//
// It runs on the watcher's goroutine. No other changes the store, so it can read
// the store without the lock.
type listing[T Object] struct {
	scope        *scope[T]
	compareFully bool          // equal versions do not prove equal objects, as on a stock fake
	writesBefore uint64        // the scope's count of writes when the list was asked for
	notYetListed sets.Set[Key] // stored keys; those that remain at the end have been deleted
	changed      []entry[T]
}

func (s *scope[T]) beginListing(compareFully bool) *listing[T] {
	s.mu.RLock()
	defer s.mu.RUnlock()
	l := &listing[T]{scope: s, compareFully: compareFully, writesBefore: s.writes, notYetListed: make(sets.Set[Key], s.store.items.Len())}
	for key := range inNamespace(&s.store.items, "") {
		l.notYetListed.Insert(key)
	}
	return l
}

// add takes the next object of the list. prepare makes it ready for the cache.
func (l *listing[T]) add(obj T, prepare func(T)) {
	s, key := l.scope, cache.MetaObjectToName(obj)
	l.notYetListed.Delete(key)
	stored := s.store.get(key)
	// Equal versions spare the work of prepare. Where versions prove nothing, the contents
	// are compared after prepare, because the stored object has been through it too.
	if !l.compareFully && unchanged(stored, obj, false) {
		return
	}
	prepare(obj)
	if unchanged(stored, obj, true) {
		return
	}
	next := s.informer.pack(obj)
	if s.synced.Load() {
		l.changed = append(l.changed, entry[T]{key, next})
		return
	}
	// Nobody can read yet, so there is no mixture to hide.
	s.mu.Lock()
	defer s.mu.Unlock()
	s.edit(key, item[T]{obj, next.packed}, func() { s.store.set(key, next) })
}

// commit makes the store equal to the list, and publishes the differences. It
// reports whether there were any. installed is false for the empty list that stands
// for an optional kind which the server does not have.
func (l *listing[T]) commit(version string, installed bool) (differed bool) {
	s := l.scope
	for key := range l.notYetListed {
		l.changed = append(l.changed, entry[T]{key: key}) // an entry with no item is a deletion
	}
	var differences []difference[T]

	s.mu.Lock()
	s.version, s.listVersion, s.installed = version, version, installed
	for _, e := range l.changed {
		differences = append(differences, difference[T]{s.store.get(e.key), e.item})
		s.edit(e.key, item[T]{}, func() { s.store.set(e.key, e.item) })
	}
	// An absent kind has no version to compare, so its writes end by their number.
	differences = append(differences, s.endSkippedWrites(func(w pendingWrite[T]) bool {
		return s.caughtUpWith(w) || !installed && w.number <= l.writesBefore
	})...)
	// A list shows the result of every deletion that was answered before it was asked for.
	s.dropDeletions(func(d deletion, _ bool) bool { return d.number <= l.writesBefore })
	s.mu.Unlock()

	s.publish(differences)
	return len(l.changed) > 0
}

// unchanged reports whether obj is what is stored already. The UID and the
// resourceVersion settle that, unless the server keeps no versions or the stored
// object is a placeholder. With compareFully the contents must be equal too.
func unchanged[T Object](stored item[T], obj T, compareFully bool) bool {
	switch {
	case !stored.isVersionOf(obj):
		return false
	case compareFully:
		return reflect.DeepEqual(stored.object(), obj)
	}
	return obj.GetResourceVersion() != "" && (stored.packed != nil || undecodable.Cause(stored.plain) == nil)
}
