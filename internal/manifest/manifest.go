// Package manifest reads Kubernetes objects from YAML or JSON. It is the module's only
// reader of manifests.
//
// It reads a file as kubectl does, except that it refuses one of which kubectl would
// skip a part in silence, such as two objects that were joined without a separator.
package manifest

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"

	"github.com/setpoint/setpoint/internal/textfile"
)

// A Cache decodes each distinct manifest once, however many CRDs are taken from it.
// The zero value is ready to use. Callers share the objects, and must not change them.
type Cache struct{ entries []entry }

type entry struct {
	data    []byte
	objects []*unstructured.Unstructured
}

// Decode is [Decode] with the cache.
func (c *Cache) Decode(data []byte) ([]*unstructured.Unstructured, error) {
	for _, e := range c.entries {
		if bytes.Equal(e.data, data) {
			return e.objects, nil
		}
	}
	objects, err := Decode(data)
	if err == nil {
		c.entries = append(c.entries, entry{data, objects})
	}
	return objects, err
}

// Decode returns the objects of all documents, with lists unwrapped. Each has a kind.
func Decode(data []byte) ([]*unstructured.Unstructured, error) {
	text, err := textfile.Decode(data)
	if err != nil || !utf8.Valid(text) {
		return nil, textfile.ErrEncoding
	}
	// The reader drops an unterminated last line that exactly fills its buffer.
	documents := utilyaml.NewYAMLReader(bufio.NewReaderSize(bytes.NewReader(text), len(text)+1))
	var objects []*unstructured.Unstructured
	for n := 1; ; n++ {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return objects, nil
		}
		var values []any
		if err == nil {
			values, err = parse(document)
		}
		if err != nil {
			return nil, fmt.Errorf("document %d: %w", n, explain(err, document))
		}
		found, ok := appendObjects(nil, values)
		if !ok {
			return nil, fmt.Errorf("document %d is not a Kubernetes object", n)
		}
		for _, o := range found {
			if o.GetKind() == "" {
				return nil, fmt.Errorf("document %d is not a Kubernetes object: %w", n, explain(errors.New("it has no kind"), document))
			}
		}
		objects = append(objects, found...)
	}
}

// appendObjects appends the object that value is, or those that it lists. It
// reports false if value is neither.
func appendObjects(objects []*unstructured.Unstructured, value any) (_ []*unstructured.Unstructured, ok bool) {
	switch value := value.(type) {
	case nil: // a document of comments
		return objects, true
	case []any:
		for _, item := range value {
			if objects, ok = appendObjects(objects, item); !ok {
				return nil, false
			}
		}
		return objects, true
	case map[string]any:
		o := &unstructured.Unstructured{Object: value}
		itemKind, isList := strings.CutSuffix(o.GetKind(), "List")
		items, hasItems := value["items"]
		if !hasItems || !isList && o.GetKind() != "" {
			return append(objects, o), true
		}
		first := len(objects)
		if objects, ok = appendObjects(objects, items); !ok {
			return nil, false
		}
		// In a list as the API server returns it, only the list has a kind and an apiVersion.
		for _, item := range objects[first:] {
			if item.GetKind() == "" {
				item.SetKind(itemKind)
			}
			if item.GetAPIVersion() == "" {
				item.SetAPIVersion(o.GetAPIVersion())
			}
		}
		return objects, true
	}
	return nil, false
}
