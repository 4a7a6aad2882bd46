package crd

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"

	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

// The extensions of OpenAPI that are read here. The others, on lists and maps, are
// read by apimachinery.
const (
	embeddedResource = "x-kubernetes-embedded-resource"
	intOrString      = "x-kubernetes-int-or-string"
	preserveUnknown  = "x-kubernetes-preserve-unknown-fields"
)

// Schema is the OpenAPI schema of one version of a custom resource.
type Schema struct {
	// Types tells server-side apply which lists have keys, and which fields exist.
	Types managedfields.TypeConverter

	// A manifest leaves out the fields that all objects have, or restricts just
	// metadata.name. So there are two forms of it.
	structure *spec.Schema // with apiVersion, kind and all of metadata: for pruning, defaulting and merging
	rules     *spec.Schema // as written: for validation
}

func newSchema(openAPI []byte, kind schema.GroupVersionKind) (*Schema, error) {
	s := &Schema{structure: &spec.Schema{}, rules: &spec.Schema{}}
	if err := json.Unmarshal(openAPI, s.rules); err != nil {
		return nil, err
	}
	if !s.rules.Type.Contains("object") {
		return nil, errors.New("its type must be object")
	}
	if err := walk(s.rules, "openAPIV3Schema", prepareRules); err != nil {
		return nil, err
	}
	if err := json.Unmarshal(openAPI, s.structure); err != nil {
		return nil, err
	}
	s.structure.AddExtension(embeddedResource, true)
	if err := walk(s.structure, "openAPIV3Schema", prepareStructure); err != nil {
		return nil, err
	}
	s.structure.AddExtension("x-kubernetes-group-version-kind", []any{map[string]any{"group": kind.Group, "version": kind.Version, "kind": kind.Kind}})
	var err error
	s.Types, err = managedfields.NewTypeConverter(map[string]*spec.Schema{kind.Kind: s.structure}, false)
	return s, err
}

// walk lets visit change each node of a schema, children before their parent.
func walk(node *spec.Schema, path string, visit func(*spec.Schema) error) error {
	var errs []error
	for name, property := range node.Properties {
		errs = append(errs, walk(&property, path+"."+name, visit))
		node.Properties[name] = property
	}
	for _, child := range []*spec.Schema{itemsOf(node), valuesOf(node)} {
		if child != nil {
			errs = append(errs, walk(child, path+"[*]", visit))
		}
	}
	for _, alternatives := range [][]spec.Schema{node.AllOf, node.AnyOf, node.OneOf} {
		for i := range alternatives {
			errs = append(errs, walk(&alternatives[i], path, visit))
		}
	}
	if node.Not != nil {
		errs = append(errs, walk(node.Not, path, visit))
	}
	if err := visit(node); err != nil {
		errs = append(errs, fmt.Errorf("%s: %w", path, err))
	}
	return errors.Join(errs...)
}

// prepareRules refuses what kube-openapi's validator cannot work with, and
// restates in plain OpenAPI the extensions that it does not know.
func prepareRules(node *spec.Schema) error {
	if node.Ref.String() != "" {
		return errors.New("a CustomResourceDefinition cannot use $ref")
	}
	if has(node, intOrString) {
		node.Type = spec.StringOrArray{"integer", "string"}
	}
	if has(node, embeddedResource) {
		node.Required = append(node.Required, "apiVersion", "kind")
	}
	_, err := regexp.Compile(node.Pattern)
	return err
}

func prepareStructure(node *spec.Schema) error {
	if has(node, embeddedResource) {
		node.SetProperty("apiVersion", *spec.StringProperty())
		node.SetProperty("kind", *spec.StringProperty())
		node.SetProperty("metadata", objectMeta())
	}
	if node.Default == nil {
		return nil
	}
	// spec.Schema decodes each number as a float64, but objects hold whole ones as int64.
	data, err := json.Marshal(node.Default)
	if err != nil {
		return err
	}
	node.Default = nil
	return utiljson.Unmarshal(data, &node.Default)
}

// objectMeta is the schema of metav1.ObjectMeta, which client-go has only in a
// form that cannot be joined to another schema.
func objectMeta() spec.Schema {
	text := spec.StringProperty()
	anyObject := func() *spec.Schema { return extended(new(spec.Schema).Typed("object", ""), preserveUnknown, true) }
	owners := spec.ArrayProperty(extended(anyObject().SetProperty("uid", *text), "x-kubernetes-map-type", "atomic"))
	meta := new(spec.Schema).Typed("object", "").WithProperties(map[string]spec.Schema{
		"labels":                     *spec.MapProperty(text),
		"annotations":                *spec.MapProperty(text),
		"finalizers":                 *extended(spec.ArrayProperty(text), "x-kubernetes-list-type", "set"),
		"ownerReferences":            *extended(extended(owners, "x-kubernetes-list-type", "map"), "x-kubernetes-list-map-keys", []any{"uid"}),
		"managedFields":              *spec.ArrayProperty(anyObject()),
		"generation":                 *spec.Int64Property(),
		"deletionGracePeriodSeconds": *spec.Int64Property(),
	})
	for _, name := range []string{"name", "generateName", "namespace", "selfLink", "uid", "resourceVersion", "creationTimestamp", "deletionTimestamp"} {
		meta.SetProperty(name, *text)
	}
	meta.AdditionalProperties = &spec.SchemaOrBool{Allows: false} // even below a schema that preserves unknown fields
	return *meta
}

func extended[T any](node *spec.Schema, extension string, value T) *spec.Schema {
	node.AddExtension(extension, value)
	return node
}

func has(node *spec.Schema, extension string) bool {
	set, _ := node.Extensions.GetBool(extension)
	return set
}

// itemsOf returns the schema of a list's items, or nil.
func itemsOf(node *spec.Schema) *spec.Schema {
	if node.Items == nil {
		return nil
	}
	return node.Items.Schema
}

// valuesOf returns the schema of a map's values, or nil.
func valuesOf(node *spec.Schema) *spec.Schema {
	if node.AdditionalProperties == nil {
		return nil
	}
	return node.AdditionalProperties.Schema
}

// fieldOf returns the schema of an object's field or a map's value, or nil.
func fieldOf(node *spec.Schema, name string) *spec.Schema {
	if property, ok := node.Properties[name]; ok {
		return &property
	}
	return valuesOf(node)
}
