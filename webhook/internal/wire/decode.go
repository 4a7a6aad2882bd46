package wire

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"

	jsonv2 "github.com/go-json-experiment/json"
	jsonv1 "github.com/go-json-experiment/json/v1"
	kjson "sigs.k8s.io/json"

	"github.com/setpoint/setpoint/internal/jsonfields"
	"github.com/setpoint/setpoint/internal/quantities"
)

// These are the rules of encoding/json, but names match exactly, as in Kubernetes, and
// decoding stops at the first error.
var (
	lenient = jsonv2.JoinOptions(jsonv1.DefaultOptionsV1(), jsonv2.MatchCaseInsensitiveNames(false), jsonv1.ReportErrorsWithLegacySemantics(false))
	strict  = jsonv2.JoinOptions(lenient, jsonv2.RejectUnknownMembers(true))
)

// Decode decodes JSON into a pointer, with the result that Kubernetes' own decoder gives.
// That one takes more than twice as long, so it is used only for the types that need it.
// A quantity that would take seconds to decode is an error.
func Decode(data []byte, into any) error {
	if err := quantities.Check(data, reflect.TypeOf(into)); err != nil {
		return err
	}
	if needsKubernetesDecoder(reflect.TypeOf(into)) {
		return kjson.UnmarshalCaseSensitivePreserveInts(data, into)
	}
	return explain(jsonv2.Unmarshal(data, into, lenient))
}

// DecodeStrict is [Decode], but also fails on a field that the Go type lacks.
func DecodeStrict(data []byte, into any) error {
	if err := quantities.Check(data, reflect.TypeOf(into)); err != nil {
		return err
	}
	if needsKubernetesDecoder(reflect.TypeOf(into)) {
		unknown, err := kjson.UnmarshalStrict(data, into, kjson.DisallowUnknownFields)
		return errors.Join(append(unknown, err)...)
	}
	return explain(jsonv2.Unmarshal(data, into, strict))
}

// explain names the field at fault as Kubernetes does, such as spec.size.
func explain(err error) error {
	failed, ok := errors.AsType[*jsonv2.SemanticError](err)
	if !ok {
		return err
	}
	field := cmp.Or(strings.Join(slices.Collect(failed.JSONPointer.Tokens()), "."), "the value")
	switch {
	case errors.Is(err, jsonv2.ErrUnknownName):
		return fmt.Errorf("unknown field %.300q", field)
	case failed.Err != nil:
		return fmt.Errorf("cannot read %.300s of type %v: %w", field, failed.GoType, failed.Err)
	}
	return fmt.Errorf("cannot read %.300s of type %v from a JSON %v", field, failed.GoType, failed.JSONKind)
}

// needs remembers the answers of needsKubernetesDecoder. A type never changes, so this is not state.
var needs sync.Map // reflect.Type to bool

// needsKubernetesDecoder reports whether t holds an untyped value, in which an integer must become
// an int64, or a struct whose tags encoding/json tolerates and its successor refuses.
func needsKubernetesDecoder(t reflect.Type) bool {
	answer, known := needs.Load(t)
	if !known {
		answer = holdsUnusual(t, map[reflect.Type]bool{})
		needs.Store(t, answer)
	}
	return answer.(bool)
}

func holdsUnusual(t reflect.Type, seen map[reflect.Type]bool) bool {
	if t = jsonfields.Pointee(t); seen[t] || reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]()) {
		return false
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Slice, reflect.Array, reflect.Map:
		return holdsUnusual(t.Elem(), seen)
	case reflect.Struct:
		for _, field := range jsonfields.Of(t) {
			if holdsUnusual(field.Type, seen) {
				return true
			}
		}
		return jsonv2.Unmarshal([]byte("{}"), reflect.New(t).Interface(), lenient) != nil
	}
	return t.Kind() == reflect.Interface || t == reflect.TypeFor[json.Number]()
}
