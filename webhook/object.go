package webhook

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// An object is one item of a review, split so that its metadata can go back as
// it came. managedFields are often half of an object, and no converter needs them.
type object struct {
	apiVersion, kind string
	meta             *metav1.ObjectMeta // without managedFields; shared, so never changed in place
	rawMeta          []byte
	metaChanged      bool   // meta's labels or annotations are no longer rawMeta's
	body             []byte // a JSON object of all other fields
	typed            Object // stands in for body after parseUsual, until the first hop
}

// String names the object in messages.
func (o object) String() string {
	name := o.meta.Name
	switch {
	case name == "" && o.meta.GenerateName != "":
		name = o.meta.GenerateName + "*"
	case name == "":
		name = "(unnamed)"
	}
	if o.meta.Namespace != "" {
		name = o.meta.Namespace + "/" + name
	}
	return fmt.Sprintf("%.100s %.320s", o.kind, name)
}

// takeMeta accepts the labels and annotations that a converter left, and refuses
// a change of identity. The API server makes the same checks, but names no object.
func (o *object) takeMeta(got *metav1.ObjectMeta) error {
	for _, f := range [...]struct{ name, before, after string }{
		{"name", o.meta.Name, got.Name},
		{"namespace", o.meta.Namespace, got.Namespace},
		{"uid", string(o.meta.UID), string(got.UID)},
	} {
		if f.before != f.after {
			return fmt.Errorf("the converter changed metadata.%s from %q to %q", f.name, f.before, f.after)
		}
	}
	var errs field.ErrorList
	if !maps.Equal(o.meta.Labels, got.Labels) {
		errs = metavalidation.ValidateLabels(got.Labels, field.NewPath("metadata", "labels"))
	} else if maps.Equal(o.meta.Annotations, got.Annotations) {
		return nil
	}
	errs = append(errs, apivalidation.ValidateAnnotations(got.Annotations, field.NewPath("metadata", "annotations"))...)
	if len(errs) > 0 {
		return fmt.Errorf("the converter left invalid metadata: %w", errs.ToAggregate())
	}
	o.setMeta(got.Labels, got.Annotations)
	return nil
}

func (o *object) setMeta(labels, annotations map[string]string) {
	meta := *o.meta
	meta.Labels, meta.Annotations = labels, annotations
	o.meta, o.metaChanged = &meta, true
}

// appendTo appends the object's JSON to buf.
func (o object) appendTo(buf []byte) ([]byte, error) {
	meta, err := o.encodeMeta()
	if err != nil {
		return nil, err
	}
	buf = appendString(append(buf, `{"apiVersion":`...), o.apiVersion)
	buf = appendString(append(buf, `,"kind":`...), o.kind)
	buf = append(append(buf, `,"metadata":`...), meta...)
	if len(o.body) > len("{}") {
		buf = append(buf, ',')
	}
	return append(buf, o.body[1:]...), nil
}

func (o object) encodeMeta() ([]byte, error) {
	if !o.metaChanged {
		return o.rawMeta, nil
	}
	var fields map[string]json.RawMessage
	err := json.Unmarshal(o.rawMeta, &fields)
	if err != nil {
		return nil, err
	}
	for name, values := range map[string]map[string]string{"labels": o.meta.Labels, "annotations": o.meta.Annotations} {
		if len(values) == 0 {
			delete(fields, name)
		} else if fields[name], err = json.Marshal(values); err != nil {
			return nil, err
		}
	}
	return json.Marshal(fields)
}

// appendString appends s as a JSON string.
func appendString(buf []byte, s string) []byte {
	for i := range len(s) {
		if s[i] < ' ' || s[i] > '~' || s[i] == '"' || s[i] == '\\' {
			quoted, _ := json.Marshal(s) // cannot fail on a string
			return append(buf, quoted...)
		}
	}
	return append(append(append(buf, '"'), s...), '"')
}

// addField appends a field, if it has a value, to a compact JSON object.
func addField(fields []byte, name string, value []byte) []byte {
	if len(value) == 0 {
		return fields
	}
	fields = slices.Grow(fields[:len(fields)-1], len(name)+len(value)+len(`,"":}`))
	if len(fields) > 1 {
		fields = append(fields, ',')
	}
	return append(append(append(appendString(fields, name), ':'), value...), '}')
}
