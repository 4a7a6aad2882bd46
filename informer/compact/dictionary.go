package compact

import "strings"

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
	missedPerSample = 12
	maxSample       = 48 << 10
	maxDictionary   = 64 << 10

	dictionaryStride = 3
)

// pack returns the blob for room's snapshot, and how many bytes of it were new.
func (d *dictionary) pack(room *scratch) (_ blob, cost int) {
	size := len(room.snapshot)
	if cost = size; d.current != nil {
		room.steps = d.matcher.appendDelta(room.steps[:0], room.snapshot)
		cost = min(size, len(room.steps))
	}
	d.missed += cost
	switch {
	case d.wants(size, cost):
		at := d.samples.Len()
		d.samples.Grow(size) // by doubling, since earlier blobs keep the earlier buffers
		d.samples.Write(room.snapshot)
		d.current, d.missed = &blob{data: d.samples.String()}, 0
		d.matcher.load(bytesOf(d.current.data), dictionaryStride)
		return blob{source: d.current, data: string(oneCopy(at, size))}, cost
	case cost == size:
		return blob{data: string(room.snapshot)}, cost
	}
	return blob{source: d.current, data: string(room.steps)}, cost
}

// wants reports whether a snapshot of that size, with a delta of that cost, should become a sample.
func (d *dictionary) wants(size, cost int) bool {
	total := d.samples.Len() + size
	if size > maxSample || total > maxDictionary || cost < size/8 {
		return false
	}
	return d.current == nil || total <= freeSamples && cost > size/4 || d.missed > missedPerSample*size
}
