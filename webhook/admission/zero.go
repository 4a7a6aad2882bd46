package admission

import (
	"encoding/json"
	"reflect"

	"github.com/setpoint/setpoint/internal/jsonfields"
	"github.com/setpoint/setpoint/webhook/internal/rawjson"
)

// zeroStructAt returns the JSON of the zero value of the field at the path, if that
// field is a struct held by value. For anything else, such as a pointer, a map or a
// map's entry, it returns absent, which those can really be.
func zeroStructAt(t reflect.Type, path []string) rawjson.Value {
	isField := false
	for _, step := range path {
		switch t = jsonfields.Pointee(t); t.Kind() {
		case reflect.Struct:
			t, isField = jsonfields.Of(t)[step].Type, true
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
