package admission

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/setpoint/setpoint/webhook/internal/rawjson"
	"github.com/setpoint/setpoint/webhook/internal/wire"
)

// A stored object can hold a value that the Go type rejects, such as "7d" for a
// metav1.Duration. If that failed every review of the object, nobody could correct the
// value, remove a finalizer or migrate the object. So the function gets the object with
// a zero in that place, and the patch leaves the value alone.
//
// What the decoder has filled in when it fails would not do. It stops at the bad value,
// so a check of any later field would compare against nothing. Leaving the value out
// would make a required pointer nil, and tell an "immutable once set" check that it was not set.

// zeros are tried in this order in the place of a value that does not fit.
var zeros = []string{`""`, `0`, `"0"`, `"0001-01-01T00:00:00Z"`, `false`, `{}`, `[]`, `null`}

const (
	// The search decodes a value once for each level above it, and its path once for each
	// of its members. These limits keep that linear in the size of the object.
	maxUnfitPathBytes = 1024
	maxUnfitDepth     = 32
	maxUnfitValues    = 100
)

// unfitValues holds each value that does not fit, by a path such as .spec.terms[0].expiry.
type unfitValues map[string]rawjson.Value

// decodeObjects fills in r's Object and Old, and returns the values of Object that do not
// fit. Such a value is an error, unless it is stored already, at the same path.
func (r *Request[T]) decodeObjects(rev *review) (sent unfitValues, _ error) {
	var stored unfitValues
	oldErr := decode("the old object", rev.old, &r.Old)
	if oldErr != nil {
		stored = decodeWithZeros(rev.old, &r.Old)
	}
	if err := decode("the object", rev.object, &r.Object); err != nil {
		if stored == nil {
			return nil, err
		}
		if sent = decodeWithZeros(rev.object, &r.Object); sent == nil {
			return nil, err
		}
		for path, value := range sent {
			if !rawjson.Equal(stored[path], value) {
				return nil, unfitError{fmt.Errorf("the object does not fit %T: %.200s cannot be %.100s", r.Object, path, value.Text())}
			}
		}
	}
	if stored == nil {
		return nil, oldErr
	}
	paths := strings.Join(slices.Sorted(maps.Keys(stored)), ", ")
	r.Warn(fmt.Sprintf("the webhook cannot read the stored value of %.180s, and took it for zero", paths))
	return sent, nil
}

// decodeWithZeros decodes an object with a zero for each value that does not fit, and
// returns those values. It returns nil if that does not make the object fit.
func decodeWithZeros[T any](data []byte, into *T) unfitValues {
	if wire.CheckObject(data) != nil {
		return nil
	}
	s, object := unfitSearch[T]{unfitValues{}}, new(T)
	data = s.appendWithZeros(nil, place{}, rawjson.Parse(data))
	if _, whole := s.found[""]; whole || len(s.found) == 0 || wire.Decode(data, object) != nil {
		return nil
	}
	*into = *object
	return s.found
}

// A place is where a value lies. prefix and suffix are the JSON that makes an object
// with nothing but that value, such as {"terms":[{"expiry": and }]}.
type place struct {
	path, prefix, suffix string
	depth                int
}

func (p place) member(name string) place {
	return place{p.path + "." + name, p.prefix + "{" + string(rawjson.AppendString(nil, name)) + ":", "}" + p.suffix, p.depth + 1}
}

func (p place) item(i int) place {
	return place{fmt.Sprintf("%s[%d]", p.path, i), p.prefix + "[", "]" + p.suffix, p.depth + 1}
}

// An unfitSearch finds the values that T rejects, by decoding each part of an object alone.
type unfitSearch[T any] struct{ found unfitValues }

func (unfitSearch[T]) fits(at place, value []byte) bool {
	return wire.Decode(slices.Concat([]byte(at.prefix), value, []byte(at.suffix)), new(T)) == nil
}

// appendWithZeros appends the value with zeros for its smallest parts that do not fit. At a
// limit it leaves them in.
func (s unfitSearch[T]) appendWithZeros(buf []byte, at place, value rawjson.Value) []byte {
	switch {
	case at.depth > maxUnfitDepth || len(at.prefix) > maxUnfitPathBytes || len(s.found) == maxUnfitValues || s.fits(at, value.Text()):
	case value.IsObject() && s.fits(at, []byte("{}")):
		buf = append(buf, '{')
		for _, m := range value.Members() {
			buf = s.appendWithZeros(rawjson.AppendName(buf, m.Name), at.member(string(m.Name)), m.Value)
		}
		return append(buf, '}')
	case value.IsList() && s.fits(at, []byte("[]")):
		buf = append(buf, '[')
		for i, item := range value.Items() {
			buf = s.appendWithZeros(rawjson.AppendComma(buf), at.item(i), item)
		}
		return append(buf, ']')
	default:
		if i := slices.IndexFunc(zeros, func(zero string) bool { return s.fits(at, []byte(zero)) }); i >= 0 {
			s.found[at.path] = value
			return append(buf, zeros[i]...)
		}
	}
	return append(buf, value.Text()...)
}
