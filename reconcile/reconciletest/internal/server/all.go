package server

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"
)

// Ref names an object of any resource.
type Ref struct {
	Resource schema.GroupVersionResource
	Key      cache.ObjectName
}

// String is the resource and the key, as in "secrets shop/web".
func (r Ref) String() string { return r.Resource.Resource + " " + r.Key.String() }

// Peek returns a stored object, or nil. It is no request, so it cannot be refused.
func (s *Server) Peek(ref Ref) *Object {
	s.mu.Lock()
	defer s.mu.Unlock()
	if st := s.stores[ref.Resource]; st != nil {
		return st.objects[ref.Key]
	}
	return nil
}

// All returns every stored object.
func (s *Server) All() map[Ref]*Object {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := map[Ref]*Object{}
	for resource, st := range s.stores {
		for key, obj := range st.objects {
			all[Ref{resource, key}] = obj
		}
	}
	return all
}

// WithKey returns the objects of any resource that have a key, sorted by resource.
func (s *Server) WithKey(key cache.ObjectName) (refs []Ref) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for resource, st := range s.stores {
		if st.objects[key] != nil {
			refs = append(refs, Ref{resource, key})
		}
	}
	slices.SortFunc(refs, CompareRefs)
	return refs
}

// CompareRefs orders objects by resource and key.
func CompareRefs(a, b Ref) int { return cmp.Compare(a.String(), b.String()) }
