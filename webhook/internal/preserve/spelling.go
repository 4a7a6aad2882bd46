package preserve

import (
	"maps"
	"slices"

	"github.com/setpoint/setpoint/webhook/internal/rawjson"
)

// Some Go types write a value differently from how they read it: a Duration turns
// 720h into 720h0m0s, a Quantity turns 0.5 into 500m, and a Time moves to UTC. To
// the API server that is another value. Each apply of the same manifest would change
// the spec and raise the generation.
//
// So a value that comes out of the converter as it went in gets its spelling back.
// Where that fails, the round trip reports the spelling as a loss like any other.

// spellings are replacements for scalars of one body, by their offsets in it.
type spellings map[int]replacement

type replacement struct{ normalized, written []byte }

// carrySpellings gives t.original and t.there, which are as their Go types wrote
// them, the spellings of the body that was converted.
func (t *roundTrip) carrySpellings(written rawjson.Value) {
	var found spellings
	differingScalars(t.original.plain, written, func(normalized, written rawjson.Value) {
		if found == nil {
			found = spellings{}
		}
		found[normalized.Offset()] = replacement{normalized.Text(), written.Text()}
	})
	if found == nil {
		return
	}
	if t.original, t.respelled = t.respell(t.original, found); t.respelled {
		t.there, _ = t.respell(t.there, found.follow(t.original.plain, t.there.plain))
	}
}

// differingScalars calls each for the places where a and b have unequal scalars.
func differingScalars(a, b rawjson.Value, each func(a, b rawjson.Value)) {
	zipScalars(a, b, rawjson.SameText, func(a, b rawjson.Value) {
		if !rawjson.Equal(a, b) {
			each(a, b)
		}
	})
}

// zipScalars calls each for the places where both a and b have a scalar. It does not
// look at or into the values that skip accepts.
func zipScalars(a, b rawjson.Value, skip func(a, b rawjson.Value) bool, each func(a, b rawjson.Value)) {
	switch {
	case skip(a, b):
	case a.IsObject() && b.IsObject():
		rawjson.ZipMembers(a, b, func(_ []byte, a, b rawjson.Value) bool { zipScalars(a, b, skip, each); return true })
	case a.IsList() && b.IsList():
		rawjson.ZipItems(a, b, func(a, b rawjson.Value) bool { zipScalars(a, b, skip, each); return true })
	case a.IsScalar() && b.IsScalar():
		each(a, b)
	}
}

// follow turns spellings of the body in into those of out, which was converted from
// it. A value that has stayed in its place keeps its own spelling. One that has moved
// is known by its content, provided that in spells that content in only one way.
func (s spellings) follow(in, out rawjson.Value) spellings {
	byContent := map[string][]byte{}
	for _, r := range s {
		byContent[string(r.normalized)] = r.written
	}
	for value := range in.All() {
		if !value.IsScalar() {
			continue
		}
		if written, ok := byContent[string(value.Text())]; ok && !slices.Equal(written, s[value.Offset()].written) {
			delete(byContent, string(value.Text()))
		}
	}
	followed := spellings{}
	for value := range out.All() {
		if value.IsScalar() && byContent[string(value.Text())] != nil {
			followed[value.Offset()] = replacement{value.Text(), byContent[string(value.Text())]}
		}
	}
	zipScalars(in, out, func(_, _ rawjson.Value) bool { return false }, func(in, out rawjson.Value) {
		if r, ok := s[in.Offset()]; ok && rawjson.Equal(in, out) {
			followed[out.Offset()] = r
		}
	})
	return followed
}

// respell returns r with those of the spellings that make no difference to its Go
// type, and whether there were any. To a plain string, 720h and 720h0m0s do differ.
func (c conversion) respell(r result, s spellings) (_ result, ok bool) {
	for attempt := 0; attempt < 2 && len(s) > 0; attempt++ {
		o := r.object
		o.Body = s.apply(o.Body)
		data, err := c.converters.Normalize(c.ctx, o)
		if err != nil {
			break
		}
		normalized := rawjson.Parse(data)
		if rawjson.Equal(r.plain, normalized) {
			return result{o, rawjson.Parse(o.Body), r.plain}, true
		}
		s = maps.Clone(s)
		differingScalars(r.plain, normalized, func(plain, _ rawjson.Value) { delete(s, plain.Offset()) })
	}
	return r, false
}

func (s spellings) apply(body []byte) []byte {
	out, copied := make([]byte, 0, len(body)), 0
	for _, offset := range slices.Sorted(maps.Keys(s)) {
		out = append(append(out, body[copied:offset]...), s[offset].written...)
		copied = offset + len(s[offset].normalized)
	}
	return append(out, body[copied:]...)
}
