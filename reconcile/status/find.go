package status

import (
	"reflect"

	"github.com/setpoint/setpoint/internal/jsonfields"
)

// find returns a pointer to the field of obj's status that has the JSON name and type F, or nil.
func find[F any](obj object, name string) *F {
	value := reflect.ValueOf(obj)
	for _, name := range []string{"status", name} {
		field, ok := jsonfields.Of(value.Type())[name]
		if !ok {
			return nil
		}
		if value.Kind() == reflect.Pointer && value.IsNil() {
			value.Set(reflect.New(value.Type().Elem()))
		}
		value = reflect.Indirect(value).FieldByIndex(field.Index)
	}
	found, _ := value.Addr().Interface().(*F)
	return found
}
