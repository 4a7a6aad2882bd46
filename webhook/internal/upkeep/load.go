package upkeep

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/setpoint/setpoint/internal/manifest"
)

// noSuch is the error for a manifest that has no object of the wanted kind.
func noSuch(kind string, objects []*unstructured.Unstructured) error {
	if len(objects) == 0 {
		return errors.New("it holds no object")
	}
	var all []string
	for _, o := range objects {
		if o.GetKind() == crdKind && isTemplate(o.GetName()) {
			return manifest.ErrTemplate
		}
		all = append(all, o.GetKind()+" "+o.GetName())
	}
	return fmt.Errorf("it holds no such %s, only %q", kind, all)
}

// isTemplate is for names and labels, which can never hold a brace. A template whose
// actions are all inside strings is valid YAML, so the parser lets it through.
func isTemplate(value string) bool { return strings.Contains(value, "{{") }

// identity returns a new object with o's type, name, labels and annotations. What a
// cluster adds is left out, since a manifest saved by kubectl get would never match.
func identity(o *unstructured.Unstructured, apiVersion string) (*unstructured.Unstructured, error) {
	switch {
	case o.GetAPIVersion() != apiVersion:
		return nil, fmt.Errorf("the apiVersion is %q, not %s", o.GetAPIVersion(), apiVersion)
	case isTemplate(o.GetName()):
		return nil, manifest.ErrTemplate
	}
	clean := &unstructured.Unstructured{Object: object{"apiVersion": apiVersion, "kind": o.GetKind()}}
	clean.SetName(o.GetName())
	for _, part := range [...]string{"labels", "annotations"} {
		values, _, err := unstructured.NestedNullCoercingStringMap(o.Object, "metadata", part)
		if err != nil {
			return nil, fmt.Errorf("values of %s must be quoted strings: %w", part, err)
		}
		if part == "labels" && slices.ContainsFunc(slices.Collect(maps.Values(values)), isTemplate) {
			return nil, manifest.ErrTemplate
		}
		for _, added := range [...]string{"kubectl.kubernetes.io/last-applied-configuration", revisionAnnotation, digestAnnotation, historyAnnotation, crdRevisionAnnotation, installationAnnotation} {
			delete(values, added)
		}
		if len(values) > 0 {
			_ = unstructured.SetNestedStringMap(clean.Object, values, "metadata", part) // metadata is a map
		}
	}
	return clean, nil
}
