package store

import (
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
	writesBefore uint64        // the scope's count of writes when the list was asked for
	notYetListed sets.Set[Key] // stored keys; those that remain at the end have been deleted
	changed      []Entry
}

// BeginListing is called before the list is asked for.
func (s *Scope) BeginListing() *Listing {
	s.mu.RLock()
	defer s.mu.RUnlock()
	l := &Listing{scope: s, writesBefore: s.writes, notYetListed: make(sets.Set[Key], s.store.items.Len())}
	for key := range inNamespace(&s.store.items, "") {
		l.notYetListed.Insert(key)
	}
	return l
}

// Add takes the next object of the list.
func (l *Listing) Add(obj Object) {
	s, key := l.scope, KeyOf(obj)
	l.notYetListed.Delete(key)
	if unchanged(s.store.get(key), obj) {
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
	// A list holds every write that was answered before it was asked for. If its version is
	// older all the same, the kind is absent or the server has lost the write.
	differences = append(differences, s.endSkippedWrites(func(w pendingWrite) bool {
		return s.caughtUpWith(w) || w.number <= l.writesBefore
	})...)
	// A list shows the result of every deletion that was answered before it was asked for.
	s.dropDeletions(func(d deletion, _ bool) bool { return d.number <= l.writesBefore })
	s.mu.Unlock()

	return differences, len(l.changed) > 0
}

// Equal reports whether two objects are one version, with equal contents.
func Equal(a, b Object) bool { return unchanged(Item{a}, b) }

// unchanged reports whether obj is what is stored already. Equal versions do not prove that: a
// CRD can gain a default, a conversion can change, and a restored server uses a version again.
func unchanged(stored Item, obj Object) bool {
	return stored.IsVersionOf(obj) && stored.equals(obj)
}
