package server

import (
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/setpoint/setpoint/reconcile/reconciletest/internal/builtin"
)

// allocate sets in obj what the server chooses for a built-in kind, such as a Service's address.
// It comes after the writer's fields are recorded, so these belong to nobody. obj was decoded
// from body, and old is nil for a creation.
func (st *store) allocate(body []byte, old, obj *Object) error {
	if st.Custom() {
		return nil
	}
	blank := st.newTyped()
	if phase := builtin.FirstPhase(blank); phase != "" && old == nil {
		if _, given, _ := unstructured.NestedString(obj.Object, "status", "phase"); !given {
			_ = unstructured.SetNestedField(obj.Object, phase, "status", "phase") // its Go type makes the status a map
		}
	}
	if !builtin.Allocates(blank) {
		return nil
	}
	typed, _, err := st.decodeTyped(body)
	if err != nil {
		return err
	}
	metadata := typed.(metav1.Object)
	metadata.SetNamespace(obj.GetNamespace())
	metadata.SetName(obj.GetName())
	metadata.SetUID(obj.GetUID())
	var oldTyped runtime.Object
	if old != nil {
		oldTyped = blank
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(old.Object, oldTyped); err != nil {
			return err
		}
	}
	builtin.Allocate(typed, oldTyped, st.isTaken)
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(typed)
	obj.Object["spec"] = fields["spec"]
	if labels := metadata.GetLabels(); len(labels) > 0 {
		obj.SetLabels(labels)
	}
	if annotations := metadata.GetAnnotations(); len(annotations) > 0 {
		obj.SetAnnotations(annotations)
	}
	return err
}

// isTaken reports whether a stored Service has this address or node port.
func (st *store) isTaken(value string) bool {
	is := func(field any) bool { return fmt.Sprint(field) == value }
	for _, obj := range st.objects {
		field, _, _ := unstructured.NestedFieldNoCopy(obj.Object, "spec")
		spec, _ := field.(map[string]any)
		ports, _ := spec["ports"].([]any)
		if is(spec["clusterIP"]) || is(spec["healthCheckNodePort"]) || slices.ContainsFunc(ports, func(p any) bool { return is(p.(map[string]any)["nodePort"]) }) {
			return true
		}
	}
	return false
}
