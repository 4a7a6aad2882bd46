package store

import (
	"reflect"

	"k8s.io/apimachinery/pkg/util/sets"
)

// A Listing takes a complete list into a scope, one object at a time, so that the
// list is never in memory as a whole. An unchanged object is dropped at once, and
// the stored one stays. Changed ones are set aside until commit, so readers see the
// old state or the new one, and never a mixture.
//
// It runs on the watcher's goroutine. No other changes the store, so it can read
// the store without the lock.
type Listing struct {
	scope        *Scope
	compareFully bool          // equal versions do not prove equal objects, as on a stock fake
	writesBefore uint64        // the scope's count of writes when the list was asked for
	notYetListed sets.Set[Key] // stored keys; those that remain at the end have been deleted
	changed      []Entry
}

func (s *Scope) BeginListing(compareFully bool) *Listing {
	s.mu.RLock()
	defer s.mu.RUnlock()
	l := &Listing{scope: s, compareFully: compareFully, writesBefore: s.writes, notYetListed: make(sets.Set[Key], s.store.items.Len())}
	for key := range inNamespace(&s.store.items, "") {
		l.notYetListed.Insert(key)
	}
	return l
}

// Add takes the next object of the list. prepare makes it ready for the cache.
func (l *Listing) Add(obj Object, prepare func(Object)) {
	s, key := l.scope, KeyOf(obj)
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
	next := s.pack(obj)
	if s.synced.Load() {
		l.changed = append(l.changed, Entry{key, next})
		return
	}
	// Nobody can read yet, so there is no mixture to hide.
	s.mu.Lock()
	defer s.mu.Unlock()
	s.edit(key, next, obj, func() { s.store.set(key, next) })
}

// Commit makes the store equal to the list, and returns the differences. It also
// reports whether the list differed from the store. installed is false for the empty list that stands
// for an optional kind which the server does not have.
func (l *Listing) Commit(version string, installed bool) (differences []Difference, differed bool) {
	s := l.scope
	for key := range l.notYetListed {
		l.changed = append(l.changed, Entry{Key: key}) // an entry with no item is a deletion
	}

	s.mu.Lock()
	s.version, s.listVersion, s.installed = version, version, installed
	for _, e := range l.changed {
		differences = append(differences, Difference{s.store.get(e.Key), e.Item})
		s.edit(e.Key, Item{}, nil, func() { s.store.set(e.Key, e.Item) })
	}
	// An absent kind has no version to compare, so its writes end by their number.
	differences = append(differences, s.endSkippedWrites(func(w pendingWrite) bool {
		return s.caughtUpWith(w) || !installed && w.number <= l.writesBefore
	})...)
	// A list shows the result of every deletion that was answered before it was asked for.
	s.dropDeletions(func(d deletion, _ bool) bool { return d.number <= l.writesBefore })
	s.mu.Unlock()

	return differences, len(l.changed) > 0
}

// Equal reports whether two objects are one version, with equal contents.
func Equal(a, b Object) bool { return unchanged(Item{a}, b, true) }

// unchanged reports whether obj is what is stored already. The UID and the
// resourceVersion settle that, unless the server keeps no versions or the stored
// object is a placeholder. With compareFully the contents must be equal too.
func unchanged(stored Item, obj Object, compareFully bool) bool {
	switch {
	case !stored.isVersionOf(obj):
		return false
	case compareFully:
		return reflect.DeepEqual(stored.Object(), obj)
	}
	return obj.GetResourceVersion() != "" && stored.Placeholder() == nil
}
