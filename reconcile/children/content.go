package children

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"
)

// Objects are compared as trees of JSON's types, whose parts are called nodes.

// notContent names the members of an object that a Set does not send as they are given.
var notContent = []string{"apiVersion", "kind", "metadata", "status"}

// isBuiltIn reports whether t points to one of Kubernetes' own types. The server uses the
// same type, so it shows an object exactly as the server has it.
func isBuiltIn(t reflect.Type) bool {
	return t.Kind() == reflect.Pointer && strings.HasPrefix(t.Elem().PkgPath(), "k8s.io/api/")
}

// newContent returns a tree of obj that the caller may edit.
func newContent(obj object) (content map[string]any, _ error) {
	if isBuiltIn(reflect.TypeOf(obj)) { // the converter is quicker, but does not follow all of JSON's rules
		return runtime.DefaultUnstructuredConverter.ToUnstructured(obj)
	}
	data, err := json.Marshal(obj)
	if err == nil {
		err = utiljson.Unmarshal(data, &content)
	}
	return content, err
}

// contentOf returns a tree of an object that came from the server. Nobody may edit it.
func contentOf(obj object) map[string]any {
	if u, ok := obj.(runtime.Unstructured); ok {
		return u.UnstructuredContent()
	}
	// The record of the managers is often the larger half, and is read elsewhere.
	if embeds[metav1.ObjectMeta](reflect.TypeOf(obj).Elem()) {
		obj = shallowCopy(obj)
		obj.SetManagedFields(nil)
	}
	content, _ := newContent(obj) // it has come from JSON
	return content
}

func shallowCopy(obj object) object {
	shallow := reflect.New(reflect.TypeOf(obj).Elem())
	shallow.Elem().Set(reflect.ValueOf(obj).Elem())
	return shallow.Interface().(object)
}

func itemsOf(node any) []any {
	items, _ := node.([]any)
	return items
}

func membersOf(node any) map[string]any {
	members, _ := node.(map[string]any)
	return members
}

func isScalar(node any) bool { return membersOf(node) == nil && itemsOf(node) == nil }

// encode returns the JSON of a node.
func encode(node any) string {
	if text, ok := node.(string); ok && !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' || strings.ContainsRune(`"\<>&`, r) }) {
		return `"` + text + `"` // as most keys of items are
	}
	data, _ := json.Marshal(node) // JSON's own types cannot fail
	return string(data)
}

// covers reports whether whole has all that part has. What is unset in part does not count.
func covers(whole, part any) bool {
	if zero, ok := whole.(unset); ok {
		whole = zero.node
	}
	switch part := part.(type) {
	case unset:
		return true
	case map[string]any:
		members, isObject := whole.(map[string]any)
		for name, member := range part {
			if !covers(members[name], member) {
				return false
			}
		}
		return isObject
	case []any:
		items, isList := whole.([]any)
		return isList && slices.EqualFunc(items, part, covers)
	case float64:
		if n, ok := whole.(int64); ok {
			return float64(n) == part
		}
	case int64:
		if x, ok := whole.(float64); ok {
			return x == float64(part)
		}
	}
	return isScalar(whole) && reflect.DeepEqual(whole, part)
}

// isZero reports whether a Go type could show node for something that is absent.
func isZero(node any) bool {
	switch node := node.(type) {
	case map[string]any:
		for _, member := range node {
			if !isZero(member) {
				return false
			}
		}
		return true
	case []any:
		return false
	}
	return slices.Contains([]any{nil, false, "", "0", "0s", int64(0), 0.0}, node)
}
