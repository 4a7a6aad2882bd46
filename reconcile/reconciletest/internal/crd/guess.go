package crd

import (
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
)

// The schemas that stand in for a missing manifest. Both allow any field.
const (
	anyFields = `{"type": "object", "x-kubernetes-preserve-unknown-fields": true}`

	usualConditions = `{"type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": {
		"status": {"type": "object", "properties": {
			"conditions": {
				"type": "array", "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"],
				"items": {"type": "object", "properties": {"type": {"type": "string"}}}}}}}}`
)

type guess struct {
	kind    schema.GroupVersionKind
	openAPI string
}

var guesses sync.Map // from guess to managedfields.TypeConverter

// GuessTypes returns the types by which to merge objects of a kind that has no
// manifest. Metadata is merged as for every kind, and status.conditions by their
// type, as the API conventions ask. If one of the objects has something else in
// that place, the conditions are replaced whole, as all other lists are.
func GuessTypes(kind schema.GroupVersionKind, objects ...*unstructured.Unstructured) (managedfields.TypeConverter, error) {
	g := guess{kind, usualConditions}
	if slices.ContainsFunc(objects, hasUnusualStatus) {
		g.openAPI = anyFields
	}
	if known, ok := guesses.Load(g); ok {
		return known.(managedfields.TypeConverter), nil
	}
	s, err := newSchema([]byte(g.openAPI), kind)
	if err != nil {
		return nil, err
	}
	guesses.Store(g, s.Types)
	return s.Types, nil
}

func hasUnusualStatus(obj *unstructured.Unstructured) bool {
	value, _, err := unstructured.NestedFieldNoCopy(obj.Object, "status", "conditions")
	conditions, isList := value.([]any)
	if err != nil || value != nil && !isList {
		return true
	}
	seen := map[string]bool{}
	for _, item := range conditions {
		condition, _ := item.(map[string]any)
		name, named := condition["type"].(string)
		if !named || seen[name] {
			return true
		}
		seen[name] = true
	}
	return false
}
