package wire

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/setpoint/setpoint/webhook/internal/rawjson"
)

// An Object is one item of a review. Its metadata is kept apart from the rest, so
// that it can go back as it came, with any fields that ObjectMeta lacks.
//
// Copies of an Object share Meta and the byte slices, so nothing changes those in place.
type Object struct {
	APIVersion, Kind string
	Meta             *metav1.ObjectMeta // without managedFields
	Body             []byte             // a JSON object of all fields but apiVersion, kind and metadata

	// RawMeta is the metadata as it came, less ManagedFields. Those are often half of
	// an object, and no converter needs them, so they are never decoded.
	RawMeta, ManagedFields []byte
	metaChanged            bool // Meta's labels or annotations are no longer RawMeta's
}

// readObject reads one item of a review whose syntax has been checked.
func readObject(s *rawjson.Scanner) (Object, error) {
	if s.Peek() != '{' {
		value, _ := s.Value()
		return Object{}, fmt.Errorf("is not an object: %.40s", value)
	}
	o := Object{Meta: &metav1.ObjectMeta{}, RawMeta: []byte("{}"), Body: []byte("{")}
	var invalid error
	_ = s.Members(func(name []byte) error { // it reads on after a fault, to learn the object's name
		if err := o.readMember(s, name); err != nil {
			invalid = fmt.Errorf("has an invalid %s: %w", name, err)
		}
		return nil
	})
	o.Body = append(o.Body, '}')
	if invalid == nil && (o.APIVersion == "" || o.Kind == "") {
		invalid = errors.New("has no apiVersion or no kind")
	}
	if invalid != nil {
		return o, fmt.Errorf("(%v) %w", o, invalid)
	}
	return o, nil
}

func (o *Object) readMember(s *rawjson.Scanner, name []byte) error {
	switch string(name) {
	case "apiVersion":
		return readString(s, "apiVersion", &o.APIVersion)
	case "kind":
		return readString(s, "kind", &o.Kind)
	case "metadata":
		return o.readMetadata(s)
	}
	value, err := s.Value()
	o.Body = append(rawjson.AppendName(slices.Grow(o.Body, len(value)+len(name)+8), name), value...)
	return err
}

func (o *Object) readMetadata(s *rawjson.Scanner) error {
	if s.Peek() == 'n' {
		return skip(s)
	}
	o.Meta, o.ManagedFields = &metav1.ObjectMeta{}, nil
	raw := append(make([]byte, 0, 384), '{')
	err := readMembers(s, "it", func(name []byte) error {
		value, err := s.Value()
		if string(name) == "managedFields" {
			o.ManagedFields = value
		} else {
			raw = append(rawjson.AppendName(raw, name), value...)
		}
		return err
	})
	if err != nil {
		return err
	}
	raw = append(raw, '}')
	o.RawMeta = raw
	return Decode(raw, o.Meta)
}

// identify returns enough of an object to name it, without decoding the rest.
func identify(object []byte) Object {
	o := Object{Meta: &metav1.ObjectMeta{}}
	read := func(value []byte, into *string) {
		s := rawjson.NewScanner(value)
		defer s.Close()
		_ = readString(s, "", into)
	}
	names := map[string]*string{"name": &o.Meta.Name, "generateName": &o.Meta.GenerateName, "namespace": &o.Meta.Namespace}
	for name, value := range rawjson.Members(object) {
		switch name {
		case "kind":
			read(value, &o.Kind)
		case "metadata":
			for name, value := range rawjson.Members(value) {
				if into := names[name]; into != nil {
					read(value, into)
				}
			}
		}
	}
	return o
}

// String names the object in messages.
func (o Object) String() string {
	name := o.Meta.Name
	switch {
	case name == "" && o.Meta.GenerateName != "":
		name = o.Meta.GenerateName + "*"
	case name == "":
		name = "(unnamed)"
	}
	if o.Meta.Namespace != "" {
		name = o.Meta.Namespace + "/" + name
	}
	return fmt.Sprintf("%.100s %.320s", o.Kind, name)
}

// AcceptMeta takes the labels and annotations that a converter left, and refuses
// a change of identity. The API server makes the same checks, but names no object.
func (o *Object) AcceptMeta(got *metav1.ObjectMeta) error {
	for _, f := range [...]struct{ name, before, after string }{
		{"name", o.Meta.Name, got.Name},
		{"namespace", o.Meta.Namespace, got.Namespace},
		{"uid", string(o.Meta.UID), string(got.UID)},
	} {
		if f.before != f.after {
			return fmt.Errorf("the converter changed metadata.%s from %q to %q", f.name, f.before, f.after)
		}
	}
	var errs field.ErrorList
	if !maps.Equal(o.Meta.Labels, got.Labels) {
		errs = metavalidation.ValidateLabels(got.Labels, field.NewPath("metadata", "labels"))
	} else if maps.Equal(o.Meta.Annotations, got.Annotations) {
		return nil
	}
	errs = append(errs, apivalidation.ValidateAnnotations(got.Annotations, field.NewPath("metadata", "annotations"))...)
	if len(errs) > 0 {
		return fmt.Errorf("the converter left invalid metadata: %w", errs.ToAggregate())
	}
	o.SetAnnotations(got.Annotations)
	o.Meta.Labels = got.Labels // on the copy that SetAnnotations has just made
	return nil
}

// SetAnnotations replaces the annotations, without a check.
func (o *Object) SetAnnotations(annotations map[string]string) {
	meta := *o.Meta
	meta.Annotations = annotations
	o.Meta, o.metaChanged = &meta, true
}

// AppendJSON appends the whole object.
func (o Object) AppendJSON(buf []byte) []byte {
	buf = rawjson.AppendString(append(buf, `{"apiVersion":`...), o.APIVersion)
	buf = rawjson.AppendString(append(buf, `,"kind":`...), o.Kind)
	buf = o.appendMetadata(append(buf, `,"metadata":`...))
	if len(o.Body) > len("{}") {
		buf = append(buf, ',')
	}
	return append(buf, o.Body[1:]...)
}

func (o Object) appendMetadata(buf []byte) []byte {
	if o.metaChanged {
		buf = appendStringMap(append(buf, '{'), "annotations", o.Meta.Annotations)
		buf = appendStringMap(buf, "labels", o.Meta.Labels)
		s := rawjson.NewScanner(o.RawMeta)
		defer s.Close()
		_ = s.Members(func(name []byte) error { // RawMeta is valid
			value, err := s.Value()
			if string(name) != "annotations" && string(name) != "labels" {
				buf = append(rawjson.AppendName(buf, name), value...)
			}
			return err
		})
	} else {
		buf = append(buf, o.RawMeta[:len(o.RawMeta)-1]...) // without the closing brace
	}
	if o.ManagedFields != nil {
		buf = append(rawjson.AppendName(buf, "managedFields"), o.ManagedFields...)
	}
	return append(buf, '}')
}

// appendStringMap appends a member that holds the map, unless that is empty.
func appendStringMap(buf []byte, name string, values map[string]string) []byte {
	if len(values) == 0 {
		return buf
	}
	buf = append(rawjson.AppendName(buf, name), '{')
	for _, key := range slices.Sorted(maps.Keys(values)) {
		buf = rawjson.AppendString(rawjson.AppendName(buf, key), values[key])
	}
	return append(buf, '}')
}
