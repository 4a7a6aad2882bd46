// Package schemas answers what conversion needs to know of a CRD's OpenAPI schemas.
// It does not evaluate CEL rules.
package schemas

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/kube-openapi/pkg/validation/spec"

	"github.com/setpoint/setpoint/webhook/internal/rawjson"
)

// A Set holds the schemas of one CRD. It never changes. A nil Set knows no version.
type Set struct {
	HasStatusSubresource bool // in any version
	versions             map[string]Node
}

// Of reads the schemas of a CRD, which is given as the content of an unstructured object.
func Of(crd map[string]any) (*Set, error) {
	var parsed struct {
		Versions []struct {
			Name         string
			Subresources struct{ Status *struct{} }
			Schema       struct{ OpenAPIV3Schema *spec.Schema }
		}
	}
	data, err := json.Marshal(crd["spec"])
	if err == nil {
		err = json.Unmarshal(data, &parsed)
	}
	if err != nil {
		return nil, fmt.Errorf("reading the CRD's schemas: %w", err)
	}
	s := &Set{versions: map[string]Node{}}
	for _, v := range parsed.Versions {
		s.HasStatusSubresource = s.HasStatusSubresource || v.Subresources.Status != nil
		if v.Schema.OpenAPIV3Schema != nil {
			s.versions[v.Name] = newNode(v.Schema.OpenAPIV3Schema, false)
		}
	}
	return s, nil
}

// Version returns the schema of the version with that name, such as "v1".
func (s *Set) Version(name string) Node {
	if s == nil {
		return Node{}
	}
	return s.versions[name]
}

// A Node is the schema of one value. The zero Node stands for one that is unknown.
type Node struct{ *node }

type node struct {
	schema        *spec.Schema
	own           *spec.Schema // schema without the schemas inside it
	members       map[string]Node
	values, items Node             // of a map, and of a list
	keepsUnknown  bool             // members that are no properties are kept
	embedded      bool             // x-kubernetes-embedded-resource
	listType      string           // x-kubernetes-list-type
	listKeys      []string         // x-kubernetes-list-map-keys
	rules         []string         // in CEL
	defaults      []rawjson.Member // of the members that have one, sorted by name

	allOf, anyOf, oneOf []Node
	not                 Node

	// These hold if they do for this node or any below it.
	anyRules, anyDefaults bool
}

func newNode(schema *spec.Schema, inPreservingList bool) Node {
	n := &node{schema: schema, members: map[string]Node{}}
	if intOrString, _ := schema.Extensions.GetBool("x-kubernetes-int-or-string"); intOrString {
		schema.Type = spec.StringOrArray{"integer", "string"} // the validator knows no extensions
	}
	preserving, _ := schema.Extensions.GetBool("x-kubernetes-preserve-unknown-fields")
	preserving = preserving || inPreservingList
	n.keepsUnknown = preserving || schema.AdditionalProperties != nil
	n.embedded, _ = schema.Extensions.GetBool("x-kubernetes-embedded-resource")
	n.listType, _ = schema.Extensions.GetString("x-kubernetes-list-type")
	n.listKeys, _ = schema.Extensions.GetStringSlice("x-kubernetes-list-map-keys")
	var rules []struct{ Rule string }
	_ = schema.Extensions.GetObject("x-kubernetes-validations", &rules) // an API server refuses a malformed one
	for _, r := range rules {
		n.rules, n.anyRules = append(n.rules, r.Rule), true
	}
	child := func(inner *spec.Schema) Node {
		c := newNode(inner, preserving && schema.Items != nil)
		n.anyRules, n.anyDefaults = n.anyRules || c.anyRules, n.anyDefaults || c.anyDefaults
		return c
	}
	for _, name := range slices.Sorted(maps.Keys(schema.Properties)) {
		property := schema.Properties[name]
		n.members[name] = child(&property)
		if property.Default != nil {
			text, _ := json.Marshal(property.Default) // cannot fail on decoded JSON
			n.defaults, n.anyDefaults = append(n.defaults, rawjson.Member{Name: []byte(name), Value: rawjson.Parse(text)}), true
		}
	}
	if schema.AdditionalProperties != nil && schema.AdditionalProperties.Schema != nil {
		n.values = child(schema.AdditionalProperties.Schema)
	}
	if schema.Items != nil && schema.Items.Schema != nil {
		n.items = child(schema.Items.Schema)
	}
	n.allOf, n.anyOf, n.oneOf = newNodes(schema.AllOf), newNodes(schema.AnyOf), newNodes(schema.OneOf)
	if schema.Not != nil {
		n.not = newNode(schema.Not, false)
	}
	n.own = new(*schema)
	n.own.Properties, n.own.AdditionalProperties, n.own.Items = nil, nil, nil
	n.own.AllOf, n.own.AnyOf, n.own.OneOf, n.own.Not = nil, nil, nil, nil
	n.own.Required = slices.DeleteFunc(slices.Clone(schema.Required), func(name string) bool { return schema.Properties[name].Default != nil })
	return Node{n}
}

func newNodes(schemas []spec.Schema) (nodes []Node) {
	for i := range schemas {
		nodes = append(nodes, newNode(&schemas[i], false))
	}
	return nodes
}

// Known reports whether there is a schema.
func (n Node) Known() bool { return n.node != nil }

// Member returns the schema of an object's field or of a map's value.
func (n Node) Member(name string) Node {
	if !n.Known() {
		return n
	}
	if member, ok := n.members[name]; ok {
		return member
	}
	return n.values
}

// At returns the schema that the names of members lead to.
func (n Node) At(path []string) Node {
	for _, name := range path {
		n = n.Member(name)
	}
	return n
}

// Item returns the schema of a list's items.
func (n Node) Item() Node {
	if !n.Known() {
		return n
	}
	return n.items
}

// ListKeys returns the members that identify an item of the list, if it has such.
func (n Node) ListKeys() []string {
	if !n.Known() {
		return nil
	}
	return n.listKeys
}

// ChecksFully reports whether [Node.Faults] checks the value at the path as an API server
// would. It does not if a CEL rule may look at that value.
func (n Node) ChecksFully(path []string) bool {
	for _, name := range path {
		if !n.Known() {
			return false
		}
		_, isField := n.members[name]
		if slices.ContainsFunc(n.rules, func(rule string) bool {
			// A rule spells other names with escapes, and can compare whole objects.
			return !isField || strings.ContainsAny(name, "_.-/") || strings.Contains(rule, name) || comparesWhole(rule)
		}) {
			return false
		}
		n = n.Member(name)
	}
	return n.Known() && !n.anyRules
}

// comparesWhole reports whether a rule uses self other than to select a field of it.
func comparesWhole(rule string) bool {
	return strings.Count(rule, "self") > strings.Count(rule, "self.")
}
