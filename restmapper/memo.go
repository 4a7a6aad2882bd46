package restmapper

import (
	"hash/maphash"
	"sync/atomic"
)

const (
	memoSlots  = 1 << 13
	memoProbes = 8
)

// A memo is a lock-free hash table of fixed size that may forget. Its size must
// be fixed because names match in any case and groups by prefix, so there is no
// end to the different queries that hit.
type memo struct {
	seed  maphash.Seed
	slots [memoSlots]atomic.Pointer[memoEntry]
}

type memoEntry struct {
	query query
	found any // of the result type of the query's method
}

func newMemo() *memo { return &memo{seed: maphash.MakeSeed()} }

// get returns nil if q is not remembered.
func (m *memo) get(q query) any {
	if e := m.slot(q).Load(); e != nil && e.query == q {
		return e.found
	}
	return nil
}

// put may overwrite another query's entry, which only costs that query time.
func (m *memo) put(q query, found any) { m.slot(q).Store(&memoEntry{q, found}) }

// slot returns where q is, or else where it should go.
func (m *memo) slot(q query) *atomic.Pointer[memoEntry] {
	home := maphash.Comparable(m.seed, q)
	for i := range uint64(memoProbes) {
		slot := &m.slots[(home+i)%memoSlots]
		if e := slot.Load(); e == nil || e.query == q {
			return slot
		}
	}
	return &m.slots[home%memoSlots]
}
