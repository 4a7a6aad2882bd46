package preserve

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	kjson "sigs.k8s.io/json"

	"github.com/setpoint/setpoint/webhook/internal/rawjson"
	"github.com/setpoint/setpoint/webhook/internal/wire"
)

// Annotation holds a JSON object from a version's name to the losses of that version.
const Annotation = "setpoint.example/preserved.v1"

const (
	maxAnnotationBytes = apivalidation.TotalAnnotationSizeLimitB
	// maxDepth is the deepest that a restored value may reach in its object. JSON
	// decoders stop at 10,000 levels, and a list, a watch event or a review puts a
	// few more around the object. One object that is too deep would break them all.
	maxDepth = 9950
)

var errTooLarge = errors.New("that puts the annotations over their limit of 256 KiB")

// kindPath is the path of an entry that is no loss, and names the kind that the
// other entries of its list belong to. Controllers often copy an object's annotations
// to its children, and a child must not take its parent's data for its own.
//
// The entry looks like a loss for the sake of releases that do not know it. They
// would drop an annotation with a new field as corrupt, but they pass over a loss
// whose enclosing object does not exist. They also discard the entry together with
// its list, so it can never describe a list that they wrote.
var kindPath = []string{"spec", "setpoint.example/preserved", "kind"}

// saved is the content of the annotation, by the name of the version.
type saved map[string]record

// A record is what one version has lost.
type record struct {
	losses []loss
	// namesKind is false for a record of a release that did not write the kind. Such
	// a record is taken to belong to the object that carries it.
	namesKind bool
}

// parseAnnotation returns the sound records of the kind. The error says what else there was.
func parseAnnotation(text, kind string) (saved, error) {
	var lists map[string][]loss
	strict, err := kjson.UnmarshalStrict([]byte(text), &lists)
	if err == nil && lists == nil {
		err = errors.New("null is not an object")
	}
	records := saved{}
	if err = errors.Join(append(strict, err)...); err != nil {
		return records, err
	}
	for version, losses := range lists {
		if r, invalid := parseRecord(losses, kind); invalid != nil {
			err = fmt.Errorf("the data of %.100q: %w", version, invalid)
		} else {
			records[version] = r
		}
	}
	return records, err
}

func parseRecord(losses []loss, kind string) (record, error) {
	for i, l := range losses {
		switch {
		case len(l.Path) == 0 || l.Path[0] != "spec":
			return record{}, fmt.Errorf("the path %q is not in spec", l.Path)
		case i > 0 && losses[i-1].compare(l) >= 0:
			return record{}, fmt.Errorf("the path %q is out of order or overlaps another", l.Path)
		case string(l.Value) == "null":
			losses[i].Value = nil
		}
		if err := checkReadable(losses[i]); err != nil {
			return record{}, err
		}
	}
	i := slices.IndexFunc(losses, func(l loss) bool { return slices.Equal(l.Path, kindPath) })
	if i < 0 {
		return record{losses: losses}, nil
	}
	if owner := losses[i].Value; string(owner) != string(rawjson.AppendString(nil, kind)) {
		return record{}, fmt.Errorf("it was copied from another kind, %.320s", owner)
	}
	return record{losses: slices.Delete(losses, i, i+1), namesKind: true}, nil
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

// encode returns the annotation's text. With an empty kind, no record names one.
func (s saved) encode(kind string) []byte {
	buf := append(make([]byte, 0, 256), '{')
	for _, version := range slices.Sorted(maps.Keys(s)) {
		losses := s[version].losses
		entry := loss{Path: kindPath, Value: rawjson.AppendString(nil, kind)}
		// There is an overlap only if spec is not an object.
		if i, overlap := slices.BinarySearchFunc(losses, entry, loss.compare); !overlap && kind != "" && s[version].namesKind {
			losses = slices.Insert(slices.Clip(losses), i, entry)
		}
		buf = append(rawjson.AppendName(buf, version), '[')
		for _, l := range losses {
			buf = l.appendJSON(rawjson.AppendComma(buf))
		}
		buf = append(buf, ']')
	}
	return append(buf, '}')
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

// takeFrom removes the annotation from o, and returns what parseAnnotation does.
func takeFrom(o *wire.Object, kind string) (saved, error) {
	text, ok := o.Meta.Annotations[Annotation]
	if !ok {
		return saved{}, nil
	}
	annotations := maps.Clone(o.Meta.Annotations)
	delete(annotations, Annotation)
	o.SetAnnotations(annotations)
	if len(text) > maxAnnotationBytes {
		return saved{}, errors.New("it is longer than an API server allows")
	}
	return parseAnnotation(text, kind)
}

// putOn gives o the annotation, unless there is nothing to save.
func (s saved) putOn(o *wire.Object, kind string) error {
	if len(s) == 0 {
		return nil
	}
	annotations := make(map[string]string, len(o.Meta.Annotations)+1)
	maps.Copy(annotations, o.Meta.Annotations)
	// An object that fitted before records named their kind must still fit.
	for _, kind := range [...]string{kind, ""} {
		annotations[Annotation] = string(s.encode(kind))
		if apivalidation.ValidateAnnotationsSize(annotations) == nil {
			o.SetAnnotations(annotations)
			return nil
		}
	}
	return errTooLarge
}
