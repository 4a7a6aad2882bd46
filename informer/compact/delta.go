package compact

import (
	"encoding/binary"
	"math/bits"
	"slices"
)

// A blob is some bytes. Without a source, data is those bytes. With one, data is a
// delta: steps that take turns to insert a text, and to copy a range of the source.
//
// The longest chain is an object, its family's base, and the dictionary. Nothing counts
// references: the garbage collector frees a source when its last blob has gone.
type blob struct {
	source *blob
	data   string
}

// expand returns the bytes, which must only be read. They may be in room. sourceRoom is
// for the bytes of the source.
func (b *blob) expand(room, sourceRoom *[]byte) []byte {
	if b.source == nil {
		return bytesOf(b.data)
	}
	source, out := b.source.expand(sourceRoom, nil), (*room)[:0]
	steps, end := cursor{data: bytesOf(b.data)}, 0
	for steps.more() {
		literal := steps.take(steps.number())
		out = append(out, literal...)
		if steps.more() {
			jump := steps.number()
			from := end + len(literal) + (jump>>1 ^ -(jump & 1))
			end = from + steps.number()
			out = append(out, source[from:end]...)
		}
	}
	*room = out
	return out
}

func appendLiteral(steps, literal []byte) []byte { return appendText(steps, literal) }

// appendCopy adds a copy that begins jump bytes from where it would if the literal
// before it had replaced as many bytes of the source. Between siblings it usually has.
func appendCopy(steps []byte, jump, size int) []byte {
	return appendNumber(binary.AppendVarint(steps, int64(jump)), size)
}

// oneCopy returns the steps that make a range of the source.
func oneCopy(from, size int) []byte { return appendCopy(appendLiteral(nil, nil), from, size) }

const (
	minCopy  = 8  // a shorter copy would save next to nothing
	longCopy = 32 // after finding this much, it is not worth looking for more
)

// A matcher finds what some bytes have in common with a source.
type matcher struct {
	source []byte
	// places maps a hash of minCopy bytes to one place in source where they may be.
	places []uint32
	shift  int
}

// load indexes every stride'th place in source. A match is extended backwards once it is
// found, so a longer stride misses only short ones.
func (m *matcher) load(source []byte, stride int) {
	width := bits.Len(uint(len(source) / stride))
	m.source, m.shift = source, 64-width
	m.places = slices.Grow(m.places[:0], 1<<width)[:1<<width]
	clear(m.places)
	for at := len(source) - minCopy; at >= 0; at -= stride {
		m.places[m.slot(source[at:])] = uint32(at)
	}
}

func (m *matcher) slot(b []byte) uint64 {
	const largeOdd = 0x9E3779B185EBCA87 // multiplying by it mixes every byte into the top bits
	return binary.LittleEndian.Uint64(b) * largeOdd >> (m.shift & 63)
}

// appendDelta appends the steps that make data from the source.
func (m *matcher) appendDelta(steps, data []byte) []byte {
	done, end := 0, 0 // where the last copy ended, in data and in the source
	for at := 0; at+minCopy <= len(data); {
		from, size := m.match(data[at:], end+at-done)
		if size < minCopy {
			at += 1 + (at-done)>>6 // hurry through bytes that match nothing, such as random ones
			continue
		}
		for at > done && from > 0 && data[at-1] == m.source[from-1] {
			at, from, size = at-1, from-1, size+1
		}
		steps = appendCopy(appendLiteral(steps, data[done:at]), from-(end+at-done), size)
		at += size
		done, end = at, from+size
	}
	return appendLiteral(steps, data[done:])
}

// match returns a range of the source with which data begins. It tries expected first.
func (m *matcher) match(data []byte, expected int) (from, size int) {
	if expected < len(m.source) {
		from, size = expected, commonPrefix(data, m.source[expected:])
	}
	if size < longCopy {
		other := int(m.places[m.slot(data)])
		if n := commonPrefix(data, m.source[other:]); n > size {
			return other, n
		}
	}
	return from, size
}

// commonPrefix returns how many bytes a and b begin with alike.
func commonPrefix(a, b []byte) (n int) {
	limit := min(len(a), len(b))
	for ; n+8 <= limit; n += 8 {
		if differing := binary.LittleEndian.Uint64(a[n:]) ^ binary.LittleEndian.Uint64(b[n:]); differing != 0 {
			return n + bits.TrailingZeros64(differing)/8
		}
	}
	for n < limit && a[n] == b[n] {
		n++
	}
	return n
}
