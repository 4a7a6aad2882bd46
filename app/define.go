package app

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/manifest"
)

// Define says that the Go type T is this version of the CRD in manifest. Call it before
// [Watch] or [Own] of that type.
//
// It makes no request, and does not install the CRD: kubectl or [App.Webhook] does.
func Define[T informer.Object](a *App, manifest []byte, version string) {
	a.define(reflect.TypeFor[T](), manifest, version)
}

// A definition is what a CRD's manifest says of one version.
type definition struct {
	goType reflect.Type
	kind   informer.Kind // zero if the call of Define was a mistake

	hasConditions        bool // the schema has status.conditions
	hasStatusSubresource bool
}

func (a *App) define(goType reflect.Type, data []byte, version string) {
	call := fmt.Sprintf("app.Define[%v]", goType)
	if a.setUpEnded.Load() {
		_ = a.mistake(call, errTooLate)
		return
	}
	d, err := readDefinitionOnce(data, version)
	d.goType = goType
	if earlier, ok := a.definitionOf(goType); ok && err == nil && earlier != d {
		err = fmt.Errorf("the type is defined already, as %s: give each version of each kind a Go type of its own", earlier.kind.GroupVersionKind)
	}
	if err != nil {
		_ = a.mistake(call, err)
	}
	a.definitions = append(a.definitions, d)
}

// definitionOf finds the definition of a type that stands for one kind.
func (a *App) definitionOf(goType reflect.Type) (definition, bool) {
	n := slices.IndexFunc(a.definitions, func(d definition) bool { return d.goType == goType })
	if n < 0 || holdsAnyKind(goType) {
		return definition{}, false
	}
	return a.definitions[n], true
}

// definitionsRead holds each result of readDefinition. An Audit sets a program up hundreds of
// times, and parsing a large manifest would take half of its time.
var definitionsRead sync.Map // from [2]string{manifest, version} to definition

func readDefinitionOnce(data []byte, version string) (definition, error) {
	key := [2]string{string(data), version}
	if known, ok := definitionsRead.Load(key); ok {
		return known.(definition), nil
	}
	d, err := readDefinition(data, version)
	if err == nil {
		definitionsRead.Store(key, d)
	}
	return d, err
}

func readDefinition(data []byte, version string) (definition, error) {
	objects, err := manifest.Decode(data)
	if err != nil {
		return definition{}, fmt.Errorf("reading the manifest: %w", err)
	}
	crdKind := schema.GroupKind{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}
	crds := slices.DeleteFunc(objects, func(obj *unstructured.Unstructured) bool { return obj.GroupVersionKind().GroupKind() != crdKind })
	if len(crds) != 1 {
		return definition{}, fmt.Errorf("the manifest has %d CustomResourceDefinitions: pass the bytes of a file that has this kind's and no other", len(crds))
	}
	crd := crds[0]
	spec := func(path ...string) string {
		text, _, _ := unstructured.NestedString(crd.Object, append([]string{"spec"}, path...)...)
		return text
	}
	d := definition{kind: informer.Kind{
		GroupVersionKind: schema.GroupVersionKind{Group: spec("group"), Version: version, Kind: spec("names", "kind")},
		Resource:         spec("names", "plural"),
		Namespaced:       spec("scope") == "Namespaced",
	}}
	if d.kind.Group == "" || d.kind.Kind == "" || d.kind.Resource == "" || !d.kind.Namespaced && spec("scope") != "Cluster" {
		return definition{}, errors.New("the CRD needs spec.group, spec.names.kind, spec.names.plural, and a spec.scope of Namespaced or Cluster")
	}

	field, _, _ := unstructured.NestedFieldNoCopy(crd.Object, "spec", "versions")
	versions, _ := field.([]any)
	var served []string
	for _, item := range versions {
		v, _ := item.(map[string]any)
		name, _ := v["name"].(string)
		if v["served"] != true {
			continue
		}
		if name == version {
			_, d.hasConditions, _ = unstructured.NestedFieldNoCopy(v, "schema", "openAPIV3Schema", "properties", "status", "properties", "conditions")
			_, d.hasStatusSubresource, _ = unstructured.NestedFieldNoCopy(v, "subresources", "status")
			return d, nil
		}
		served = append(served, name)
	}
	return definition{}, fmt.Errorf("the CRD %s does not serve version %q: pass one of %q", crd.GetName(), version, served)
}
