package queue

import "hash/maphash"

var seed = maphash.MakeSeed()

// A hashed is a key with its hash, which is never 0.
type hashed[K comparable] struct {
	key  K
	hash uint64
}

func hash[K comparable](k K) hashed[K] { return hashed[K]{k, maphash.Comparable(seed, k) | 1<<63} }

// A table finds values by their id. The zero value is empty.
//
// Go's map would do, but it never shrinks, and it hashes a key at every use,
// here under the lock. This one is given hashes that were computed outside the
// lock, and keeps them, so that growing does not touch the keys. It probes linearly.
//
// With Go's map, the cycle that make bench measures takes about a third longer.
type table[K comparable, V interface{ id() K }] struct {
	cells []cell[V] // a power of two of them, at most three quarters used
	len   int
}

type cell[V any] struct {
	hash  uint64 // 0 if the cell is free
	value V
}

// find returns the cell that holds k, or else the free one where k would go.
func (t *table[K, V]) find(k hashed[K]) uint64 {
	if t.cells == nil {
		t.resize(8)
	}
	mask := uint64(len(t.cells) - 1)
	for i := k.hash & mask; ; i = (i + 1) & mask {
		if c := &t.cells[i]; c.hash == 0 || c.hash == k.hash && c.value.id() == k.key {
			return i
		}
	}
}

// get returns the zero value if k is absent.
func (t *table[K, V]) get(k hashed[K]) V {
	i := t.find(k)
	return t.cells[i].value
}

// set adds or replaces a value, and doubles the table when it is three quarters full.
func (t *table[K, V]) set(k hashed[K], v V) {
	i := t.find(k)
	if t.cells[i].hash == 0 {
		t.len++
	}
	t.cells[i] = cell[V]{k.hash, v}
	if t.len > len(t.cells)/4*3 {
		t.resize(len(t.cells) * 2)
	}
}

// delete removes a key if it is there, and shrinks a table that is nearly empty.
func (t *table[K, V]) delete(k hashed[K]) {
	hole := t.find(k)
	if t.cells[hole].hash == 0 {
		return
	}
	// A probe stops at a free cell. So move back each later cell whose probe crosses the hole.
	mask := uint64(len(t.cells) - 1)
	for i := (hole + 1) & mask; t.cells[i].hash != 0; i = (i + 1) & mask {
		if (i-t.cells[i].hash)&mask >= (i-hole)&mask {
			t.cells[hole], hole = t.cells[i], i
		}
	}
	t.cells[hole] = cell[V]{}
	t.len--
	if oversized(t.len, len(t.cells)) {
		t.resize(len(t.cells) / 4)
	}
}

// resize moves every value into n new cells, by its stored hash.
func (t *table[K, V]) resize(n int) {
	old, mask := t.cells, uint64(n-1)
	t.cells = make([]cell[V], n)
	for _, c := range old {
		if c.hash != 0 {
			i := c.hash & mask
			for t.cells[i].hash != 0 {
				i = (i + 1) & mask
			}
			t.cells[i] = c
		}
	}
}

func (t *table[K, V]) all(yield func(V) bool) {
	for _, c := range t.cells {
		if c.hash != 0 && !yield(c.value) {
			return
		}
	}
}

// oversized reports whether a container should be rebuilt to give memory back.
// It leaves so much slack that a backlog which comes and goes does not cause that each time.
func oversized(used, room int) bool { return room > 1024 && used < room/16 }

// A pool keeps a few used values, so that a steady flow of keys allocates
// nothing. Without it the benchmark's cycle takes about a fifth longer. The zero
// value is empty.
type pool[T any] struct{ free []*T }

func (p *pool[T]) get() *T {
	n := len(p.free) - 1
	if n < 0 {
		return new(T)
	}
	v := p.free[n]
	p.free[n], p.free = nil, p.free[:n]
	return v
}

func (p *pool[T]) put(v *T) {
	if len(p.free) < 256 {
		var zero T
		*v = zero
		p.free = append(p.free, v)
	}
}
