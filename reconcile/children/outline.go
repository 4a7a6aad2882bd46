package children

import (
	"bytes"
	"encoding"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/setpoint/setpoint/internal/jsonfields"
)

// A layout lets a Go value be walked as its JSON would be, without making a tree of it.
type layout struct {
	// kind is Pointer, Slice, Map or Struct for a value with parts. It is Invalid for a string, a number or a boolean,
	// and Interface for a value that can only be known through its JSON, such as a Quantity.
	kind   reflect.Kind
	elem   *layout
	fields []fieldLayout
}

type fieldLayout struct {
	name  string
	index []int
	*layout
}

// in returns the field of a struct, or the zero Value if it is behind an embedded nil pointer.
func (f fieldLayout) in(v reflect.Value) reflect.Value {
	field, _ := v.FieldByIndexErr(f.index)
	return field
}

// layouts remembers each type's layout, because a type may contain itself.
type layouts map[reflect.Type]*layout

func (known layouts) of(t reflect.Type) *layout {
	if known[t] != nil {
		return known[t]
	}
	l := &layout{kind: t.Kind()}
	known[t] = l
	switch {
	case decidesItsOwnJSON(t), l.kind == reflect.Map && t.Key().Kind() != reflect.String, l.kind == reflect.Array, l.kind == reflect.Interface:
		l.kind = reflect.Interface
	case l.kind == reflect.Pointer, l.kind == reflect.Slice, l.kind == reflect.Map:
		l.elem = known.of(t.Elem())
	case l.kind == reflect.Struct:
		fields := jsonfields.Of(t)
		for _, name := range slices.Sorted(maps.Keys(fields)) {
			l.fields = append(l.fields, fieldLayout{name, fields[name].Index, known.of(fields[name].Type)})
		}
	default:
		l.kind = reflect.Invalid
	}
	return l
}

func decidesItsOwnJSON(t reflect.Type) bool {
	return slices.ContainsFunc([]reflect.Type{
		reflect.TypeFor[json.Marshaler](), reflect.TypeFor[encoding.TextMarshaler](), reflect.TypeFor[interface{ IsZero() bool }](),
	}, reflect.PointerTo(t).Implements)
}

// outline returns a digest of where v has something: its fields that are not zero, the lengths of
// its lists and the keys of its maps. It leaves out the values. It is 0 only for a zero value.
func (l *layout) outline(v reflect.Value) (sum digest) {
	const some, absent = digest(1), digest(2)
	if !v.IsValid() { // behind an embedded nil pointer, a field is not in the JSON, where a zero may be
		return absent
	} else if v.IsZero() {
		return 0
	}
	switch l.kind { //nolint:exhaustive // a layout has no other kinds
	case reflect.Pointer:
		sum = l.elem.outline(v.Elem())
	case reflect.Slice:
		if isBytes(v) {
			return some.and(digest(min(v.Len(), 1)))
		}
		for n := range v.Len() {
			sum = sum.and(l.elem.outline(v.Index(n)))
		}
	case reflect.Map:
		for items := v.MapRange(); items.Next(); {
			sum += digestOfText(items.Key().String()).and(l.elem.outline(items.Value()))
		}
	case reflect.Struct:
		for n, field := range l.fields {
			if inner := field.outline(field.in(v)); inner != 0 {
				sum += digest(n).and(inner)
			}
		}
	case reflect.Interface: // an object, a list or a zero counts with its whole text, and any other scalar does not
		if text := string(jsonOf(v)); strings.ContainsAny(text, "{[") || slices.Contains(zerosInJSON, text) {
			sum = digestOfText(text)
		}
	default:
		return some
	}
	return some.and(sum)
}

// holds reports whether live has each value of want that is not zero, in the same place.
func (l *layout) holds(live, want reflect.Value) bool {
	if !want.IsValid() || want.IsZero() {
		return true
	} else if !live.IsValid() {
		return false
	}
	switch l.kind { //nolint:exhaustive // a layout has no other kinds
	case reflect.Pointer:
		return l.elem.holds(live.Elem(), want.Elem())
	case reflect.Slice:
		if isBytes(want) {
			return bytes.Equal(live.Bytes(), want.Bytes())
		}
		held := live.Len() == want.Len()
		for n := 0; held && n < want.Len(); n++ {
			held = l.elem.holds(live.Index(n), want.Index(n))
		}
		return held
	case reflect.Map:
		for items := want.MapRange(); items.Next(); {
			if !l.elem.holds(live.MapIndex(items.Key()), items.Value()) {
				return false
			}
		}
		return true
	case reflect.Struct:
		for _, field := range l.fields {
			if !field.holds(field.in(live), field.in(want)) {
				return false
			}
		}
		return true
	case reflect.Interface:
		data := jsonOf(want)
		return data != nil && bytes.Equal(jsonOf(live), data)
	}
	return live.Equal(want)
}

// zerosInJSON are the scalars of which isZero is true.
var zerosInJSON = []string{`null`, `false`, `""`, `"0"`, `"0s"`, `0`}

func isBytes(slice reflect.Value) bool { return slice.Type().Elem().Kind() == reflect.Uint8 }

// jsonOf returns nil if v cannot be encoded. It encodes a copy, because a Quantity edits itself when it is.
func jsonOf(v reflect.Value) []byte {
	copied := reflect.New(v.Type())
	copied.Elem().Set(v)
	data, _ := json.Marshal(copied.Interface())
	return data
}
