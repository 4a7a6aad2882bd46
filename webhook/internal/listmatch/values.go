package listmatch

import (
	"bytes"
	"hash/maphash"
	"iter"

	"github.com/setpoint/setpoint/webhook/internal/rawjson"
)

// A place is the hash of a value's path in its item. The paths themselves could take
// quadratic memory, since all values below a long name would repeat it.
type place uint64

var (
	seed      = maphash.MakeSeed()
	namePlace = place(0).member([]byte("name"))
)

func (p place) member(name []byte) place {
	return place(maphash.Comparable(seed, [2]uint64{uint64(p), maphash.Bytes(seed, name)}))
}

// members yields the members of an item that is an object.
func members(item rawjson.Value) iter.Seq2[place, rawjson.Value] {
	return func(yield func(place, rawjson.Value) bool) { walk(item, 0, false, yield) }
}

// leaves is members, with each object among them replaced by its own leaves.
func leaves(item rawjson.Value) iter.Seq2[place, rawjson.Value] {
	return func(yield func(place, rawjson.Value) bool) { walk(item, 0, true, yield) }
}

func walk(object rawjson.Value, at place, deep bool, yield func(place, rawjson.Value) bool) bool {
	for _, m := range object.Members() {
		visit := yield
		if deep && m.IsObject() && !m.IsZero() {
			visit = func(at place, inner rawjson.Value) bool { return walk(inner, at, deep, yield) }
		}
		if !visit(at.member(m.Name), m.Value) {
			return false
		}
	}
	return true
}

// resembles reports whether after has no other name than before, and at least half of its
// values. Zeros do not count, since a Go type writes them for fields that nobody has set.
func resembles(before, after rawjson.Value) bool {
	values := map[place][]byte{}
	for at, value := range leaves(before) {
		if !value.IsZero() && !value.IsNull() {
			values[at] = value.Text()
		}
	}
	same := 0
	for at, value := range leaves(after) {
		if bytes.Equal(values[at], value.Text()) {
			same++
		}
	}
	return same > 0 && 2*same >= len(values) && !differ(before.Member("name"), after.Member("name"))
}

// differ reports whether there are two names, and they are not the same.
func differ(a, b rawjson.Value) bool {
	return !a.IsNull() && !b.IsNull() && !bytes.Equal(a.Text(), b.Text())
}
