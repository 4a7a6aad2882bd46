// Package crd reads a CustomResourceDefinition, and does to an object what an API
// server does with that definition's schema: prune, default and validate.
package crd

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/internal/manifest"
)

// Definition is one version of a CustomResourceDefinition. It is never changed
// once read, so tests that run in parallel can share it.
type Definition struct {
	Resource   schema.GroupVersionResource
	Kind       string
	Namespaced bool
	Status     bool     // it has the status subresource
	Selectable []string // what a field selector may name besides the metadata, such as "spec.color"
	Schema     *Schema
}

type definitionSpec struct {
	Group    string
	Scope    string
	Names    struct{ Plural, Kind string }
	Versions []versionSpec
}

type versionSpec struct {
	Name             string
	Served, Storage  bool
	Subresources     struct{ Status *struct{} }
	SelectableFields []struct{ JSONPath string }
	Schema           struct{ OpenAPIV3Schema json.RawMessage }
}

// alreadyRead holds the result of each call of Read. A scenario is run hundreds
// of times, and a large manifest takes longer to parse than a scenario to run.
var alreadyRead sync.Map // from query to *Definition

type query struct {
	manifest string
	resource schema.GroupVersionResource
	kind     string
}

// Read finds a definition in a manifest of YAML or JSON, which may hold other
// objects too. Any part of resource, and kind, may be empty, as long as just one
// definition matches the rest. The default version is the storage version.
func Read(data []byte, resource schema.GroupVersionResource, kind string) (*Definition, error) {
	q := query{string(data), resource, kind}
	if known, ok := alreadyRead.Load(q); ok {
		return known.(*Definition), nil
	}
	specs, err := readSpecs(data)
	if err != nil {
		return nil, err
	}
	spec, err := q.choose(specs)
	if err != nil {
		return nil, err
	}
	definition, err := spec.inVersion(resource.Version)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", spec, err)
	}
	alreadyRead.Store(q, definition)
	return definition, nil
}

func readSpecs(data []byte) (specs []definitionSpec, _ error) {
	objects, err := manifest.Decode(data)
	if err != nil {
		return nil, err
	}
	for _, obj := range objects {
		if obj.GetKind() != "CustomResourceDefinition" {
			continue
		}
		if version := obj.GetAPIVersion(); version != "apiextensions.k8s.io/v1" {
			return nil, fmt.Errorf("a CustomResourceDefinition has apiVersion %q, but servers take only apiextensions.k8s.io/v1", version)
		}
		var spec definitionSpec
		encoded, err := json.Marshal(obj.Object["spec"])
		if err == nil {
			err = json.Unmarshal(encoded, &spec)
		}
		if err != nil {
			return nil, fmt.Errorf("the spec of a CustomResourceDefinition is malformed: %w", err)
		}
		specs = append(specs, spec)
	}
	return specs, nil
}

func (s definitionSpec) String() string {
	return fmt.Sprintf("%s.%s (kind %s)", s.Names.Plural, s.Group, s.Names.Kind)
}

func (q query) choose(specs []definitionSpec) (definitionSpec, error) {
	fits := func(wanted, actual string) bool { return wanted == "" || wanted == actual }
	matching := slices.DeleteFunc(slices.Clone(specs), func(s definitionSpec) bool {
		return !fits(q.resource.Group, s.Group) || !fits(q.resource.Resource, s.Names.Plural) || !fits(q.kind, s.Names.Kind)
	})
	switch {
	case len(specs) == 0:
		return definitionSpec{}, errors.New("it holds no CustomResourceDefinition")
	case len(matching) == 0:
		return definitionSpec{}, fmt.Errorf("it defines %v, which does not match Resource %q and Kind %q", specs, q.resource.GroupResource(), q.kind)
	case len(matching) > 1:
		return definitionSpec{}, fmt.Errorf("it defines %v: choose one with Resource or Kind", matching)
	}
	return matching[0], nil
}

func (s definitionSpec) inVersion(name string) (*Definition, error) {
	if s.Group == "" || s.Names.Plural == "" || s.Names.Kind == "" {
		return nil, errors.New("spec.group, spec.names.plural and spec.names.kind are required")
	}
	if s.Scope != "Namespaced" && s.Scope != "Cluster" {
		return nil, fmt.Errorf("spec.scope is %q, but must be Namespaced or Cluster", s.Scope)
	}
	i := slices.IndexFunc(s.Versions, func(v versionSpec) bool { return v.Served && (v.Name == name || name == "" && v.Storage) })
	if i < 0 {
		return nil, fmt.Errorf("version %s is not served", cmp.Or(name, "for storage"))
	}
	version := s.Versions[i]
	d := &Definition{
		Resource: schema.GroupVersionResource{Group: s.Group, Version: version.Name, Resource: s.Names.Plural},
		Kind:     s.Names.Kind, Namespaced: s.Scope == "Namespaced", Status: version.Subresources.Status != nil,
	}
	for _, field := range version.SelectableFields {
		d.Selectable = append(d.Selectable, strings.TrimPrefix(field.JSONPath, "."))
	}
	if len(version.Schema.OpenAPIV3Schema) == 0 {
		return nil, fmt.Errorf("version %s has no schema.openAPIV3Schema", version.Name)
	}
	var err error
	if d.Schema, err = newSchema(version.Schema.OpenAPIV3Schema, d.Resource.GroupVersion().WithKind(d.Kind)); err != nil {
		return nil, fmt.Errorf("the schema of version %s: %w", version.Name, err)
	}
	return d, nil
}
