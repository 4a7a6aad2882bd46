package compact

import (
	"reflect"
	"slices"
	"time"
	"unique"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A form says how values of a type are written in a snapshot. Where a form has a
// length, that is 0 for nil, and otherwise one more than the number of elements.
type form uint8

const (
	formOpaque    form = iota // cannot be written, so only a struct's zero field of it can be packed
	formRaw                   // its memory, which holds no pointer
	formWord32                // its four bytes, as a number
	formWord64                // its eight bytes, as a number
	formString                // a text
	formName                  // a text that programs often keep, so it is read into memory of its own
	formUnique                // a length, then the text of a unique.Handle[string], as FieldsV1 has with a build tag
	formBytes                 // a length, then the bytes
	formPointer               // a length, then what it points to
	formZone                  // a place in layout.zones, or that list's length and then as formPointer
	formSlice                 // a length, then each element
	formArray                 // each element
	formStruct                // each field that is not zero, after its place counted from 1; then 0
	formMap                   // a length, then each key and its value
	formStringMap             // 1 if it is the object's labels; or 0, then as formMap
	formJSONMap               // as formMap
	formJSON                  // an empty interface: a jsonTag, then the value
)

// systemZone is what time.Local was before the program could replace it.
var systemZone = time.Local

// A jsonTag says what an empty interface holds. These are the types of an unstructured
// object. Any other may be one whose address matters, such as a sentinel error.
type jsonTag byte

const (
	tagNil jsonTag = iota
	tagFalse
	tagTrue
	tagInt
	tagFloat
	tagNumber
	tagString
	tagList
	tagMap
)

// A layout is what a snapshot needs to know of a type. Asking package reflect for each
// value would be several times slower.
type layout struct {
	form      form
	typ       reflect.Type
	size      uintptr
	fitsWord  bool // it is a boolean or a number of at most eight bytes
	key, elem *layout
	fields    []field
	// zones are kept by their address. Package time recognises them by it, and a copy
	// of the local zone's rules in each timestamp would be larger than the object.
	zones []*time.Location
}

type field struct {
	offset uintptr
	*layout
}

// layouts remembers each type's layout, because a type may contain itself.
type layouts map[reflect.Type]*layout

func (known layouts) of(t reflect.Type) *layout {
	if l, ok := known[t]; ok {
		return l
	}
	l := &layout{form: formOf(t), typ: t, size: t.Size(), fitsWord: isScalar(t) && t.Size() <= 8}
	known[t] = l
	switch l.form {
	case formZone:
		l.elem, l.zones = known.of(t.Elem()), []*time.Location{time.Local, time.UTC, systemZone}
	case formPointer, formSlice, formArray:
		l.elem = known.of(t.Elem())
	case formMap:
		l.key, l.elem = known.of(t.Key()), known.of(t.Elem())
	case formStruct:
		for f := range t.Fields() {
			if isName(t, f) {
				l.fields = append(l.fields, field{f.Offset, &layout{form: formName, typ: f.Type, size: f.Type.Size()}})
			} else if f.Type.Size() > 0 {
				l.fields = append(l.fields, field{f.Offset, known.of(f.Type)})
			}
		}
	}
	return l
}

// isName reports whether f, a field of t, is one that keys, indexes and histories are made of.
func isName(t reflect.Type, f reflect.StructField) bool {
	return (t == reflect.TypeFor[metav1.ObjectMeta]() || t == reflect.TypeFor[metav1.OwnerReference]()) &&
		slices.Contains([]string{"Namespace", "Name", "UID", "ResourceVersion"}, f.Name)
}

func formOf(t reflect.Type) form {
	switch t {
	case reflect.TypeFor[*time.Location]():
		return formZone
	case reflect.TypeFor[unique.Handle[string]]():
		return formUnique
	case reflect.TypeFor[map[string]string]():
		return formStringMap
	case reflect.TypeFor[map[string]any]():
		return formJSONMap
	}
	switch kind := t.Kind(); {
	case t.PkgPath() == "unique" || t.PkgPath() == "weak":
		return formOpaque // a handle is compared by its address
	case isScalar(t) && t.Size() == 4 && t.Align() == 4:
		return formWord32
	case isScalar(t) && t.Size() == 8 && t.Align() == 8:
		return formWord64
	case isScalar(t):
		return formRaw
	case kind == reflect.String:
		return formString
	case kind == reflect.Pointer:
		return formPointer
	case kind == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		return formBytes
	case kind == reflect.Slice:
		return formSlice
	case kind == reflect.Array:
		return formArray
	case kind == reflect.Struct:
		return formStruct
	case kind == reflect.Map && (isScalar(t.Key()) || t.Key().Kind() == reflect.String):
		return formMap
	case kind == reflect.Interface && t.NumMethod() == 0:
		return formJSON
	}
	return formOpaque
}

// isScalar reports whether t is a boolean or a number.
func isScalar(t reflect.Type) bool { return reflect.Bool <= t.Kind() && t.Kind() <= reflect.Complex128 }
