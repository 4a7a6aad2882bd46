package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	goyaml "go.yaml.in/yaml/v2"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	kjson "sigs.k8s.io/json"
)

// ErrTemplate is the error for a manifest that still has a template's actions in it.
var ErrTemplate = errors.New("it is a template, with {{ … }} in it; render it first, for example with helm template")

var (
	// noContent matches comments, directives and document markers, which the YAML
	// parser refuses once they have been split from their document.
	noContent = regexp.MustCompile(`^(\s|[#%].*\n|---|\.\.\.)*$`)
	// templateAction matches "{{" where YAML would take it for the start of a value.
	templateAction = regexp.MustCompile(`(?m)(^\s*|[:-] +)\{\{`)
	// invisibleFault matches what breaks YAML and is easy to overlook.
	invisibleFault = regexp.MustCompile("(?m)^ *\t|\u00a0|^```|^\\s*//")
)

// parse returns the values between two separators: one in YAML, or any number in JSON.
// Within an object the last of two equal keys wins, as with kubectl, since Helm charts
// often repeat a label. At its top level a repeated key is an error.
func parse(document []byte) ([]any, error) {
	if noContent.Match(document) {
		return nil, nil
	}
	if texts, ok := splitJSON(document); ok {
		return parseJSON(texts)
	}
	var value any
	if err := utilyaml.Unmarshal(document, &value); err != nil {
		return nil, err
	}
	return []any{value}, checkWhole(document)
}

// splitJSON returns the values of a document that is nothing but JSON.
func splitJSON(document []byte) (texts []json.RawMessage, ok bool) {
	for stream := json.NewDecoder(bytes.NewReader(document)); ; {
		var text json.RawMessage
		if err := stream.Decode(&text); err != nil {
			return texts, errors.Is(err, io.EOF)
		}
		texts = append(texts, text)
	}
}

func parseJSON(texts []json.RawMessage) ([]any, error) {
	values := make([]any, len(texts))
	for i, text := range texts {
		duplicates, err := kjson.UnmarshalStrict(text, &values[i], kjson.DisallowDuplicateFields)
		if err != nil {
			return nil, err
		}
		for _, duplicate := range duplicates {
			if field, ok := errors.AsType[kjson.FieldError](duplicate); ok && !strings.ContainsAny(field.FieldPath(), ".[") {
				return nil, fmt.Errorf("%q is given twice", field.FieldPath())
			}
		}
	}
	return values, nil
}

// checkWhole fails if a YAML document holds more than one object. The parser of
// apimachinery stops at the end of the first, or lets the second overwrite its keys.
func checkWhole(document []byte) error {
	const advice = `put a line "---" between two objects`
	stream := goyaml.NewDecoder(bytes.NewReader(document))
	var fields goyaml.MapSlice
	_ = stream.Decode(&fields) // the document parses, so this fails only for a value that has no keys
	seen := map[string]bool{}
	for _, field := range fields {
		if key, ok := field.Key.(string); ok {
			if seen[key] {
				return fmt.Errorf("%q is given twice; %s", key, advice)
			}
			seen[key] = true
		}
	}
	if err := stream.Decode(new(any)); !errors.Is(err, io.EOF) {
		return errors.New("the text goes on after the end of its first object; " + advice)
	}
	return nil
}

// explain adds the likely cause to the error of a document that could not be read.
func explain(err error, document []byte) error {
	switch {
	case templateAction.Match(document):
		return fmt.Errorf("%w (%w)", ErrTemplate, err)
	case invisibleFault.Match(document):
		return fmt.Errorf("%w (look for a tab, a non-breaking space, a // comment or a Markdown fence)", err)
	}
	return err
}
