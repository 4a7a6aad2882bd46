package status

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/setpoint/setpoint/internal/conditions"
	"github.com/setpoint/setpoint/internal/jsonfields"
)

// A layout says where a Go type has what Keep sets. Paths are JSON names below the status.
type layout struct {
	conditions path
	generation path                        // nil if the type has none
	members    map[string]jsonfields.Field // of a condition; nil if it is no struct, and takes any

	// A CRD's schema may lack a generation that the Go type has, as any unstructured object
	// does. The last reply tells. Its absence is then no reason to write again.
	dropsGeneration, dropsConditionGeneration atomic.Bool
}

func findLayout(obj object, opts options) (*layout, error) {
	statusType := conditions.TypeAt(reflect.TypeOf(obj), "status")
	if statusType == nil {
		return nil, fmt.Errorf("%T has no field whose JSON name is status", obj)
	}
	l := &layout{conditions: path{"conditions"}}
	if conditions.TypeAt(statusType, "observedGeneration") != nil {
		l.generation = path{"observedGeneration"}
	}
	sample := obj.DeepCopyObject().(object) // an option may fill in a nil status
	if opts.Conditions != nil {
		pointer := reflect.ValueOf(opts.Conditions(sample))
		if l.conditions = pathTo(pointer, conditions.Status(sample)); l.conditions == nil {
			return nil, errors.New("option Conditions must return a pointer to a field of the object's status")
		}
	}
	if opts.ObservedGeneration != nil {
		pointer := reflect.ValueOf(opts.ObservedGeneration(sample))
		if l.generation = pathTo(pointer, conditions.Status(sample)); l.generation == nil {
			return nil, errors.New("option ObservedGeneration must return a pointer to a field of the object's status")
		}
	}
	switch list := conditions.TypeAt(statusType, l.conditions...); {
	case list == nil:
		return nil, fmt.Errorf("%T has no field whose JSON name is status.conditions: add one, or set option Conditions", obj)
	case list.Kind() == reflect.Interface:
	case list.Kind() != reflect.Slice || conditions.TypeAt(list.Elem(), "type") == nil || conditions.TypeAt(list.Elem(), "status") == nil:
		return nil, fmt.Errorf("the conditions of %T must be a list of items with the JSON fields type and status, and are a %s", obj, list)
	default:
		l.members = jsonfields.Of(list.Elem())
	}
	return l, nil
}

// pathTo returns the JSON names that lead from a struct to what pointer points to, or nil.
func pathTo(pointer, from reflect.Value) path {
	if from.Kind() != reflect.Struct || pointer.IsNil() {
		return nil
	}
	for name := range jsonfields.Of(from.Type()) {
		field := conditions.At(from, name)
		// A struct has the address of its first field, so the kind must match too.
		if field.Kind() == pointer.Elem().Kind() && field.Addr().UnsafePointer() == pointer.UnsafePointer() {
			return path{name}
		}
		if rest := pathTo(pointer, field); rest != nil {
			return append(path{name}, rest...)
		}
	}
	return nil
}

// has reports whether a condition can hold the member.
func (l *layout) has(member string) bool {
	_, ok := l.members[member]
	return ok || l.members == nil
}

func (l *layout) hasGeneration() bool { return l.generation != nil && !l.dropsGeneration.Load() }

func (l *layout) read(obj object) []conditions.Condition {
	return conditions.Read(conditions.At(conditions.Status(obj), l.conditions...))
}

func (l *layout) readGeneration(obj object) int64 {
	return conditions.Int(conditions.At(conditions.Status(obj), l.generation...))
}

// statusOf returns obj's own status, to compare or encode: a pointer to a struct, a map or nil.
func statusOf(obj object) any {
	switch status := conditions.Status(obj); {
	case !status.IsValid():
		return nil
	case status.CanAddr():
		return status.Addr().Interface()
	default:
		return status.Interface()
	}
}

// copyStatus is statusOf for a copy. It leaves out the spec and the metadata, which may be
// far larger, by having the type's own DeepCopyObject copy an object with only the status.
func copyStatus(obj object) any {
	if _, ok := obj.(runtime.Unstructured); ok {
		return runtime.DeepCopyJSONValue(statusOf(obj))
	}
	bare := reflect.New(reflect.TypeOf(obj).Elem()).Interface().(object)
	field := statusField(bare)
	if !field.IsValid() {
		return statusOf(obj.DeepCopyObject().(object))
	}
	field.Set(statusField(obj))
	return statusOf(bare.DeepCopyObject().(object))
}

// statusField returns the zero Value if the status is in an embedded pointer that is nil.
func statusField(obj object) reflect.Value {
	value := reflect.ValueOf(obj).Elem()
	field, _ := value.FieldByIndexErr(jsonfields.Of(value.Type())["status"].Index)
	return field
}

// setStatus replaces obj's status.
func setStatus(obj object, status tree) error {
	if u, ok := obj.(runtime.Unstructured); ok {
		u.UnstructuredContent()["status"] = runtime.DeepCopyJSON(status)
		return nil
	}
	data, err := json.Marshal(tree{"status": status})
	if err != nil {
		return err
	}
	decoded := reflect.New(reflect.TypeOf(obj).Elem()).Interface().(object)
	if err := utiljson.Unmarshal(data, decoded); err != nil {
		return err
	}
	if field := statusField(obj); field.IsValid() {
		field.Set(statusField(decoded))
		return nil
	}
	return utiljson.Unmarshal(data, obj)
}

// encode returns a status as JSON values that share nothing with it.
func encode(status any) (tree, error) {
	var content tree
	data, err := json.Marshal(status)
	if err == nil {
		err = utiljson.Unmarshal(data, &content) // it keeps all 64 bits of an integer
	}
	if content == nil {
		content = tree{}
	}
	return content, err
}
