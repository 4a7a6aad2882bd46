package compact

import "encoding/binary"

// Snapshots, deltas and label lists are all made of two things: numbers, written as
// varints, and texts, written as a length and that many bytes. They never leave the
// process, so reading checks nothing.

func appendNumber(data []byte, n int) []byte { return binary.AppendUvarint(data, uint64(n)) }

func appendText[T string | []byte](data []byte, text T) []byte {
	return append(appendNumber(data, len(text)), text...)
}

// A cursor reads data from its start to its end.
type cursor struct {
	data []byte
	at   int
}

func (c *cursor) more() bool { return c.at < len(c.data) }

func (c *cursor) uint64() (n uint64) {
	for shift := 0; ; shift += 7 {
		b := c.data[c.at]
		c.at++
		n |= uint64(b&0x7f) << (shift & 63)
		if b < 0x80 {
			return n
		}
	}
}

func (c *cursor) number() int { return int(c.uint64()) }

// take returns the next n bytes, without copying them.
func (c *cursor) take(n int) []byte {
	c.at += n
	return c.data[c.at-n : c.at]
}
