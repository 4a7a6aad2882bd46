package compact

import "sync"

// sources chooses what each snapshot is kept as a difference from.
type sources struct {
	mu         sync.Mutex
	dictionary dictionary
	bases      weakMap[base] // each family's newest base, which only its members keep alive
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
	b := s.bases.get(family)
	if b == nil || b.founder == member {
		// An only child is not kept against its own past, which would keep both versions.
		return s.found(room, family, member)
	}
	// A member may outlive the rest of its family, and then keeps the base alive alone. So the
	// base and the delta together may take only a quarter more than the member itself.
	size := len(room.snapshot) + len(room.labels)
	maxDelta := size + size/4 - len(b.data) - len(b.labels)
	if maxDelta < 0 {
		return s.found(room, family, member)
	}
	room.sibling.load(b.expand(&room.source, nil), siblingStride)
	room.steps = room.sibling.appendDelta(room.steps[:0], room.snapshot)
	room.sibling.source = nil

	// A family moves on: its base may be a Pod that had not started, while all now run.
	// A delta from a good base is a small part of what the base itself cost. Once members
	// have paid half the price of a new base beyond that, this member becomes one.
	b.overpaid += max(0, len(room.steps)-max(b.cost/4, len(room.snapshot)/16))
	if b.overpaid > b.cost/2 || len(room.steps) > maxDelta {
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
	b := &base{blob: snapshot, labels: labels, founder: member, cost: cost}
	s.bases.set(family, b)
	return blob{source: &b.blob, data: string(oneCopy(0, len(room.snapshot)))}, labels
}
