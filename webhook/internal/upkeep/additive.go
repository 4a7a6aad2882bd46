package upkeep

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/setpoint/setpoint/webhook/internal/cleared"
)

// An API server prunes from each object what the schema lacks, and cannot read an object
// of a version that the CRD lacks. So what a manifest lacks stays in the CRD, unless the
// program says that it may go.

const preservesUnknown = "x-kubernetes-preserve-unknown-fields"

// A carryOver copies into one CRD the versions and fields that only another has.
type carryOver struct {
	removes []string // what is not to be copied
	copied  []string // in the form that removes takes
	errs    []error  // for what can be neither copied nor removed
}

// withLive returns the manifest with what only the live CRD has, and the names of that.
func (c *CRD) withLive(live object) (want object, kept []string, err error) {
	want = c.Manifest.DeepCopy().Object
	over := carryOver{removes: c.Removes}
	for _, version := range over.fields(live, want) {
		name := text(version, "name")
		switch need := whyNeeded(live, version); {
		case need == "" || slices.Contains(c.Removes, name):
			// The API server itself refuses to drop a version in which objects are stored.
		case slices.Contains(c.Versions, name):
			version = runtime.DeepCopyJSON(version)
			version["storage"] = false
			child(want, "spec")["versions"] = append(field(want, "spec", "versions").([]any), version)
			over.copied = append(over.copied, name)
		default:
			over.errs = append(over.errs, fmt.Errorf("this release lacks the version %s, but %s; first stop serving it and run migrate.Run, or name it in CRD.Removes", name, need))
		}
	}
	return want, over.copied, errors.Join(over.errs...)
}

// lackedBy returns the versions and fields of the manifest that the live CRD lacks.
func (c *CRD) lackedBy(live object) []string {
	var over carryOver
	for _, version := range over.fields(c.Manifest.Object, runtime.DeepCopyJSON(live)) {
		over.copied = append(over.copied, text(version, "name"))
	}
	return over.copied
}

// whyNeeded says why a version may not simply go, or returns "".
func whyNeeded(live, version object) string {
	stored, _, _ := unstructured.NestedStringSlice(live, "status", "storedVersions")
	switch {
	case version["storage"] == true || slices.Contains(stored, text(version, "name")):
		return "objects are stored in it"
	case version["served"] == true:
		return "it is still served"
	case !cleared.Holds(&unstructured.Unstructured{Object: live}):
		return "managedFields and owner references may name it, as no migration has run since the CRD last changed"
	}
	return ""
}

// fields copies the fields of each version that both CRDs have. It returns the other versions of from.
func (o *carryOver) fields(from, to object) (others []object) {
	targets, targetNames := entries(to, "spec", "versions"), names(to, "spec", "versions")
	for _, version := range entries(from, "spec", "versions") {
		name := text(version, "name")
		if i := slices.Index(targetNames, name); i >= 0 {
			o.schema(name, child(version, "schema", "openAPIV3Schema"), child(targets[i], "schema", "openAPIV3Schema"))
		} else {
			others = append(others, version)
		}
	}
	return others
}

// schema makes to keep all that from keeps. path is the version and the names of the
// fields that lead there. Lists and maps add no name of their own.
func (o *carryOver) schema(path string, from, to object) {
	if from == nil || to == nil || o.isRemoved(path) {
		return
	}
	if from["nullable"] == true && to["nullable"] != true { // a null is pruned where it is not allowed
		to["nullable"], o.copied = true, append(o.copied, path)
	}
	open := to[preservesUnknown] == true || to["additionalProperties"] == true
	if was, is := shapeOf(from), shapeOf(to); was != is {
		switch {
		case was == "":
		case open:
			o.keepUnknown(path, to)
		default:
			o.copied = append(o.copied, path)
			o.errs = append(o.errs, fmt.Errorf("%s is no longer %s, so its stored values would be erased; give the new field another name, or name this one in CRD.Removes", path, was))
		}
		return
	}
	for _, flag := range [...]string{preservesUnknown, "x-kubernetes-embedded-resource", "additionalProperties"} {
		if from[flag] == true && to[flag] == nil && !open {
			to[flag], o.copied = true, append(o.copied, path)
		}
	}
	if from[preservesUnknown] == true {
		for _, name := range slices.Sorted(maps.Keys(child(to, "properties"))) {
			if child(from, "properties", name) == nil && !isNeverPruned(path, name) {
				o.keepUnknown(path+"."+name, child(to, "properties", name))
			}
		}
	}
	o.schema(path, child(from, "items"), child(to, "items"))
	o.schema(path, child(from, "additionalProperties"), child(to, "additionalProperties"))
	for _, name := range slices.Sorted(maps.Keys(child(from, "properties"))) {
		property, below := child(from, "properties", name), path+"."+name
		switch target := child(to, "properties", name); {
		case isNeverPruned(path, name):
		case target != nil:
			o.schema(below, property, target)
		case !open && !o.isRemoved(below):
			set(to, property, "properties", name)
			o.copied = append(o.copied, below)
		}
	}
}

// keepUnknown makes a new schema keep all of a value that was free-form. An API server
// prunes again in each object that has a schema, whatever the enclosing one says.
func (o *carryOver) keepUnknown(path string, to object) {
	if to == nil || o.isRemoved(path) {
		return
	}
	if shapeOf(to) == "an object" && to[preservesUnknown] == nil {
		to[preservesUnknown], o.copied = true, append(o.copied, path)
	}
	o.keepUnknown(path, child(to, "items"))
	o.keepUnknown(path, child(to, "additionalProperties"))
	for _, name := range slices.Sorted(maps.Keys(child(to, "properties"))) {
		o.keepUnknown(path+"."+name, child(to, "properties", name))
	}
}

func isNeverPruned(path, name string) bool {
	return !strings.Contains(path, ".") && (name == "apiVersion" || name == "kind" || name == "metadata")
}

// isRemoved reports whether removes names a field, with or without its version.
func (o *carryOver) isRemoved(path string) bool {
	_, inAnyVersion, isField := strings.Cut(path, ".")
	return isField && (slices.Contains(o.removes, path) || slices.Contains(o.removes, inAnyVersion))
}

// shapeOf returns "" for a schema of values that have no parts to prune.
func shapeOf(schema object) string {
	switch {
	case schema["type"] == "array":
		return "a list"
	case child(schema, "additionalProperties") != nil:
		return "a map"
	case schema["type"] == "object":
		return "an object"
	case schema[preservesUnknown] == true:
		return "free-form"
	}
	return ""
}
