package compact

import (
	"strings"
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
	labels  labelList
	founder uint64 // the member that it was made from; 0 once another has used it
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
	room.fromSibling = room.sibling.appendDelta(room.fromSibling, room.snapshot)
	room.sibling.source = nil

	// A family moves on: its base may be a Pod that had not started, while all now run.
	// Once the base saves little over the dictionary, this member becomes the new one.
	// Most deltas are so small that there is no need to ask the dictionary.
	if size := len(room.fromSibling); size > len(room.snapshot)/16 && size > s.dictionary.cost(room)*2/3 {
		return s.found(room, family, member)
	}
	b.founder = 0
	labels := b.labels
	if string(labels) != string(room.labels) {
		labels = labelList(room.labels)
	}
	return blob{source: &b.blob, data: string(room.fromSibling)}, labels
}

// found packs against the dictionary, and makes the result the family's base.
func (s *sources) found(room *scratch, family, member uint64) (blob, labelList) {
	snapshot, labels := s.dictionary.pack(room), labelList(room.labels)
	if family == 0 {
		return snapshot, labels
	}
	if s.bases == nil || len(s.bases) > 2*s.afterSweep+64 {
		s.sweep()
	}
	b := &base{blob: snapshot, labels: labels, founder: member}
	s.bases[family] = weak.Make(b)
	return blob{source: &b.blob, data: string(appendCopy(appendLiteral(nil, nil), 0, len(room.snapshot)))}, labels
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

// A dictionary is a few whole snapshots, one after another. It supplies what unrelated
// objects of a kind share: field names in managedFields, defaults, usual conditions.
//
// It only grows at its end, so every delta made against it stays valid.
type dictionary struct {
	samples strings.Builder
	current *blob // samples, as they are now
	matcher matcher
	missed  int // bytes that it has failed to supply since it took its last sample
}

const (
	// The first objects of a list are seldom typical of all. So only freeSamples bytes
	// are taken at once. Each later sample is taken when the dictionary has missed
	// missedPerSample times its size, which spreads them out and keeps their cost small.
	freeSamples     = 16 << 10
	missedPerSample = 16
	maxSample       = 64 << 10
	maxDictionary   = 256 << 10

	dictionaryStride = 2
)

// cost returns the size of the delta for room's snapshot, and leaves the delta in room.
func (d *dictionary) cost(room *scratch) int {
	if d.current == nil {
		return len(room.snapshot)
	}
	if len(room.fromDictionary) == 0 {
		room.fromDictionary = d.matcher.appendDelta(room.fromDictionary, room.snapshot)
	}
	return len(room.fromDictionary)
}

func (d *dictionary) pack(room *scratch) blob {
	size, cost := len(room.snapshot), d.cost(room)
	d.missed += cost
	if d.wants(size, cost) {
		at := d.samples.Len()
		d.samples.Grow(size) // by doubling, since earlier blobs keep the earlier buffers
		d.samples.Write(room.snapshot)
		d.current, d.missed = &blob{data: d.samples.String()}, 0
		d.matcher.load(bytesOf(d.current.data), dictionaryStride)
		return blob{source: d.current, data: string(appendCopy(appendLiteral(nil, nil), at, size))}
	}
	if cost >= size {
		return blob{data: string(room.snapshot)}
	}
	return blob{source: d.current, data: string(room.fromDictionary)}
}

// wants reports whether a snapshot of that size, with a delta of that cost, should become a sample.
func (d *dictionary) wants(size, cost int) bool {
	total := d.samples.Len() + size
	if size > maxSample || total > maxDictionary || cost < size/8 {
		return false
	}
	return d.current == nil || total <= freeSamples && cost > size/4 || d.missed > missedPerSample*size
}
