// Package conditions reads an object's status by its JSON names, without encoding it.
//
// It serves typed and unstructured objects alike, and any struct that an API uses for a
// condition. Package status compares with it, and package metrics counts with it.
package conditions

import (
	"reflect"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/setpoint/setpoint/internal/jsonfields"
)

// A Condition is the usual fields of a condition. One that the API lacks is zero.
type Condition struct {
	Type, Status, Reason, Message string
	ObservedGeneration            int64
}

// Status returns obj's status, or the zero Value if it has none.
func Status(obj runtime.Object) reflect.Value {
	if u, ok := obj.(runtime.Unstructured); ok {
		return At(reflect.ValueOf(u.UnstructuredContent()), "status")
	}
	return At(reflect.ValueOf(obj), "status")
}

// At follows JSON names through structs, maps and pointers. It returns the zero Value
// if it meets a nil or a missing name.
func At(value reflect.Value, path ...string) reflect.Value {
	for _, name := range path {
		switch value = pointee(value); {
		case value.Kind() == reflect.Map && value.Type().Key() == reflect.TypeFor[string]():
			value = value.MapIndex(reflect.ValueOf(name))
		case value.Kind() == reflect.Struct:
			field, ok := jsonfields.Of(value.Type())[name]
			if !ok {
				return reflect.Value{}
			}
			value, _ = value.FieldByIndexErr(field.Index) // zero at an embedded nil pointer
		default:
			return reflect.Value{}
		}
	}
	return pointee(value)
}

func pointee(value reflect.Value) reflect.Value {
	for value.Kind() == reflect.Pointer || value.Kind() == reflect.Interface {
		value = value.Elem()
	}
	return value
}

// TypeAt is At for types. Below a map or an interface any name may exist, and the result is
// the type of any. It returns nil if no value of type t has the path.
func TypeAt(t reflect.Type, path ...string) reflect.Type {
	if t.Implements(reflect.TypeFor[runtime.Unstructured]()) {
		return reflect.TypeFor[any]()
	}
	for _, name := range path {
		if kind := jsonfields.Pointee(t).Kind(); kind == reflect.Map || kind == reflect.Interface {
			return reflect.TypeFor[any]()
		}
		field, ok := jsonfields.Of(t)[name]
		if !ok {
			return nil
		}
		t = field.Type
	}
	return jsonfields.Pointee(t)
}

// Read returns the items of a list of conditions, in order. Anything but a list has none.
func Read(list reflect.Value) []Condition {
	if list.Kind() != reflect.Slice {
		return nil
	}
	all := make([]Condition, list.Len())
	for n := range all {
		item := list.Index(n)
		all[n] = Condition{
			Type: text(At(item, "type")), Status: text(At(item, "status")),
			Reason: text(At(item, "reason")), Message: text(At(item, "message")),
			ObservedGeneration: Int(At(item, "observedGeneration")),
		}
	}
	return all
}

func text(value reflect.Value) string {
	if value.Kind() != reflect.String {
		return ""
	}
	return value.String()
}

// Int returns an integer of any size, and 0 for anything else.
func Int(value reflect.Value) int64 {
	if !value.CanInt() {
		return 0
	}
	return value.Int()
}
