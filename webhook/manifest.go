package webhook

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"unicode/utf16"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	kjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"
)

const (
	crdAPIVersion = "apiextensions.k8s.io/v1"
	crdKind       = "CustomResourceDefinition"
)

// loadCRD returns the CRD of the given name, or the only one if the name is
// empty, without the fields that a server adds to it.
func loadCRD(manifest []byte, name string) (*unstructured.Unstructured, error) {
	objects, err := decodeManifest(manifest)
	if err != nil {
		return nil, err
	}
	var all, names []string
	var found *unstructured.Unstructured
	for _, o := range objects {
		all = append(all, o.GetKind()+" "+o.GetName())
		if o.GetKind() == crdKind && (name == "" || name == o.GetName()) {
			found, names = o, append(names, o.GetName())
		}
	}
	switch {
	case len(all) == 0:
		return nil, errors.New("it holds no object")
	case found == nil:
		return nil, fmt.Errorf("it holds no such %s, only %q", crdKind, all)
	case len(names) > 1:
		return nil, fmt.Errorf("it holds the CRDs %q; CRD.Name must match exactly one", names)
	case found.GetAPIVersion() != crdAPIVersion:
		return nil, fmt.Errorf("the apiVersion is %q, not %s", found.GetAPIVersion(), crdAPIVersion)
	}
	if want := text(found, "spec", "names", "plural") + "." + text(found, "spec", "group"); found.GetName() != want {
		return nil, fmt.Errorf("metadata.name is %q, but spec.names.plural and spec.group make %q", found.GetName(), want)
	}
	if versions := versionNames(found); len(versions) == 0 || slices.Contains(versions, "") {
		return nil, errors.New("spec.versions must be a list of versions with names")
	}
	crd := &unstructured.Unstructured{Object: map[string]any{"apiVersion": crdAPIVersion, "kind": crdKind, "spec": found.Object["spec"]}}
	crd.SetName(found.GetName())
	for _, field := range [...]string{"labels", "annotations"} {
		values, _, err := unstructured.NestedNullCoercingStringMap(found.Object, "metadata", field)
		if err != nil {
			return nil, fmt.Errorf("values of %s must be quoted strings: %w", field, err)
		}
		// A manifest saved from a cluster has these; they would pass for drift.
		delete(values, "kubectl.kubernetes.io/last-applied-configuration")
		delete(values, revisionAnnotation)
		delete(values, digestAnnotation)
		if len(values) > 0 {
			_ = unstructured.SetNestedStringMap(crd.Object, values, "metadata", field) // metadata is a map
		}
	}
	unstructured.RemoveNestedField(crd.Object, "spec", "conversion")
	return crd, nil
}

// decodeManifest returns the objects of all documents, with Lists unwrapped.
func decodeManifest(manifest []byte) ([]*unstructured.Unstructured, error) {
	manifest, err := toUTF8(manifest)
	if err != nil {
		return nil, err
	}
	var objects []*unstructured.Unstructured
	next := documents(manifest)
	for n := 1; ; n++ {
		data, err := next()
		if err == io.EOF { //nolint:errorlint // an EOF inside another error is a failure
			return objects, nil
		}
		var document any
		if err == nil {
			var duplicates []error
			duplicates, err = kjson.UnmarshalStrict(data, &document, kjson.DisallowDuplicateFields)
			err = errors.Join(append(duplicates, err)...)
		}
		if err != nil {
			return nil, fmt.Errorf("document %d: %w", n, err)
		}
		if list, ok := document.(map[string]any); ok && list["items"] != nil {
			document = list["items"]
		}
		items, ok := document.([]any)
		if !ok {
			items = []any{document}
		}
		for _, item := range items {
			if fields, ok := item.(map[string]any); ok {
				objects = append(objects, &unstructured.Unstructured{Object: fields})
			} else if item != nil { // nil is a document of comments
				return nil, fmt.Errorf("document %d is not a Kubernetes object", n)
			}
		}
	}
}

// noContent matches comments, directives and document markers, which the YAML
// parser refuses once they have been split from their document.
var noContent = regexp.MustCompile(`^(\s|[#%].*\n|---|\.\.\.)*$`)

// documents returns a function that gives each document as JSON, then io.EOF.
func documents(manifest []byte) func() ([]byte, error) {
	var first json.RawMessage
	if json.NewDecoder(bytes.NewReader(manifest)).Decode(&first) == nil && !bytes.Contains(manifest, []byte("\n---")) {
		stream := json.NewDecoder(bytes.NewReader(manifest))
		return func() ([]byte, error) {
			var data json.RawMessage
			err := stream.Decode(&data)
			return data, err
		}
	}
	stream := utilyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(manifest)))
	return func() ([]byte, error) {
		data, err := stream.Read()
		switch {
		case err != nil:
			return nil, err
		case noContent.Match(data):
			return []byte("null"), nil
		case bytes.Contains(data, []byte("<<:")): // strictness takes an overridden merge key for a duplicate
			return yaml.YAMLToJSON(data)
		}
		converted, err := yaml.YAMLToJSONStrict(data)
		if err != nil && bytes.ContainsAny(data, "\t\u00a0`") {
			err = fmt.Errorf("%w (look for a tab, a non-breaking space or a Markdown fence)", err)
		}
		return converted, err
	}
}

// toUTF8 removes byte-order marks, and decodes the UTF-16 that PowerShell writes.
func toUTF8(data []byte) ([]byte, error) {
	for _, order := range [...]binary.ByteOrder{binary.LittleEndian, binary.BigEndian} {
		if len(data) >= 2 && len(data)%2 == 0 && order.Uint16(data) == 0xfeff {
			units := make([]uint16, len(data)/2)
			for i := range units {
				units[i] = order.Uint16(data[2*i:])
			}
			data = []byte(string(utf16.Decode(units)))
		}
	}
	if !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0 {
		return nil, errors.New("it is neither UTF-8, nor UTF-16 with a byte-order mark; save it as UTF-8")
	}
	// Joined files have a mark at the start of each.
	return bytes.ReplaceAll(bytes.TrimPrefix(data, []byte("\ufeff")), []byte("\n\ufeff"), []byte("\n")), nil
}

// text returns the string at the path, or "".
func text(o *unstructured.Unstructured, path ...string) string {
	s, _, _ := unstructured.NestedString(o.Object, path...)
	return s
}

// entries returns the objects in the list at the path, without copying them.
func entries(o *unstructured.Unstructured, path ...string) []*unstructured.Unstructured {
	value, _, _ := unstructured.NestedFieldNoCopy(o.Object, path...)
	items, _ := value.([]any)
	objects := make([]*unstructured.Unstructured, len(items))
	for i, item := range items {
		fields, _ := item.(map[string]any)
		objects[i] = &unstructured.Unstructured{Object: fields}
	}
	return objects
}

func versionNames(crd *unstructured.Unstructured) []string {
	var names []string
	for _, version := range entries(crd, "spec", "versions") {
		names = append(names, text(version, "name"))
	}
	return names
}
