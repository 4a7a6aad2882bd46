package preserve

import (
	"reflect"
	"slices"

	"github.com/setpoint/setpoint/internal/jsonfields"
	"github.com/setpoint/setpoint/webhook/internal/rawjson"
	"github.com/setpoint/setpoint/webhook/internal/schemas"
)

// A Go type with omitempty reads an explicit false, 0 or "" and writes nothing. The API server
// then fills in the schema's default, so that false becomes true. Saving the zero would not be
// enough, since the other version would still show true. So the zero is written into the converted
// object wherever its type has left one out. A null is treated as a zero.

// insert adds a member to an object of the body that s is for.
func (s replacements) insert(object rawjson.Value, name, value []byte) {
	text := s[object.Offset()].written
	if text == nil {
		text = []byte("{")
	} else if object.IsZero() {
		text = append(text, ',')
	}
	text = append(append(rawjson.AppendString(text, name), ':'), value...)
	if !object.IsZero() {
		text = append(text, ',')
	}
	s[object.Offset()] = replacement{[]byte("{"), text}
}

// droppedMembers returns what adds to body the members of written that its Go type left out.
// Those are zeros, nulls, and the fields that the type lacks, as an older replica's may.
func (c conversion) droppedMembers(body, written rawjson.Value) replacements {
	found := replacements{}
	var walk func(into, from rawjson.Value) bool
	walk = func(into, from rawjson.Value) bool {
		switch {
		case from.IsExplicitNull() && !into.IsNull() && c.keepSpellings: // the type has read it as its zero
			found[into.Offset()] = replacement{into.Text(), from.Text()}
		case into.IsList() && from.IsList():
			rawjson.ZipItems(into, from, walk)
		case into.IsObject() && from.IsObject():
			rawjson.ZipMembers(into, from, func(name []byte, have, want rawjson.Value) bool {
				if have.IsAbsent() && (c.keepSpellings || !onlyZeros(want)) {
					found.insert(into, name, want.Text())
				}
				return walk(have, want)
			})
		}
		return true
	}
	walk(body, written)
	return found
}

// onlyZeros reports whether v is a zero, or an object of nothing but zeros.
func onlyZeros(v rawjson.Value) bool {
	for inner := range v.All() {
		if !inner.IsObject() && !inner.IsZero() && !inner.IsNull() {
			return false
		}
	}
	return true
}

// carryZeros gives t.there the explicit zeros of the body that was converted.
func (t *roundTrip) carryZeros() {
	if t.converters.Type(t.there.object.APIVersion) == nil || !holdsZero(t.written) {
		return
	}
	before := t.there.body
	t.there = t.there.edited(t.missingZeros(t.there, t.written))
	if schema := t.schemaOf(t.there.object); schema.WouldReplaceZero(t.there.body) {
		t.followMovedZeros(schema)
	}
	if t.there.body != before {
		t.there, t.carried = t.stored(t.there), true
	}
}

// missingZeros returns what adds to r the zeros that from has at the same places.
func (c conversion) missingZeros(r result, from rawjson.Value) replacements {
	// Only a schema tells whether the API server would keep a null. Without one, it is saved instead.
	s := zeroSearch{found: replacements{}, nulls: c.schemaOf(r.object).Known()}
	if typ := c.converters.Type(r.object.APIVersion); typ != nil {
		s.walk(r.body, from, typ, true)
	}
	return s.found
}

type zeroSearch struct {
	found replacements
	nulls bool // count as zeros
}

// walk finds the zeros that from has and into lacks. typ is the Go type of into.
func (s zeroSearch) walk(into, from rawjson.Value, typ reflect.Type, isBody bool) {
	switch typ = jsonfields.Pointee(typ); {
	case rawjson.SameText(into, from), !holdsZero(from):
	case into.IsList() && from.IsList() && typ.Kind() == reflect.Slice:
		rawjson.ZipItems(into, from, func(into, from rawjson.Value) bool { s.walk(into, from, typ.Elem(), false); return true })
	case into.IsObject() && from.IsObject():
		fields := jsonfields.Of(typ)
		rawjson.ZipMembers(into, from, func(name []byte, have, want rawjson.Value) bool {
			field, isField := fields[string(name)]
			switch {
			case typ.Kind() == reflect.Map:
				s.walk(have, want, typ.Elem(), false)
			case !isField:
			case !have.IsAbsent():
				s.walk(have, want, field.Type, false)
			default:
				if zero := s.omittedZero(field, want); zero != nil && (!isBody || string(zero) != "{}") {
					s.found.insert(into, name, zero)
				}
			}
			return true
		})
	}
}

// holdsZero reports whether v may have a zero in it. It looks only a short way, because
// looking through all of v at every level would take quadratic time.
func holdsZero(v rawjson.Value) bool {
	seen := 0
	for inner := range v.All() {
		if seen++; inner.IsZero() || inner.IsNull() || seen > 256 {
			return true
		}
	}
	return false
}

// omittedZero returns the part of want that spells the zero value of a field, or nil.
func (s zeroSearch) omittedZero(field jsonfields.Field, want rawjson.Value) []byte {
	if !field.OmitEmpty && !field.OmitZero {
		return nil
	}
	switch zero := reflect.Zero(field.Type); {
	case want.IsExplicitNull() && s.nulls:
		return want.Text()
	case field.Type.Kind() == reflect.Struct && want.IsObject():
		buf, fields := []byte("{"), jsonfields.Of(field.Type)
		for _, m := range want.Members() {
			if inner := s.omittedZero(fields[string(m.Name)], m.Value); inner != nil {
				buf = append(rawjson.AppendName(buf, m.Name), inner...)
			}
		}
		if len(buf) > 1 || want.IsZero() {
			return append(buf, '}')
		}
	case !want.IsZero():
	case zero.Kind() == reflect.Bool && want.Text()[0] == 'f',
		zero.Kind() == reflect.String && want.Text()[0] == '"',
		zero.Kind() == reflect.Slice && want.IsList(),
		zero.Kind() == reflect.Map && want.IsObject(),
		(zero.CanInt() || zero.CanUint() || zero.CanFloat()) && want.IsNumber():
		return want.Text()
	}
	return nil
}

// maxProbes bounds the conversions that are spent on the zeros of one object.
const maxProbes = 32

// followMovedZeros carries the zeros that the converter moves to a field with another
// name and a default. It finds that field by converting with another value in the zero's place.
func (t *roundTrip) followMovedZeros(schema schemas.Node) {
	var zeros []rawjson.Value // that have no counterpart in their own place
	zip(t.written, t.there.body, rawjson.SameText, func(from, _ rawjson.Value) {
		for v := range from.All() {
			if v.IsScalar() && v.IsZero() {
				zeros = append(zeros, v)
			}
		}
	})
	for _, zero := range zeros[:min(len(zeros), maxProbes)] {
		probe, other := t.original.object, []byte(map[byte]string{'f': "true", '0': "1", '"': `"1"`}[zero.Text()[0]])
		probe.Body = replacements{zero.Offset(): {zero.Text(), other}}.apply(t.written.Text())
		out, err := t.converters.Convert(t.ctx, probe, t.there.object.APIVersion, nil)
		if err != nil {
			continue
		}
		found := replacements{}
		found.insertAtProbe(t.there.body, rawjson.Parse(out.Body), other, zero.Text())
		if t.there = t.there.edited(found); len(found) > 0 && !schema.WouldReplaceZero(t.there.body) {
			return
		}
	}
}

// insertAtProbe adds zero to into at each place that it lacks, and where probed has the value other.
func (s replacements) insertAtProbe(into, probed rawjson.Value, other, zero []byte) {
	switch {
	case into.IsList() && probed.IsList():
		rawjson.ZipItems(into, probed, func(into, probed rawjson.Value) bool { s.insertAtProbe(into, probed, other, zero); return true })
	case into.IsObject() && probed.IsObject():
		rawjson.ZipMembers(into, probed, func(name []byte, have, got rawjson.Value) bool {
			if !have.IsAbsent() {
				s.insertAtProbe(have, got, other, zero)
				return true
			}
			leaf := got // it may lie in objects that were left out with it
			for len(leaf.Members()) == 1 {
				leaf = leaf.Members()[0].Value
			}
			if slices.Equal(leaf.Text(), other) {
				s.insert(into, name, replacements{leaf.Offset() - got.Offset(): {other, zero}}.apply(got.Text()))
			}
			return true
		})
	}
}
