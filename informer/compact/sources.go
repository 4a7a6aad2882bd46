package compact

import (
	"sync"
	"weak"
)

// sources chooses what each snapshot is kept as a difference from.
type sources struct {
	mu         sync.Mutex
	dictionary dictionary
	// bases has each family's newest base. It keeps none alive: their members do.
	bases      map[uint64]weak.Pointer[base]
	afterSweep int // how many entries the last sweep left
}

// A base is the snapshot of one member of a family, which the others are kept against.
type base struct {
	blob
	labels         labelList
	founder        uint64 // the member that it was made from; 0 once another has used it
	cost, overpaid int    // in bytes; see pack
}

// siblingStride is coarse because a base is indexed again for each member that arrives.
const siblingStride = 4

// pack returns the lasting form of room's snapshot and labels. family and member are
// hashes of the object's family, or 0, and of its key.
func (s *sources) pack(room *scratch, family, member uint64) (blob, labelList) {
	s.mu.Lock()
	defer s.mu.Unlock()
	b := s.bases[family].Value()
	if b == nil || b.founder == member {
		// An only child is not kept against its own past, which would keep both versions.
		return s.found(room, family, member)
	}
	room.sibling.load(b.expand(&room.source, nil), siblingStride)
	room.steps = room.sibling.appendDelta(room.steps[:0], room.snapshot)
	room.sibling.source = nil

	// A family moves on: its base may be a Pod that had not started, while all now run.
	// A delta from a good base is a small part of what the base itself cost. Once members
	// have paid half the price of a new base beyond that, this member becomes one.
	b.overpaid += max(0, len(room.steps)-max(b.cost/4, len(room.snapshot)/16))
	if b.overpaid > b.cost/2 {
		return s.found(room, family, member)
	}
	b.founder = 0
	labels := b.labels
	if string(labels) != string(room.labels) {
		labels = labelList(room.labels)
	}
	return blob{source: &b.blob, data: string(room.steps)}, labels
}

// found packs against the dictionary, and makes the result the family's base.
func (s *sources) found(room *scratch, family, member uint64) (blob, labelList) {
	snapshot, cost := s.dictionary.pack(room)
	labels := labelList(room.labels)
	if family == 0 {
		return snapshot, labels
	}
	if s.bases == nil || len(s.bases) > 2*s.afterSweep+64 {
		s.sweep()
	}
	b := &base{blob: snapshot, labels: labels, founder: member, cost: cost}
	s.bases[family] = weak.Make(b)
	return blob{source: &b.blob, data: string(oneCopy(0, len(room.snapshot)))}, labels
}

// sweep forgets the families that have no members left.
func (s *sources) sweep() {
	live := map[uint64]weak.Pointer[base]{}
	for family, b := range s.bases {
		if b.Value() != nil {
			live[family] = b
		}
	}
	s.bases, s.afterSweep = live, len(live)
}
