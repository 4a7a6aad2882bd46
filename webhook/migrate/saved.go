package migrate

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"

	"github.com/setpoint/setpoint/webhook/internal/preserve"
)

// Preserve's annotation can hold a value that the storage version has a field for. Say
// that v1alpha1 and v2 have spec.legacy, and the hub, v1, does not. An object written
// through v1alpha1 is stored in v2 with legacy in the annotation. Once v2 is the hub,
// converting the object to v1alpha1 and back would put legacy in its field. But a request
// through v2 stores no conversion's result, so the value would stay in the annotation,
// and be unreadable once v1alpha1 is removed.

// moveSavedData writes the object through each other served version that it has saved
// data of. It replaces *object with the result, in the storage version.
func (m *migration) moveSavedData(ctx context.Context, client dynamic.ResourceInterface, object *unstructured.Unstructured) error {
	for _, version := range m.crd.otherServed {
		err := m.retryConflicts(ctx, client, object, func() error {
			if !hasSavedData(object, version) {
				return nil
			}
			return m.writeThrough(ctx, version, client, object)
		})
		if err != nil {
			return fmt.Errorf("writing it through %s, which it has preserved data of: %w", version, err)
		}
	}
	return nil
}

func hasSavedData(object *unstructured.Unstructured, version string) bool {
	var byVersion map[string]json.RawMessage
	return json.Unmarshal([]byte(object.GetAnnotations()[preserve.Annotation]), &byVersion) == nil && byVersion[version] != nil
}

// writeThrough sends an empty patch through the version. client is for the storage version.
func (m *migration) writeThrough(ctx context.Context, version string, client dynamic.ResourceInterface, object *unstructured.Unstructured) error {
	other := m.client.Resource(m.crd.resource.GroupResource().WithVersion(version)).Namespace(object.GetNamespace())
	written, status := object.DeepCopy(), object.Object["status"]
	stored, err := m.write(ctx, other, written, patchedMetadata{})
	if !stored {
		return err
	}
	m.record(func(r *Report) { r.Rewritten++ })
	after, err := m.read(ctx, client, object.GetName())
	if err != nil {
		return err
	}
	*object = *after
	if status == nil || reflect.DeepEqual(status, object.Object["status"]) {
		return nil
	}
	// Preserve covers only spec, so the write has erased the status fields that the version
	// lacks. They are put back, unless someone else has written the status since.
	data, err := json.Marshal(status)
	if err != nil {
		return err
	}
	return m.retryConflicts(ctx, client, object, func() error {
		if object.GetResourceVersion() != written.GetResourceVersion() && !isPartOf(object.Object["status"], status) {
			return nil
		}
		return m.writeStatus(ctx, client, object, data)
	})
}

func (m *migration) writeStatus(ctx context.Context, client dynamic.ResourceInterface, object *unstructured.Unstructured, status json.RawMessage) error {
	var subresources []string
	if m.crd.hasStatusSubresource {
		subresources = []string{"status"}
	}
	after, err := mergePatch(ctx, client, object.GetName(), patch{patchedMetadata{ResourceVersion: object.GetResourceVersion()}, status}, subresources...)
	if err != nil {
		return fmt.Errorf("putting back the status fields that this erased: %w", err)
	}
	*object = *after
	return nil
}

// isPartOf reports whether the decoded JSON part is whole, less some fields of its objects.
func isPartOf(part, whole any) bool {
	switch part := part.(type) {
	case nil:
		return true
	case map[string]any:
		fields, ok := whole.(map[string]any)
		for name, value := range part {
			ok = ok && isPartOf(value, fields[name])
		}
		return ok
	case []any:
		items, ok := whole.([]any)
		return ok && slices.EqualFunc(part, items, isPartOf)
	}
	return part == whole
}
