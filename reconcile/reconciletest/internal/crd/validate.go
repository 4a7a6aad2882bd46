package crd

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation/field"
	openapierrors "k8s.io/kube-openapi/pkg/validation/errors"
	"k8s.io/kube-openapi/pkg/validation/strfmt"
	"k8s.io/kube-openapi/pkg/validation/validate"
	"sigs.k8s.io/structured-merge-diff/v6/typed"
)

// Validate checks an object that has been pruned and defaulted. CEL rules are not run.
func (s *Schema) Validate(obj *unstructured.Unstructured) field.ErrorList {
	var errs field.ErrorList
	for _, err := range validate.NewSchemaValidator(s.rules, nil, "", strfmt.Default).Validate(obj.Object).Errors {
		errs = append(errs, toFieldError(err))
	}
	errs = append(errs, s.duplicates(obj)...)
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

// duplicates finds the items that repeat a key in a list of type set or map.
// kube-openapi does not know those types, but the merge library does.
func (s *Schema) duplicates(obj *unstructured.Unstructured) (errs field.ErrorList) {
	content := &unstructured.Unstructured{Object: maps.Clone(obj.Object)}
	delete(content.Object, "metadata") // a finalizer may be listed twice
	_, err := s.Types.ObjectToTyped(content)
	problems, _ := errors.AsType[typed.ValidationErrors](err)
	for _, problem := range problems {
		if key, ok := strings.CutPrefix(problem.ErrorMessage, "duplicate entries for key "); ok {
			errs = append(errs, field.Duplicate(field.NewPath(strings.TrimPrefix(problem.Path, ".")), key))
		}
	}
	return errs
}
