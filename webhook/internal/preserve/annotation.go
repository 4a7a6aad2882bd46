package preserve

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	apivalidation "k8s.io/apimachinery/pkg/api/validation"

	"github.com/setpoint/setpoint/webhook/internal/rawjson"
	"github.com/setpoint/setpoint/webhook/internal/wire"
)

// Each annotation holds a JSON object from a version's name to a list of that version's losses.
const (
	// Annotation has the losses in spec. Earlier releases read it, and refuse any other path.
	Annotation = "setpoint.example/preserved.v1"
	// RestAnnotation has the losses in status and in other top-level fields.
	RestAnnotation = "setpoint.example/preserved.v2"
)

const (
	maxAnnotationBytes = apivalidation.TotalAnnotationSizeLimitB
	// maxDepth is the deepest that a restored value may reach in its object. JSON
	// decoders stop at 10,000 levels, and a list, a watch event or a review puts a
	// few more around the object. One object that is too deep would break them all.
	maxDepth = 9950
)

var errTooLarge = errors.New("that puts the annotations over their limit of 256 KiB")

// A list also has marks, which are entries that describe the list and are no losses.
//
// A mark looks like a loss for the sake of releases that do not know it. They would drop
// an annotation with a new field as corrupt, but they pass over a loss whose enclosing
// object does not exist. They also discard a mark together with its list.
var (
	// kindPath marks the kind that the list belongs to. Controllers often copy an object's
	// annotations to its children, and a child must not take its parent's data for its own.
	kindPath = []string{"spec", "setpoint.example/preserved", "kind"}
	// signaturePath marks the list's signature; see [seal].
	signaturePath = []string{"spec", "setpoint.example/preserved", "signature"}
)

// saved is the content of both annotations, by the name of the version.
type saved map[string]record

// A record is what one version has lost.
type record struct {
	losses []loss
	// namesKind is false for a record of a release that did not write the kind. Such
	// a record is taken to belong to the object that carries it.
	namesKind bool
}

// takeFrom removes the annotations from o, and returns their sound records. The error says what else there was.
func (s seal) takeFrom(o *wire.Object) (records saved, err error) {
	records = saved{}
	for _, key := range [...]string{Annotation, RestAnnotation} {
		if text, ok := o.Meta.Annotations[key]; ok {
			if invalid := s.parseInto(records, key, text); invalid != nil {
				err = errors.Join(err, fmt.Errorf("%s: %w", key, invalid))
			}
		}
	}
	*o = WithoutSaved(*o)
	return records, err
}

// WithoutSaved returns o without the annotations.
func WithoutSaved(o wire.Object) wire.Object {
	_, spec := o.Meta.Annotations[Annotation]
	if _, rest := o.Meta.Annotations[RestAnnotation]; spec || rest {
		others := maps.Clone(o.Meta.Annotations)
		delete(others, Annotation)
		delete(others, RestAnnotation)
		o.SetAnnotations(others)
	}
	return o
}

// parseInto adds the sound lists of one annotation to the records.
func (s seal) parseInto(records saved, key, text string) error {
	if len(text) > maxAnnotationBytes {
		return errors.New("it is longer than an API server allows")
	}
	var lists map[string][]loss
	if err := wire.DecodeStrict([]byte(text), &lists); err != nil {
		return err
	}
	if lists == nil {
		return errors.New("null is not an object")
	}
	var err error
	for version, entries := range lists {
		r, invalid := s.parseList(key, version, entries)
		if invalid != nil {
			err = fmt.Errorf("the data of %.100q: %w", version, invalid)
		}
		if spec, ok := records[version]; ok {
			r = record{slices.SortedFunc(slices.Values(append(spec.losses, r.losses...)), loss.compare), spec.namesKind}
		}
		if len(r.losses) > 0 {
			records[version] = r
		}
	}
	return err
}

// parseList returns what is sound of one list, and an error if that is not all.
func (s seal) parseList(key, version string, entries []loss) (record, error) {
	var r record
	var signature []byte
	for i, l := range entries {
		switch {
		case len(l.Path) == 0:
			return record{}, errors.New("a path is empty")
		case i > 0 && entries[i-1].compare(l) >= 0:
			return record{}, fmt.Errorf("the path %q is out of order or overlaps another", l.Path)
		case slices.Equal(l.Path, signaturePath):
			signature = l.Value
		case slices.Equal(l.Path, kindPath):
			if r.namesKind = true; string(l.Value) != string(rawjson.AppendString(nil, s.kind)) {
				return record{}, fmt.Errorf("it was copied from another kind, %.320s", l.Value)
			}
		case l.annotation() != key:
			return record{}, fmt.Errorf("the path %q does not belong in this annotation", l.Path)
		default:
			if err := checkReadable(l); err != nil {
				return record{}, err
			}
			r.losses = append(r.losses, l)
		}
	}
	if s.verifies(signature, version, r.losses) {
		withSigned(r.losses, true)
	} else if s.guardsStatus() && slices.ContainsFunc(r.losses, loss.inStatus) {
		r.losses = slices.DeleteFunc(r.losses, loss.inStatus)
		return r, errors.New("its status is not signed for this object with this webhook's key")
	}
	return r, nil
}

// annotation returns the key of the annotation that holds l, or "" if none may.
func (l loss) annotation() string {
	switch l.Path[0] {
	case "spec":
		return Annotation
	case "apiVersion", "kind", "metadata":
		return ""
	}
	return RestAnnotation
}

// checkReadable refuses a value that is valid JSON, and that a Go type may pass on
// untouched, but that an API server could not read in the answer.
func checkReadable(l loss) error {
	if l.Value == nil {
		return nil
	}
	shape, err := rawjson.Scan(l.Value)
	if err != nil {
		return err
	}
	if depth := len(l.Path) + shape.Depth; depth > maxDepth {
		return fmt.Errorf("a value reaches %d levels deep, and the limit is %d", depth, maxDepth)
	}
	for value := range rawjson.Parse(l.Value).All() {
		if !value.IsNumber() {
			continue
		}
		if _, err := strconv.ParseFloat(string(value.Text()), 64); err != nil {
			return fmt.Errorf("the number %.40s is out of range", value.Text())
		}
	}
	return nil
}

// encode returns the text of one annotation, or "" if it has nothing to hold.
func (s seal) encode(records saved, key string, marked bool) string {
	var buf []byte
	for _, version := range slices.Sorted(maps.Keys(records)) {
		r := records[version]
		entries := slices.DeleteFunc(slices.Clone(r.losses), func(l loss) bool { return l.annotation() != key })
		if len(entries) == 0 {
			continue
		}
		if marked && allSigned(entries) && len(s.Keys) > 0 {
			entries = withMark(entries, signaturePath, s.sign(s.Keys[0], version, entries))
		}
		if marked && r.namesKind {
			entries = withMark(entries, kindPath, rawjson.AppendString(nil, s.kind))
		}
		if buf == nil {
			buf = append(make([]byte, 0, 384), '{')
		}
		buf = appendList(rawjson.AppendName(buf, version), entries)
	}
	if buf == nil {
		return ""
	}
	return string(append(buf, '}'))
}

func withMark(entries []loss, path []string, value []byte) []loss {
	mark := loss{Path: path, Value: value}
	i, overlap := slices.BinarySearchFunc(entries, mark, loss.compare)
	if overlap { // only if spec is not an object
		return entries
	}
	return slices.Insert(entries, i, mark)
}

func appendList(buf []byte, entries []loss) []byte {
	buf = append(buf, '[')
	for _, l := range entries {
		buf = l.appendJSON(rawjson.AppendComma(buf))
	}
	return append(buf, ']')
}

func (l loss) appendJSON(buf []byte) []byte {
	buf = append(buf, `{"path":[`...)
	for _, name := range l.Path {
		buf = rawjson.AppendString(rawjson.AppendComma(buf), name)
	}
	buf = append(buf, ']')
	if l.Value != nil {
		buf = append(rawjson.AppendName(buf, "value"), l.Value...)
	}
	if l.If != "" {
		buf = rawjson.AppendString(rawjson.AppendName(buf, "if"), l.If)
	}
	return append(buf, '}')
}

// putOn gives o the annotations that have something to hold.
func (s seal) putOn(o *wire.Object, records saved) error {
	if len(records) == 0 {
		return nil
	}
	annotations := make(map[string]string, len(o.Meta.Annotations)+2)
	maps.Copy(annotations, o.Meta.Annotations)
	if text := s.encode(records, RestAnnotation, true); text != "" {
		annotations[RestAnnotation] = text
	}
	// An object that fitted before lists had marks must still fit.
	for _, marked := range [...]bool{true, false} {
		if text := s.encode(records, Annotation, marked); text != "" {
			annotations[Annotation] = text
		}
		if apivalidation.ValidateAnnotationsSize(annotations) == nil {
			o.SetAnnotations(annotations)
			return nil
		}
	}
	return errTooLarge
}

// HasSaved reports whether an object with these annotations has saved data of the version, such as "v1".
func HasSaved(annotations map[string]string, version string) bool {
	return slices.ContainsFunc([]string{Annotation, RestAnnotation}, func(key string) bool {
		var lists map[string]json.RawMessage
		return json.Unmarshal([]byte(annotations[key]), &lists) == nil && lists[version] != nil
	})
}
