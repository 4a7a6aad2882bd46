package admission

import (
	"cmp"
	"encoding/json"
	"reflect"
	"strings"

	"github.com/setpoint/setpoint/webhook/internal/rawjson"
)

// zeroStructAt returns the JSON of the zero value of the field at the path, if that
// field is a struct held by value. For anything else, such as a pointer, a map or a
// map's entry, it returns absent, which those can really be.
func zeroStructAt(t reflect.Type, path []string) rawjson.Value {
	isField := false
	for _, step := range path {
		switch t = pointee(t); t.Kind() {
		case reflect.Struct:
			t, isField = fieldType(t, step), true
		case reflect.Map, reflect.Slice, reflect.Array:
			t, isField = t.Elem(), false
		default:
			return absent
		}
		if t == nil {
			return absent
		}
	}
	if !isField || t.Kind() != reflect.Struct {
		return absent
	}
	zero, err := json.Marshal(reflect.New(t).Interface())
	if err != nil || zero[0] != '{' {
		return absent
	}
	return rawjson.Parse(zero)
}

// fieldType returns the type of the struct's field that has the name in JSON, or nil.
// Like encoding/json, it prefers a struct's own field to one of an embedded struct.
func fieldType(t reflect.Type, name string) reflect.Type {
	var found reflect.StructField
	for _, f := range reflect.VisibleFields(t) {
		tag, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		inlined := f.Anonymous && tag == ""
		if !inlined && f.IsExported() && cmp.Or(tag, f.Name) == name && reachable(t, f.Index) &&
			(found.Type == nil || len(f.Index) < len(found.Index)) {
			found = f
		}
	}
	return found.Type
}

// reachable reports whether all the embedded structs on the way to a field are inlined.
// One with a name in JSON, as ObjectMeta has, keeps its fields to itself.
func reachable(t reflect.Type, index []int) bool {
	for _, i := range index[:len(index)-1] {
		embedded := pointee(t).Field(i)
		if tag, _, _ := strings.Cut(embedded.Tag.Get("json"), ","); tag != "" {
			return false
		}
		t = embedded.Type
	}
	return true
}

func pointee(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t
}
