package compact

import (
	"sync"
	"unsafe"
)

// scratch is the working memory of one call.
type scratch struct {
	snapshot, source, labels, steps []byte
	sibling                         matcher
}

var scratchPool = sync.Pool{New: func() any { return new(scratch) }}

func borrowScratch() *scratch { return scratchPool.Get().(*scratch) }

// release wipes the buffers that may have held a Secret, since the pool keeps them.
func (s *scratch) release() {
	clear(s.snapshot)
	clear(s.labels)
	s.snapshot, s.labels = s.snapshot[:0], s.labels[:0]
	scratchPool.Put(s)
}

// bytesOf returns the memory of s, which must only be read.
func bytesOf(s string) []byte { return unsafe.Slice(unsafe.StringData(s), len(s)) }

// memory returns the bytes of the value at p.
func memory(p unsafe.Pointer, size uintptr) []byte { return unsafe.Slice((*byte)(p), size) }
