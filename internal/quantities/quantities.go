// Package quantities finds resource quantities that would take seconds to decode.
//
// A CRD's schema lets 1e-15000000 through as a quantity. Decoding it computes a number of
// fifteen million digits, and one such object would stall a cache or a webhook for everyone.
package quantities

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/setpoint/setpoint/internal/jsonfields"
)

const (
	// A quantity is capped at 2^63 and rounded to 1e-9, so these bounds refuse none that means anything.
	maxDigits         = 1000
	maxExponentDigits = 3

	maxDepth = 10_000 // the decoders' own limit
)

var errExtreme = errors.New("the quantity has too many digits, or too large an exponent")

// Check returns an error that names the field, if decoding the JSON into type t would meet
// such a quantity. It ignores whatever else is wrong with the JSON.
func Check(data []byte, t reflect.Type) error {
	if !MayFail(data, t) {
		return nil
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	if err := checkValue(decoder, t, nil); errors.Is(err, errExtreme) {
		return err
	}
	return nil
}

// MayFail reports, in one quick pass, whether Check could refuse an object of type t that
// is anywhere in data.
func MayFail(data []byte, t reflect.Type) bool { return holdsQuantity(t) && hasExtremeNumber(data) }

// hasExtremeNumber looks at each run of digits. A run counts as an exponent only if the rest of
// its word is a number too, which leaves out nearly all UIDs and digests.
func hasExtremeNumber(data []byte) bool {
	for end := 0; end < len(data); end++ {
		start := end
		for end < len(data) && isDigit(data[end]) {
			end++
		}
		if digits := end - start; digits > maxDigits || digits > maxExponentDigits && endsWithMantissaAndE(data[:start]) {
			return true
		}
	}
	return false
}

func endsWithMantissaAndE(text []byte) bool {
	text = trimSign(text)
	if !endsWithOneOf(text, "eE") {
		return false
	}
	text = trimSign(bytes.TrimRight(text[:len(text)-1], "0123456789."))
	return !endsWithOneOf(text, "abcdef0123456789")
}

func trimSign(text []byte) []byte {
	if endsWithOneOf(text, "+-") {
		return text[:len(text)-1]
	}
	return text
}

func endsWithOneOf(text []byte, chars string) bool {
	return len(text) > 0 && strings.IndexByte(chars, text[len(text)-1]) >= 0
}

func isDigit(b byte) bool { return '0' <= b && b <= '9' }

// checkValue reads one value, which is to be decoded into t. t is nil for an unknown field.
func checkValue(decoder *json.Decoder, t reflect.Type, path []string) error {
	if t != nil {
		t = jsonfields.Pointee(t)
	}
	isQuantity := t == reflect.TypeFor[resource.Quantity]() || t == reflect.TypeFor[resource.QuantityValue]()
	if t == nil || isQuantity || !holdsQuantity(t) || len(path) > maxDepth {
		var raw json.RawMessage
		if err := decoder.Decode(&raw); err != nil || !isQuantity || !hasExtremeNumber(raw) {
			return err
		}
		return fmt.Errorf("%s: %w", strings.Join(path, "."), errExtreme)
	}
	opening, err := decoder.Token()
	if _, hasMembers := opening.(json.Delim); err != nil || !hasMembers {
		return err
	}
	for n := 0; decoder.More(); n++ {
		var name json.Token = n
		if opening == json.Delim('{') {
			if name, err = decoder.Token(); err != nil {
				return err
			}
		}
		step := fmt.Sprint(name)
		if err := checkValue(decoder, memberType(t, step), append(path, step)); err != nil {
			return err
		}
	}
	_, err = decoder.Token()
	return err
}

// memberType ignores case as a last resort, as encoding/json does.
func memberType(t reflect.Type, name string) reflect.Type {
	if t.Kind() != reflect.Struct {
		return t.Elem()
	}
	fields := jsonfields.Of(t)
	if field, ok := fields[name]; ok {
		return field.Type
	}
	for other, field := range fields {
		if strings.EqualFold(other, name) {
			return field.Type
		}
	}
	return nil
}

// known remembers the answers of holdsQuantity. A type never changes, so this is not state.
var known sync.Map // reflect.Type to bool

func holdsQuantity(t reflect.Type) bool {
	holds, ok := known.Load(t)
	if !ok {
		holds = reaches(t, map[reflect.Type]bool{})
		known.Store(t, holds)
	}
	return holds.(bool)
}

func reaches(t reflect.Type, seen map[reflect.Type]bool) bool {
	if t == reflect.TypeFor[resource.Quantity]() || t == reflect.TypeFor[resource.QuantityValue]() {
		return true
	}
	if seen[t] {
		return false
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return reaches(t.Elem(), seen)
	case reflect.Struct:
		for _, field := range jsonfields.Of(t) {
			if reaches(field.Type, seen) {
				return true
			}
		}
	}
	return false
}
