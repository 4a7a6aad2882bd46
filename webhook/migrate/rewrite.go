package migrate

import (
	"context"
	"encoding/json"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
)

const (
	fieldManager = "setpoint-migrate"
	// maxAttempts bounds the writes for an object that others keep changing.
	maxAttempts = 50
)

// A patch is a merge patch that holds only if the object still has the resourceVersion.
type patch struct {
	Metadata patchedMetadata `json:"metadata"`
	Status   *crdStatus      `json:"status,omitempty"`
}

type crdStatus struct {
	StoredVersions []string `json:"storedVersions"`
	Conditions     []any    `json:"conditions,omitempty"`
}

type patchedMetadata struct {
	ResourceVersion string                      `json:"resourceVersion,omitempty"`
	ManagedFields   []metav1.ManagedFieldsEntry `json:"managedFields,omitempty"`
	OwnerReferences []metav1.OwnerReference     `json:"ownerReferences,omitempty"`
}

func mergePatch(ctx context.Context, client dynamic.ResourceInterface, name string, p patch, subresources ...string) (*unstructured.Unstructured, error) {
	data, err := json.Marshal(p)
	if err != nil {
		return nil, err
	}
	return client.Patch(ctx, name, types.MergePatchType, data, metav1.PatchOptions{FieldManager: fieldManager}, subresources...)
}

func (m *migration) read(ctx context.Context, client dynamic.ResourceInterface, name string) (*unstructured.Unstructured, error) {
	if err := m.limiter.Wait(ctx); err != nil {
		return nil, err
	}
	return client.Get(ctx, name, metav1.GetOptions{})
}

// write patches the metadata of the object as it was read, and reports whether the
// API server stored anything. It replaces *object with the result.
func (m *migration) write(ctx context.Context, client dynamic.ResourceInterface, object *unstructured.Unstructured, metadata patchedMetadata) (stored bool, err error) {
	if err := m.limiter.Wait(ctx); err != nil {
		return false, err
	}
	metadata.ResourceVersion = object.GetResourceVersion()
	after, err := mergePatch(ctx, client, object.GetName(), patch{Metadata: metadata})
	if err != nil {
		return false, err
	}
	*object = *after
	return after.GetResourceVersion() != metadata.ResourceVersion, nil
}

// retryConflicts calls try until it meets no conflict, and reads *object again in between.
func (m *migration) retryConflicts(ctx context.Context, client dynamic.ResourceInterface, object *unstructured.Unstructured, try func() error) error {
	for range maxAttempts {
		if err := try(); !apierrors.IsConflict(err) {
			return err
		}
		fresh, err := m.read(ctx, client, object.GetName())
		if err != nil {
			return err
		}
		*object = *fresh
	}
	return fmt.Errorf("others changed it before each of %d attempts to write it", maxAttempts)
}

// migrateObject is one pass's work on one object.
func (m *migration) migrateObject(ctx context.Context, client dynamic.ResourceInterface, object *unstructured.Unstructured) error {
	m.record(func(r *Report) { r.Objects++ })
	if m.passes > 1 {
		return m.rewrite(ctx, client, object)
	}
	// Saved data moves first, so that rewrite finds the owners of its fields. But an entry
	// of a removed version must be repaired before any other write; see rewrite.
	if m.crd.namesRemovedVersion(object) {
		if err := m.rewrite(ctx, client, object); err != nil {
			return err
		}
		return m.moveSavedData(ctx, client, object)
	}
	if err := m.moveSavedData(ctx, client, object); err != nil {
		return err
	}
	return m.rewrite(ctx, client, object)
}

// rewrite makes the API server store the object in the storage version.
//
// Any patch does that, even an empty one: the server encodes the result, and writes it
// if the bytes differ from those in etcd. So an empty patch that moves the
// resourceVersion also shows that the object was out of date. A conflict does not count
// as done, because the other writer may have gone through a server that lags.
func (m *migration) rewrite(ctx context.Context, client dynamic.ResourceInterface, object *unstructured.Unstructured) error {
	var renamed renamedFields
	return m.retryConflicts(ctx, client, object, func() error {
		// A repair serves as the rewrite too. An empty patch would make the server convert
		// to each entry's version, and if that fails, one before 1.37 erases all the entries.
		if m.crd.needsRepair(object) {
			return m.repair(ctx, client, object, &renamed)
		}
		stored, err := m.write(ctx, client, object, patchedMetadata{})
		if stored {
			m.record(func(r *Report) { r.Rewritten, m.lastStale = r.Rewritten+1, describe(object) })
		}
		return err
	})
}

// repair moves the object's managedFields to the storage version. That the write is
// stored is no sign of a lag, since clients of other versions keep adding entries.
func (m *migration) repair(ctx context.Context, client dynamic.ResourceInterface, object *unstructured.Unstructured, renamed *renamedFields) error {
	if err := renamed.find(ctx, m, client, object); err != nil {
		return fmt.Errorf("finding who owns the fields that %s has renamed: %w", m.crd.resource.Version, err)
	}
	entries, err := relabel(object.GetManagedFields(), m.crd.apiVersion(), renamed.byManager)
	if err != nil {
		return err
	}
	late := m.passes > 1 && m.crd.namesUnservedVersion(object)
	stored, err := m.write(ctx, client, object, patchedMetadata{ManagedFields: entries})
	switch {
	case err != nil:
		return err
	case late: // an API server that lags is still serving that version
		m.record(func(r *Report) { r.Rewritten, m.lastStale = r.Rewritten+1, describe(object) })
	case m.crd.needsRepair(object), !stored && object.GetResourceVersion() != "": // fake clients keep no resourceVersion
		m.record(func(*Report) { m.lastStale = describe(object) }) // the repair did not hold
	default:
		m.record(func(r *Report) { r.Rewritten++ })
	}
	return nil
}
