package migrate

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"

	"github.com/setpoint/setpoint/webhook/internal/preserve"
)

// Conversion's annotation can hold a value that the storage version has a field for. Say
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
			if !preserve.HasSaved(object.GetAnnotations(), version) {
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

// writeThrough sends an empty patch through the version. Conversion keeps all that the version
// lacks, so this one write is whole in itself. client is for the storage version.
func (m *migration) writeThrough(ctx context.Context, version string, client dynamic.ResourceInterface, object *unstructured.Unstructured) error {
	other := m.client.Resource(m.crd.resource.GroupResource().WithVersion(version)).Namespace(object.GetNamespace())
	stored, err := m.write(ctx, other, object.DeepCopy(), patchedMetadata{})
	if !stored {
		return err
	}
	m.record(func(r *Report) { r.Rewritten++ })
	after, err := m.read(ctx, client, object.GetName())
	if err == nil {
		*object = *after
	}
	return err
}
