package store

import (
	"slices"

	"github.com/setpoint/setpoint/internal/bounded"
)

// An Index is a way to find objects. One serves all of an informer's scopes.
type Index struct {
	Number int // among the informer's indexes, from 1
	// Values is called under a scope's lock. It must not panic or read the cache.
	Values func(Object) []string
}

// AddIndex builds an index from what the scope holds. An object that this process has just
// created is pending, and not in the store yet, so both are walked.
func (s *Scope) AddIndex(x *Index) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.indexes == nil {
		s.indexes = map[*Index]*bounded.Groups[string, Key, struct{}]{}
	}
	s.indexes[x] = &bounded.Groups[string, Key, struct{}]{}
	for key := range inNamespace(&s.store.items, "") {
		s.index(x, key, s.visible(key))
	}
	for key := range inNamespace(&s.pending, "") {
		s.index(x, key, s.visible(key))
	}
}

// index files key under the values of it. The caller holds the lock.
func (s *Scope) index(x *Index, key Key, it Item) {
	if it.Exists() {
		for _, value := range x.Values(it.Object()) {
			s.indexes[x].Set(value, key, struct{}{})
		}
	}
}

// unindex takes key out of every index. The caller holds the lock.
//
// The old values are computed again and not stored, which saves memory for each object.
// That is why an index function must depend on the object alone.
func (s *Scope) unindex(key Key, it Item) {
	if !it.Exists() {
		return
	}
	obj := it.Object()
	for x, keys := range s.indexes {
		for _, value := range x.Values(obj) {
			keys.Delete(value, key)
		}
	}
}

// AppendIndexed appends the objects that have a value, and all the placeholders.
func (s *Scope) AppendIndexed(entries []Entry, x *Index, value string) []Entry {
	s.mu.RLock()
	defer s.mu.RUnlock()
	entries = slices.Grow(entries, s.indexes[x].LenOf(value))
	for key := range s.indexes[x].In(value) {
		// An impure index function can leave a key behind that no longer has an object.
		if it := s.visible(key); it.Exists() && !s.undecodable.Has(key) {
			entries = append(entries, Entry{key, it})
		}
	}
	for key := range s.undecodable {
		entries = append(entries, Entry{key, s.visible(key)})
	}
	return entries
}
