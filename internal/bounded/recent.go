package bounded

import (
	"container/list"
	"iter"
)

// Recent is a map that keeps only the Limit keys that were set last.
//
// Reading a key does not keep it, so looking at a controller through Explain cannot change
// what the controller remembers. Limit must be set before the first use.
type Recent[K comparable, V any] struct {
	Limit int

	order  list.List // of *pair[K, V], oldest first
	places Map[K, *list.Element]
}

type pair[K, V any] struct {
	key   K
	value V
}

func (r *Recent[K, V]) at(place *list.Element) *pair[K, V] { return place.Value.(*pair[K, V]) }

// Len returns the number of keys.
func (r *Recent[K, V]) Len() int { return r.order.Len() }

// Get returns the zero value if k is absent.
func (r *Recent[K, V]) Get(k K) (v V) {
	if place := r.places.Get(k); place != nil {
		v = r.at(place).value
	}
	return v
}

// Has reports whether k is present.
func (r *Recent[K, V]) Has(k K) bool { return r.places.Get(k) != nil }

// Oldest returns the entry that was set longest ago, or zero values if there is none.
func (r *Recent[K, V]) Oldest() (k K, v V) {
	if place := r.order.Front(); place != nil {
		k, v = r.at(place).key, r.at(place).value
	}
	return k, v
}

// All yields the entries in no order. If the map changes meanwhile, it may yield
// an entry twice, or one that has been removed.
func (r *Recent[K, V]) All() iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		for _, place := range r.places.All() {
			if p := r.at(place); !yield(p.key, p.value) {
				return
			}
		}
	}
}

// Set adds or replaces k.
func (r *Recent[K, V]) Set(k K, v V) { *r.Touch(k) = v }

// Touch makes k the newest key, and returns a pointer to its value, which is zero
// for a new key. The pointer is good until the map next changes.
func (r *Recent[K, V]) Touch(k K) *V {
	place := r.places.Get(k)
	switch {
	case place != nil:
	case r.Len() < r.Limit:
		place = r.order.PushBack(&pair[K, V]{key: k})
		r.places.Set(k, place)
	default: // the new key takes over the oldest one's place, which allocates nothing
		place = r.order.Front()
		r.places.Delete(r.at(place).key)
		*r.at(place) = pair[K, V]{key: k}
		r.places.Set(k, place)
	}
	r.order.MoveToBack(place)
	return &r.at(place).value
}

// Take removes k and returns its value, or the zero value if it is absent.
func (r *Recent[K, V]) Take(k K) (v V) {
	if place := r.places.Get(k); place != nil {
		v = r.at(place).value
		r.order.Remove(place)
		r.places.Delete(k)
	}
	return v
}
