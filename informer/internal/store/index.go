package store

import (
	"github.com/setpoint/setpoint/internal/bounded"
)

// An Index is a way to find objects. One serves all of an informer's scopes.
type Index struct {
	Number int    // among the informer's indexes, from 1
	Origin string // the file and line that made it, for people
	// Values is called under a scope's lock. It must not panic or read the cache.
	Values func(Object) []string
}

// AddIndex builds an index from what the scope holds.
func (s *Scope) AddIndex(x *Index) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.indexes == nil {
		s.indexes = map[*Index]*bounded.Groups[string, Key, struct{}]{}
	}
	s.indexes[x] = &bounded.Groups[string, Key, struct{}]{}
	for key := range s.keysIn("") {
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
	if !it.Exists() || len(s.indexes) == 0 {
		return
	}
	obj := it.Object()
	for x, keys := range s.indexes {
		for _, value := range x.Values(obj) {
			keys.Delete(value, key)
		}
	}
}

// AppendIndexed appends the objects of a namespace, or of all, that have a value.
//
// A placeholder is filed under the values of what could be decoded, and the rest might
// have given any other. So it is part of every answer about its own namespace. It is not
// part of every answer about all namespaces, where it would fail the look-ups of everyone.
func (s *Scope) AppendIndexed(entries []Entry, x *Index, namespace, value string) []Entry {
	s.mu.RLock()
	defer s.mu.RUnlock()
	filed := s.indexes[x]
	add := func(key Key) {
		// An impure index function can leave a key behind that no longer has an object.
		if it := s.visible(key); it.Exists() {
			entries = append(entries, Entry{key, it})
		}
	}
	if namespace != "" && s.store.items.LenOf(namespace)+s.pending.LenOf(namespace) < filed.LenOf(value) {
		// Many namespaces have this value, so walking the one namespace is shorter.
		for key := range s.keysIn(namespace) {
			if filed.Has(value, key) {
				add(key)
			}
		}
	} else {
		for key := range filed.In(value) {
			if namespace == "" || key.Namespace == namespace {
				add(key)
			}
		}
	}
	for key := range s.undecodable {
		if namespace != "" && key.Namespace == namespace && !filed.Has(value, key) {
			add(key)
		}
	}
	return entries
}
