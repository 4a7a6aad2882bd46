package upkeep

import (
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// An object is decoded JSON. The objects here are not typed, so that fields of a
// later Kubernetes release pass from the manifest to the cluster.
type object = map[string]any

// field returns the value at the path without copying it, or nil.
func field(o object, path ...string) any {
	value, _, _ := unstructured.NestedFieldNoCopy(o, path...)
	return value
}

// text returns the string at the path, or "".
func text(o object, path ...string) string {
	s, _ := field(o, path...).(string)
	return s
}

// child returns the object at the path, or nil.
func child(o object, path ...string) object {
	c, _ := field(o, path...).(object)
	return c
}

// entries returns the objects in the list at the path. An item that is no object is nil.
func entries(o object, path ...string) []object {
	items, _ := field(o, path...).([]any)
	objects := make([]object, len(items))
	for i, item := range items {
		objects[i], _ = item.(object)
	}
	return objects
}

// names returns the name of each entry of the list at the path.
func names(o object, path ...string) []string {
	var all []string
	for _, entry := range entries(o, path...) {
		all = append(all, text(entry, "name"))
	}
	return all
}

// set stores a copy of value. It is for objects of this package's making, where only
// objects lie on the path, so it cannot fail.
func set(o object, value any, path ...string) { _ = unstructured.SetNestedField(o, value, path...) }

// satisfies reports whether have holds all of want. With exact, it must hold nothing
// else either. Lists are always compared exactly, since an apply replaces them whole.
// A wrong "no" costs one write that changes nothing.
func satisfies(have, want any, exact bool) bool {
	switch want := want.(type) {
	case object:
		have, ok := have.(object)
		for name, value := range want {
			held, found := have[name]
			if found && !satisfies(held, value, exact) || !found && !omittedByServer(name, value) {
				return false
			}
		}
		for name := range have {
			if _, wanted := want[name]; exact && !wanted {
				return false
			}
		}
		return ok
	case []any:
		have, ok := have.([]any)
		return ok && slices.EqualFunc(have, want, func(h, w any) bool { return satisfies(h, w, true) })
	}
	return have == want
}

// omittedByServer reports whether the API server leaves out a field that has this
// value. It does so for most zero values, but a schema's "default: false" means something.
func omittedByServer(name string, value any) bool {
	if list, ok := value.([]any); ok && len(list) == 0 || value == "" || value == false {
		return name != "default" && name != "example" && name != "additionalProperties"
	}
	return value == nil || name == "priority" && value == int64(0)
}
