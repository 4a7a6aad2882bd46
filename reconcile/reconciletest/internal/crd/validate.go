package crd

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation/field"
	openapierrors "k8s.io/kube-openapi/pkg/validation/errors"
	"k8s.io/kube-openapi/pkg/validation/spec"
	"k8s.io/kube-openapi/pkg/validation/strfmt"
	"k8s.io/kube-openapi/pkg/validation/validate"
)

// Validate checks an object that has been pruned and defaulted. CEL rules are not run.
func (s *Schema) Validate(obj *unstructured.Unstructured) field.ErrorList {
	var errs field.ErrorList
	for _, err := range validate.NewSchemaValidator(s.rules, nil, "", strfmt.Default).Validate(obj.Object).Errors {
		errs = append(errs, toFieldError(err))
	}
	errs = append(errs, duplicates(obj.Object, s.rules, nil)...)
	slices.SortStableFunc(errs, func(a, b *field.Error) int { return cmp.Compare(a.Field, b.Field) })
	return errs
}

// noField is what a server reports as the field of an error that has none.
const noField = "<nil>"

// toFieldError gives an error of kube-openapi the type of cause that a server reports.
func toFieldError(err error) *field.Error {
	converted := &field.Error{Type: field.ErrorTypeInvalid, Field: noField, BadValue: field.OmitValueType{}, Detail: err.Error()}
	failed, ok := errors.AsType[*openapierrors.Validation](err)
	if !ok {
		return converted
	}
	converted.Field = cmp.Or(strings.TrimPrefix(failed.Name, "."), noField)
	switch failed.Code() {
	case openapierrors.RequiredFailCode:
		converted.Type, converted.Detail = field.ErrorTypeRequired, ""
	case openapierrors.EnumFailCode:
		converted.Type, converted.BadValue, converted.Detail = field.ErrorTypeNotSupported, failed.Value, fmt.Sprint("supported values: ", failed.Values)
	case openapierrors.TooLongFailCode:
		converted.Type = field.ErrorTypeTooLong
	case openapierrors.MaxItemsFailCode, openapierrors.TooManyPropertiesCode:
		converted.Type = field.ErrorTypeTooMany
	case openapierrors.InvalidTypeCode:
		converted.Type = field.ErrorTypeTypeInvalid
	}
	return converted
}

// duplicates finds the items that repeat a key in a list of type set or map, which
// kube-openapi does not know. A server reports each key once.
func duplicates(value any, node *spec.Schema, path *field.Path) (errs field.ErrorList) {
	if node == nil {
		return nil
	}
	switch value := value.(type) {
	case map[string]any:
		for name, child := range value {
			errs = append(errs, duplicates(child, fieldOf(node, name), path.Child(name))...)
		}
	case []any:
		uses := map[string]int{}
		for i, item := range value {
			if key, unique := keyOf(item, node); unique {
				if uses[key]++; uses[key] == 2 {
					errs = append(errs, field.Duplicate(path.Index(i), key))
				}
			}
			errs = append(errs, duplicates(item, itemsOf(node), path.Index(i))...)
		}
	}
	return errs
}

// keyOf returns the key of a list's item as JSON, if the list's type makes keys unique.
func keyOf(item any, list *spec.Schema) (key string, unique bool) {
	listType, _ := list.Extensions.GetString("x-kubernetes-list-type")
	if listType != "set" && listType != "map" {
		return "", false
	}
	if fields, isObject := item.(map[string]any); isObject && listType == "map" {
		names, _ := list.Extensions.GetStringSlice("x-kubernetes-list-map-keys")
		fields = maps.Clone(fields)
		maps.DeleteFunc(fields, func(name string, _ any) bool { return !slices.Contains(names, name) })
		item = fields
	}
	data, err := json.Marshal(item)
	return string(data), err == nil
}
