package compact

import "weak"

// A weakMap finds values by a hash, and keeps none of them alive. The zero value is empty.
// It is not safe for concurrent use.
type weakMap[V any] struct {
	entries    map[uint64]weak.Pointer[V]
	afterSweep int // how many entries the last sweep left
}

// get returns nil if there is no value, or if the garbage collector has freed it.
func (m *weakMap[V]) get(hash uint64) *V { return m.entries[hash].Value() }

func (m *weakMap[V]) set(hash uint64, value *V) {
	if m.entries == nil || len(m.entries) > 2*m.afterSweep+64 {
		m.sweep()
	}
	m.entries[hash] = weak.Make(value)
}

// sweep forgets the values that have been freed.
func (m *weakMap[V]) sweep() {
	live := map[uint64]weak.Pointer[V]{}
	for hash, value := range m.entries {
		if value.Value() != nil {
			live[hash] = value
		}
	}
	m.entries, m.afterSweep = live, len(live)
}
