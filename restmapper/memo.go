package restmapper

import (
	"hash/maphash"
	"sync/atomic"
)

const (
	memoSlots  = 1 << 13
	memoSearch = 8 // how many slots in a row may hold a query
)

// A memo remembers answers, and is read and written without a lock.
//
// Names match in any case and groups by prefix, so there is no end to the different
// queries that hit, and a map would grow without bound. A memo is a hash table of
// fixed size, in which a new answer may replace another.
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
	first := maphash.Comparable(m.seed, q)
	for i := range uint64(memoSearch) {
		slot := &m.slots[(first+i)%memoSlots]
		if e := slot.Load(); e == nil || e.query == q {
			return slot
		}
	}
	return &m.slots[first%memoSlots]
}
