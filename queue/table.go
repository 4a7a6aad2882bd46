package queue

import "maps"

// oversized reports whether a container should be rebuilt to give memory back.
// Each rebuild follows many more removals than it copies items.
func oversized(used, room int) bool { return room > 256 && used < room/16 }

// A table is a map that shrinks, which Go's never does. The zero value is empty.
type table[K comparable, V any] struct {
	m    map[K]V
	peak int
}

func (t *table[K, V]) get(k K) V { return t.m[k] }

func (t *table[K, V]) set(k K, v V) {
	if t.m == nil {
		t.m = map[K]V{}
	}
	t.m[k] = v
	t.peak = max(t.peak, len(t.m))
}

func (t *table[K, V]) delete(k K) {
	if delete(t.m, k); oversized(len(t.m), t.peak) {
		smaller := make(map[K]V, len(t.m))
		maps.Copy(smaller, t.m)
		t.m, t.peak = smaller, len(smaller)
	}
}

// A pool keeps a few used values, so that a steady flow of keys allocates
// nothing. The zero value is empty.
type pool[T any] struct{ free []*T }

func (p *pool[T]) get() *T {
	n := len(p.free) - 1
	if n < 0 {
		return new(T)
	}
	v := p.free[n]
	p.free = p.free[:n]
	return v
}

func (p *pool[T]) put(v *T) {
	if len(p.free) < 256 {
		var zero T
		*v = zero
		p.free = append(p.free, v)
	}
}
