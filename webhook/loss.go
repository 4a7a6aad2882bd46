package webhook

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
)

// A loss is one place where a round trip changes an object. It is a stored
// format: neither the fields nor the meaning of fingerprint may change.
type loss struct {
	// Path leads through objects only. A list is one value, since nothing says
	// which of its items is which after an edit.
	Path []string `json:"path"`
	// Value is the original. It is absent where the round trip adds a field.
	Value exact `json:"value,omitzero"`
	// If is the fingerprint of what the round trip gives instead, and absent if it
	// gives nothing. Finding anything else there later means that someone edited it.
	If string `json:"if,omitempty"`
}

// diff appends a loss for each place under path where after differs from before.
func diff(losses []loss, path []string, before, after any) []loss {
	b, beforeIsObject := before.(map[string]any)
	a, afterIsObject := after.(map[string]any)
	if !beforeIsObject || !afterIsObject {
		if reflect.DeepEqual(before, after) {
			return losses
		}
		return append(losses, loss{Path: slices.Clone(path), Value: exact{before}, If: fingerprint(after)})
	}
	names := slices.AppendSeq(slices.Collect(maps.Keys(b)), maps.Keys(a))
	slices.Sort(names) // the same object must give the same bytes, or no write would be a no-op
	for _, name := range slices.Compact(names) {
		losses = diff(losses, append(path, name), b[name], a[name])
	}
	return losses
}

// compare orders losses as diff does. It gives 0 if one lies inside the other.
func (l loss) compare(other loss) int {
	n := min(len(l.Path), len(other.Path))
	return slices.Compare(l.Path[:n], other.Path[:n])
}

// restore undoes the loss in fields, unless an edit is in the way.
func (l loss) restore(fields map[string]any) {
	last := len(l.Path) - 1
	for _, name := range l.Path[:last] {
		var ok bool
		if fields, ok = fields[name].(map[string]any); !ok {
			return // the enclosing object was removed, and this part with it
		}
	}
	switch name, now := l.Path[last], fields[l.Path[last]]; {
	case fingerprint(now) != l.If:
		if l.If == "" { // an edit made the object that was lost whole: keep its other fields
			fillIn(now, l.Value.value)
		}
	case l.Value.value == nil:
		delete(fields, name)
	default:
		fields[name] = l.Value.value
	}
}

// fillIn gives the object now the fields of saved that it lacks.
func fillIn(now, saved any) {
	into, ok := now.(map[string]any)
	if from, _ := saved.(map[string]any); ok {
		for name, value := range from {
			if into[name] == nil {
				into[name] = value
			} else {
				fillIn(into[name], value)
			}
		}
	}
}

// fingerprint is the first 8 bytes, in hex, of the SHA-256 of the value's JSON:
// compact, with sorted keys, without null fields, and escaped as by json.Marshal.
func fingerprint(value any) string {
	if value == nil {
		return ""
	}
	data, _ := json.Marshal(withoutNulls(value)) // cannot fail on decoded JSON
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:8])
}

// withoutNulls keeps fingerprints stable when a Go type gains an omitempty.
func withoutNulls(value any) any {
	switch value := value.(type) {
	case map[string]any:
		fields := make(map[string]any, len(value))
		for name, field := range value {
			if field != nil {
				fields[name] = withoutNulls(field)
			}
		}
		return fields
	case []any:
		items := make([]any, len(value))
		for i, item := range value {
			items[i] = withoutNulls(item)
		}
		return items
	}
	return value
}

// exact is any JSON value, with numbers kept digit for digit.
type exact struct{ value any }

func (e exact) MarshalJSON() ([]byte, error) { return marshalPlain(e.value) }

func (e *exact) UnmarshalJSON(data []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	return decoder.Decode(&e.value)
}

// marshalPlain is json.Marshal without the six-byte escapes of <, > and &, for
// which an annotation has no room.
func marshalPlain(value any) ([]byte, error) {
	var buf bytes.Buffer
	encoder := json.NewEncoder(&buf)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return bytes.TrimSpace(buf.Bytes()), err
}
