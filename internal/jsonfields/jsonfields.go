// Package jsonfields finds the fields of a Go struct by their names in JSON.
package jsonfields

import (
	"cmp"
	"reflect"
	"slices"
	"strings"
	"sync"
)

// A Field is a struct's field, or one that the struct takes over from a struct that it embeds.
type Field struct {
	Index     []int // for reflect.Value.FieldByIndexErr, which fails at an embedded nil pointer
	Type      reflect.Type
	OmitEmpty bool
	OmitZero  bool
}

// known remembers the answers of Of. A type never changes, so this is not state.
var known sync.Map // reflect.Type to map[string]Field

// Of returns the fields of a struct type, or of the struct that t points to, by their names
// in JSON. For any other type it returns nil. Callers share the result, and must not edit it.
//
// As in encoding/json, an embedded struct with no name of its own adds its fields, and of
// two fields with one name, the less deeply embedded one counts.
func Of(t reflect.Type) map[string]Field {
	if t = Pointee(t); t.Kind() != reflect.Struct {
		return nil
	}
	if fields, ok := known.Load(t); ok {
		return fields.(map[string]Field)
	}
	fields := map[string]Field{}
	collect(fields, t, nil, nil)
	known.Store(t, fields)
	return fields
}

// collect adds the fields of t, which is reached by the index path through the outer types.
func collect(fields map[string]Field, t reflect.Type, path []int, outer []reflect.Type) {
	if slices.Contains(outer, t) {
		return // it embeds a pointer to itself
	}
	for field := range t.Fields() {
		tag := field.Tag.Get("json")
		options := strings.Split(tag, ",")
		name, index := options[0], slices.Concat(path, field.Index)
		embedsStruct := field.Anonymous && Pointee(field.Type).Kind() == reflect.Struct
		switch {
		case tag == "-" || !field.IsExported() && !embedsStruct:
		case name == "" && embedsStruct:
			collect(fields, Pointee(field.Type), index, append(outer, t))
		default:
			name = cmp.Or(name, field.Name)
			if other, taken := fields[name]; !taken || len(index) < len(other.Index) {
				fields[name] = Field{index, field.Type, slices.Contains(options[1:], "omitempty"), slices.Contains(options[1:], "omitzero")}
			}
		}
	}
}

// Pointee returns the type that t points to, through any number of pointers, or else t.
func Pointee(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t
}
