package rollout

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
)

// This file holds the two stored forms of a pod template. Objects in clusters
// outlive this program: if either form changed, an upgrade of the operator
// could restart every application. template_test.go pins both.

// templateAnnotation holds, on a ReplicaSet, the JSON of the template that it was
// made from. The ReplicaSet's own template will not do: the server adds defaults.
const templateAnnotation = "apps.setpoint.example/template"

// madeFrom reports whether the template recorded on rs means the same as template.
func madeFrom(rs *appsv1.ReplicaSet, template *corev1.PodTemplateSpec) (bool, error) {
	text := []byte(rs.Annotations[templateAnnotation])
	// Besides being quick, this keeps a value that JSON does not carry exactly
	// from starting one version after another.
	if current, err := json.Marshal(template); err == nil && bytes.Equal(current, text) {
		return true, nil
	}
	recorded, err := recordedTemplate(rs)
	if err != nil {
		return false, err
	}
	return equality.Semantic.DeepEqual(recorded, template), nil
}

func recordedTemplate(rs *appsv1.ReplicaSet) (*corev1.PodTemplateSpec, error) {
	var recorded corev1.PodTemplateSpec
	if err := json.Unmarshal([]byte(rs.Annotations[templateAnnotation]), &recorded); err != nil {
		return nil, fmt.Errorf("annotation %s of ReplicaSet %s cannot be decoded: %w; restore it, or delete the ReplicaSet",
			templateAnnotation, rs.Name, err)
	}
	return &recorded, nil
}

// hashTemplate returns the value of status.templateHash: the first 16 bytes, in
// hex, of the SHA-256 of the template's canonical JSON. Semantically equal
// templates have one hash.
//
// Hashing the struct or its plain JSON would be shorter, but both change when
// k8s.io/api gains a field or an omitzero tag.
func hashTemplate(template *corev1.PodTemplateSpec) (string, error) {
	text, err := json.Marshal(canonical(reflect.ValueOf(template)))
	if err != nil {
		return "", fmt.Errorf("hashing the pod template: %w", err)
	}
	sum := sha256.Sum256(text)
	return fmt.Sprintf("%x", sum[:16]), nil
}

// canonical returns v as a tree that encodes with sorted keys, no unset field,
// and one spelling for each quantity. A pointer to an empty value is set:
// "emptyDir: {}" means something.
func canonical(v reflect.Value) any {
	v = reflect.Indirect(v)
	switch leaf := v.Interface().(type) {
	case resource.Quantity:
		return resource.NewDecimalQuantity(*leaf.AsDec(), resource.DecimalExponent)
	case json.Marshaler:
		return leaf
	}
	switch v.Kind() {
	case reflect.Struct:
		return canonicalFields(v)
	case reflect.Map:
		entries := map[string]any{}
		for key, value := range v.Seq2() {
			entries[key.String()] = canonical(value)
		}
		return entries
	case reflect.Slice:
		var items []any
		for _, item := range v.Seq2() {
			items = append(items, canonical(item))
		}
		return items
	default:
		return v.Interface()
	}
}

func canonicalFields(v reflect.Value) map[string]any {
	fields := map[string]any{}
	for field, value := range v.Fields() {
		if value.IsZero() || equality.Semantic.DeepEqual(value.Interface(), reflect.Zero(field.Type).Interface()) {
			continue
		}
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
			fields[name] = canonical(value)
		} else {
			maps.Copy(fields, canonicalFields(value)) // embedded
		}
	}
	return fields
}
