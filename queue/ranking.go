package queue

import (
	"cmp"
	"container/heap"
	"slices"
)

// A slot is an item's place in a ranking.
type slot[R cmp.Ordered, T any] struct {
	item T
	rank R
	tie  uint64 // among equal ranks, the one that was set first goes first
	pos  int    // its index plus one; 0 outside the ranking
}

// A ranking keeps the slot of lowest rank first. The zero value is empty.
type ranking[R cmp.Ordered, T any] struct {
	slots slotHeap[R, T]
	ties  uint64
}

func (r *ranking[R, T]) len() int           { return len(r.slots) }
func (r *ranking[R, T]) first() *slot[R, T] { return r.slots[0] }

// set gives s a rank, and inserts it if it is not in the ranking. A slot whose rank stays
// the same keeps its place among its equals.
func (r *ranking[R, T]) set(s *slot[R, T], rank R) {
	if s.pos != 0 && s.rank == rank {
		return
	}
	r.ties++
	s.rank, s.tie = rank, r.ties
	if s.pos == 0 {
		heap.Push(&r.slots, s)
	} else {
		heap.Fix(&r.slots, s.pos-1)
	}
}

// remove takes s out, if it is in the ranking.
func (r *ranking[R, T]) remove(s *slot[R, T]) {
	if s.pos == 0 {
		return
	}
	heap.Remove(&r.slots, s.pos-1)
	// A slice never shrinks by itself. The slack keeps a backlog that comes and goes from causing this each time.
	if room := cap(r.slots); room > 1024 && len(r.slots) < room/16 {
		r.slots = slices.Clone(r.slots)
	}
}

// slotHeap is a heap.Interface. It keeps each slot's index in the slot, so that none is searched for.
type slotHeap[R cmp.Ordered, T any] []*slot[R, T]

func (h *slotHeap[R, T]) Len() int { return len(*h) }

func (h *slotHeap[R, T]) Less(i, j int) bool {
	a, b := (*h)[i], (*h)[j]
	return a.rank < b.rank || a.rank == b.rank && a.tie < b.tie
}

func (h *slotHeap[R, T]) Swap(i, j int) {
	s := *h
	s[i], s[j] = s[j], s[i]
	s[i].pos, s[j].pos = i+1, j+1
}

func (h *slotHeap[R, T]) Push(item any) {
	s := item.(*slot[R, T])
	*h = append(*h, s)
	s.pos = len(*h)
}

func (h *slotHeap[R, T]) Pop() any {
	last := len(*h) - 1
	s := (*h)[last]
	(*h)[last], s.pos = nil, 0
	*h = (*h)[:last]
	return s
}
