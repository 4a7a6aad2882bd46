package webhook

import (
	"bytes"
	"encoding/json"
	"reflect"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kjson "sigs.k8s.io/json"
)

// usualLimit bounds what parseUsual wastes on a review that is not usual.
const usualLimit = 32 << 10

type usualReview struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Request    struct {
		UID     string        `json:"uid"`
		Desired string        `json:"desiredAPIVersion"`
		Objects []usualObject `json:"objects"`
	} `json:"request"`
	Response skipped `json:"response"`
}

type usualObject struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Metadata   struct {
		metav1.ObjectMeta
		ManagedFields json.RawMessage `json:"managedFields"`
	} `json:"metadata"`
	// These point into the typed object, which the decoder then fills.
	Spec   any `json:"spec"`
	Status any `json:"status"`
}

// parseUsual is a shortcut for what API servers nearly always send: one sound
// object with only a spec and a status. It guesses the version, decodes the whole
// review at once, and checks the guess. For anything else it returns nil, and
// parseRequest does the work or finds the fault.
func (h *hub) parseUsual(data []byte) *request {
	defer catch(new(error)) // in a type's UnmarshalJSON; it will come again and be reported
	v := h.guess(data)
	if v == nil || h.preserve {
		return nil
	}
	typed := v.new(&metav1.ObjectMeta{})
	spec, status := fieldOf(typed, "spec"), fieldOf(typed, "status")
	var review usualReview
	review.Request.Objects = []usualObject{{Spec: spec, Status: status}}
	unknown, err := kjson.UnmarshalStrict(data, &review, kjson.DisallowUnknownFields)
	r := &review.Request
	if err != nil || len(unknown) > 0 || review.APIVersion != reviewAPIVersion || review.Kind != reviewKind ||
		r.UID == "" || r.Desired == "" || r.Desired == v.apiVersion || len(r.Objects) != 1 {
		return nil
	}
	u := &r.Objects[0]
	meta, err := json.Marshal(&u.Metadata.ObjectMeta)
	if err != nil || u.APIVersion != v.apiVersion || u.Kind != v.gvk.Kind || u.Spec != spec || u.Status != status {
		return nil
	}
	u.Metadata.DeepCopyInto(metaOf(typed))
	return &request{uid: r.UID, desired: r.Desired, objects: []object{{
		apiVersion: u.APIVersion, kind: u.Kind, typed: typed,
		meta: &u.Metadata.ObjectMeta, rawMeta: addField(meta, "managedFields", u.Metadata.ManagedFields),
	}}}
}

// guess returns the version that is named first among the objects of a small
// review, unless its type decodes itself.
func (h *hub) guess(data []byte) *version {
	if len(data) > usualLimit {
		return nil
	}
	_, data, _ = bytes.Cut(data, []byte(`"objects"`))
	_, data, _ = bytes.Cut(data, []byte(`"apiVersion"`))
	name, _, _ := bytes.Cut(bytes.TrimLeft(data, `"`+separators), []byte(`"`))
	if v := h.versions[string(name)]; v != nil && !v.typ.Implements(reflect.TypeFor[json.Unmarshaler]()) {
		return v
	}
	return nil
}

// fieldOf returns a pointer to obj's own field of that JSON name, or nil.
func fieldOf(obj Object, name string) any {
	value := reflect.ValueOf(obj).Elem()
	for i := range value.NumField() {
		if tagged, _, _ := strings.Cut(value.Type().Field(i).Tag.Get("json"), ","); tagged == name {
			return value.Field(i).Addr().Interface()
		}
	}
	return nil
}
