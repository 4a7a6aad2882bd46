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

// replacements are changes to the text of one body, by their offsets in it.
type replacements map[int]replacement

type replacement struct{ normalized, written []byte }

// differences compares a body with what its Go type makes of it. It returns the written
// spellings of plain's scalars, and whether the type has left out any member or null.
func differences(plain, written rawjson.Value) (respelled replacements, dropped bool) {
	zip(plain, written, rawjson.SameText, func(plain, written rawjson.Value) {
		switch {
		case plain.IsAbsent(), written.IsExplicitNull():
			dropped = true
		case plain.IsScalar() && written.IsScalar() && !rawjson.Equal(plain, written):
			if respelled == nil {
				respelled = replacements{}
			}
			respelled[plain.Offset()] = replacement{plain.Text(), written.Text()}
		}
	})
	return respelled, dropped
}

// carrySpellings gives t.original and t.there, which are as their Go types wrote
// them, the spellings of the body that was converted.
func (t *roundTrip) carrySpellings(found replacements) {
	if t.original, t.carried = t.respell(t.original, found); t.carried {
		t.there, _ = t.respell(t.there, found.follow(t.original.plain, t.there.plain))
	}
}

// zip calls each for the places where a and b are not both objects or both lists. It does
// not look at or into the values that skip accepts.
func zip(a, b rawjson.Value, skip func(a, b rawjson.Value) bool, each func(a, b rawjson.Value)) {
	switch {
	case skip(a, b):
	case a.IsObject() && b.IsObject():
		rawjson.ZipMembers(a, b, func(_ []byte, a, b rawjson.Value) bool { zip(a, b, skip, each); return true })
	case a.IsList() && b.IsList():
		rawjson.ZipItems(a, b, func(a, b rawjson.Value) bool { zip(a, b, skip, each); return true })
	default:
		each(a, b)
	}
}

// follow turns spellings of the body in into those of out, which was converted from
// it. A value that has stayed in its place keeps its own spelling. One that has moved
// is known by its content, provided that in spells that content in only one way.
func (s replacements) follow(in, out rawjson.Value) replacements {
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
	followed := replacements{}
	for value := range out.All() {
		if value.IsScalar() && byContent[string(value.Text())] != nil {
			followed[value.Offset()] = replacement{value.Text(), byContent[string(value.Text())]}
		}
	}
	zip(in, out, func(in, out rawjson.Value) bool { return in.IsNull() || out.IsNull() }, func(in, out rawjson.Value) {
		if r, ok := s[in.Offset()]; ok && rawjson.Equal(in, out) {
			followed[out.Offset()] = r
		}
	})
	return followed
}

// respell returns r with those of the spellings that make no difference to its Go
// type, and whether there were any. To a plain string, 720h and 720h0m0s do differ.
func (c conversion) respell(r result, s replacements) (_ result, ok bool) {
	for attempt := 0; attempt < 2 && len(s) > 0; attempt++ {
		o := r.object
		o.Body = s.apply(o.Body)
		normalized, err := c.normalize(o)
		if err != nil {
			break
		}
		if rawjson.Equal(r.plain, normalized) {
			return result{o, rawjson.Parse(o.Body), r.plain}, true
		}
		s = maps.Clone(s)
		changed, _ := differences(r.plain, normalized)
		maps.DeleteFunc(s, func(offset int, _ replacement) bool { return changed[offset].written != nil })
	}
	return r, false
}

func (s replacements) apply(body []byte) []byte {
	out, copied := make([]byte, 0, len(body)), 0
	for _, offset := range slices.Sorted(maps.Keys(s)) {
		out = append(append(out, body[copied:offset]...), s[offset].written...)
		copied = offset + len(s[offset].normalized)
	}
	return append(out, body[copied:]...)
}
