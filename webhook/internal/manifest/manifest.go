// Package manifest reads Kubernetes objects from YAML or JSON.
//
// It accepts what kubectl accepts, with one exception. Two objects that were joined
// without a separator are refused, where kubectl would lose the first in silence.
package manifest

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	kjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"

	"github.com/setpoint/setpoint/webhook/internal/textfile"
)

// ErrTemplate is the error for a manifest that still has a template's actions in it.
var ErrTemplate = errors.New("it is a template, with {{ … }} in it; render it first, for example with helm template")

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

// Decode returns the objects of all documents, with lists unwrapped.
func Decode(data []byte) ([]*unstructured.Unstructured, error) {
	data = textfile.Normalize(data)
	if !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0 {
		return nil, errors.New("it is neither UTF-8 nor UTF-16; save it as UTF-8")
	}
	var objects []*unstructured.Unstructured
	next := documents(data)
	for n := 1; ; n++ {
		text, err := next()
		if err == io.EOF { //nolint:errorlint // an EOF inside another error is a failure
			return objects, nil
		}
		var document any
		if err == nil {
			document, err = parseJSON(text)
		}
		if err != nil {
			return nil, fmt.Errorf("document %d: %w", n, err)
		}
		var ok bool
		if objects, ok = appendObjects(objects, document); !ok {
			return nil, fmt.Errorf("document %d is not a Kubernetes object", n)
		}
	}
}

// parseJSON lets the last of two equal keys win, unless the key is the object's own kind.
func parseJSON(text []byte) (document any, err error) {
	duplicates, err := kjson.UnmarshalStrict(text, &document, kjson.DisallowDuplicateFields)
	for _, duplicate := range duplicates {
		if field, ok := errors.AsType[kjson.FieldError](duplicate); ok && field.FieldPath() == "kind" {
			return nil, duplicate
		}
	}
	return document, err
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

// documents returns a function that gives each document as JSON, then io.EOF.
//
// JSON objects at the start are read as JSON, since the YAML parser would stop after
// the first and knows fewer escapes. Whatever follows them is YAML.
func documents(data []byte) func() ([]byte, error) {
	var rest *utilyaml.YAMLReader
	return func() ([]byte, error) {
		if rest == nil {
			var text json.RawMessage
			stream := json.NewDecoder(bytes.NewReader(data))
			if stream.Decode(&text) == nil && (text[0] == '{' || text[0] == '[') {
				data = bytes.TrimPrefix(bytes.TrimLeft(data[stream.InputOffset():], " \t"), []byte("\n"))
				return text, nil
			}
			rest = utilyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(data)))
		}
		text, err := rest.Read()
		if err != nil {
			return nil, err
		}
		return yamlToJSON(text)
	}
}

var (
	// noContent matches comments, directives and document markers, which the YAML
	// parser refuses once they have been split from their document.
	noContent = regexp.MustCompile(`^(\s|[#%].*\n|---|\.\.\.)*$`)
	// templateAction matches "{{" where YAML would take it for the start of a value.
	templateAction = regexp.MustCompile(`(?m)(^\s*|[:-] +)\{\{`)
	// invisibleFault matches what breaks YAML and is easy to overlook.
	invisibleFault = regexp.MustCompile("(?m)^ *\t|\u00a0|^```|^\\s*//")
)

func yamlToJSON(text []byte) ([]byte, error) {
	if noContent.Match(text) {
		return []byte("null"), nil
	}
	converted, strictErr := yaml.YAMLToJSONStrict(text)
	if strictErr == nil {
		return converted, nil
	}
	// Strict parsing also fails on any repeated key. Helm charts often repeat a label,
	// and there the last one wins.
	converted, err := yaml.YAMLToJSON(text)
	repeats := func(key string) bool { return strings.Contains(strictErr.Error(), `key "`+key+`" already set`) }
	switch {
	case err == nil && repeats("kind") && repeats("apiVersion") && !bytes.Contains(text, []byte("<<:")):
		return nil, fmt.Errorf(`%w (put a line "---" between two objects)`, strictErr)
	case err == nil:
		return converted, nil
	case templateAction.Match(text):
		return nil, fmt.Errorf("%w (%w)", ErrTemplate, err)
	case invisibleFault.Match(text):
		return nil, fmt.Errorf("%w (look for a tab, a non-breaking space, a // comment or a Markdown fence)", err)
	}
	return nil, err
}
