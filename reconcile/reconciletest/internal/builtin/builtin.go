// Package builtin does to an object of a built-in kind what kube-apiserver does: it fills in
// defaults, and allocates what only a server can choose. client-go has the types but not this code.
//
// The two steps are apart because a server records the writer's fields between them. So a
// default belongs to the writer in managedFields, and an allocated value to nobody.
package builtin

import (
	"maps"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
)

// A defaulter fills in the fields of one Go type, wherever in an object that type occurs.
type defaulter struct {
	goType reflect.Type
	fill   func(pointer reflect.Value)
}

func on[T any](fill func(*T)) defaulter {
	return defaulter{reflect.TypeFor[T](), func(pointer reflect.Value) { fill(pointer.Interface().(*T)) }}
}

var defaulters = maps.Collect(func(yield func(reflect.Type, func(reflect.Value)) bool) {
	for _, d := range slices.Concat(podDefaults, workloadDefaults, serviceDefaults, otherDefaults) {
		yield(d.goType, d.fill)
	}
})

// Default fills in the defaults of an object, from the outside in.
func Default(obj runtime.Object) { fillIn(reflect.ValueOf(obj)) }

func fillIn(v reflect.Value) {
	if fill := defaulters[v.Type()]; fill != nil {
		fill(v.Addr())
	}
	switch v.Kind() {
	case reflect.Pointer:
		if !v.IsNil() {
			fillIn(v.Elem())
		}
	case reflect.Slice:
		if v.Type().Elem().Kind() == reflect.Struct {
			for i := range v.Len() {
				fillIn(v.Index(i))
			}
		}
	case reflect.Struct:
		for i := range v.NumField() {
			if field := v.Field(i); field.CanSet() {
				fillIn(field)
			}
		}
	default:
	}
}

// ifZero sets a field that has its zero value.
func ifZero[T comparable](field *T, value T) {
	if *field == *new(T) {
		*field = value
	}
}

// ifNil sets an optional field that was left out.
func ifNil[T any](field **T, value T) {
	if *field == nil {
		*field = &value
	}
}
