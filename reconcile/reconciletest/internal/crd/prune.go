package crd

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

// Prune removes the fields that the schema does not declare. It returns their sorted
// paths, and apart from them those that held something, which null and {} do not.
func (s *Schema) Prune(object map[string]any) (unknown, lost []string) {
	prune(object, s.structure, nil, false, func(path *field.Path, value any) {
		unknown = append(unknown, path.String())
		if fields, isObject := value.(map[string]any); value != nil && (!isObject || len(fields) > 0) {
			lost = append(lost, path.String())
		}
	})
	slices.Sort(unknown)
	slices.Sort(lost)
	return unknown, lost
}

// prune works on one value. keepUnknown is set for the items of a list that
// preserves unknown fields. A declared field does not inherit it.
func prune(value any, node *spec.Schema, path *field.Path, keepUnknown bool, removed func(*field.Path, any)) {
	if node == nil {
		node = &spec.Schema{}
	}
	keepUnknown = keepUnknown || has(node, preserveUnknown)
	switch value := value.(type) {
	case []any:
		for i, item := range value {
			prune(item, itemsOf(node), path.Index(i), keepUnknown, removed)
		}
	case map[string]any:
		for name, child := range value {
			switch declared := fieldOf(node, name); {
			case declared != nil || node.AdditionalProperties != nil && node.AdditionalProperties.Allows:
				prune(child, declared, path.Child(name), false, removed)
			case !keepUnknown:
				delete(value, name)
				removed(path.Child(name), child)
			}
		}
	}
}

// DropNulls removes each field that is null though the schema does not allow that.
func (s *Schema) DropNulls(object map[string]any) {
	visitDeclared(object, s.structure, func(value any, node *spec.Schema) {
		fields, _ := value.(map[string]any)
		for name, child := range fields {
			if declared := fieldOf(node, name); isForbiddenNull(child, declared) && declared.Default == nil {
				delete(fields, name)
			}
		}
	})
}

// Default fills in the defaults of fields that are absent, or null though the
// schema does not allow that. A field whose parent is absent stays absent.
func (s *Schema) Default(object map[string]any) {
	visitDeclared(object, s.structure, func(value any, node *spec.Schema) {
		switch value := value.(type) {
		case []any:
			for i, item := range value {
				value[i] = orDefault(item, itemsOf(node))
			}
		case map[string]any:
			for name, child := range value {
				value[name] = orDefault(child, fieldOf(node, name))
			}
			for name, property := range node.Properties {
				if _, present := value[name]; !present && property.Default != nil {
					value[name] = runtime.DeepCopyJSONValue(property.Default)
				}
			}
		}
	})
}

func orDefault(value any, node *spec.Schema) any {
	if isForbiddenNull(value, node) {
		return runtime.DeepCopyJSONValue(node.Default)
	}
	return value
}

func isForbiddenNull(value any, node *spec.Schema) bool {
	return value == nil && node != nil && !node.Nullable
}

// visitDeclared calls visit for a value, and then for all that the schema declares
// inside it, including what visit has just added.
func visitDeclared(value any, node *spec.Schema, visit func(any, *spec.Schema)) {
	if node == nil {
		return
	}
	visit(value, node)
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			visitDeclared(item, itemsOf(node), visit)
		}
	case map[string]any:
		for name, child := range value {
			visitDeclared(child, fieldOf(node, name), visit)
		}
	}
}
