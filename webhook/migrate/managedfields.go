package migrate

import (
	"bytes"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// For each apply, the API server converts the object to the version of every entry in
// its managedFields. An entry of a version that the CRD no longer has makes every apply
// fail. Dropping the entry would cure that, but its manager could then never remove a
// field by leaving it out. So the entry is relabelled with the storage version.

// needsRepair reports whether the object has managedFields of another version.
func (d *definition) needsRepair(object *unstructured.Unstructured) bool {
	return slices.ContainsFunc(object.GetManagedFields(), func(e metav1.ManagedFieldsEntry) bool { return e.APIVersion != d.apiVersion() })
}

// namesRemovedVersion reports whether the object has managedFields of a version that the CRD no longer has.
func (d *definition) namesRemovedVersion(object *unstructured.Unstructured) bool {
	return slices.ContainsFunc(object.GetManagedFields(), func(e metav1.ManagedFieldsEntry) bool { return !slices.Contains(d.apiVersions, e.APIVersion) })
}

// namesUnservedVersion reports whether the object has managedFields of a version that the CRD has and does not serve.
func (d *definition) namesUnservedVersion(object *unstructured.Unstructured) bool {
	return slices.ContainsFunc(object.GetManagedFields(), func(e metav1.ManagedFieldsEntry) bool { return slices.Contains(d.unserved, e.APIVersion) })
}

// relabel returns the entries with the apiVersion, and with the renamed fields that
// each applying manager owns.
func relabel(entries []metav1.ManagedFieldsEntry, apiVersion string, renamed map[string]*fieldpath.Set) ([]metav1.ManagedFieldsEntry, error) {
	var result []metav1.ManagedFieldsEntry
	for _, entry := range entries {
		if fields := renamed[entry.Manager]; fields != nil && isApplyOfOtherVersion(entry, apiVersion) {
			if err := addFields(&entry, fields); err != nil {
				return nil, err
			}
		}
		entry.APIVersion = apiVersion
		// A manager that updates has an entry for each version that it has used. Of two
		// that now look alike, the API server would keep only one.
		i := slices.IndexFunc(result, func(e metav1.ManagedFieldsEntry) bool {
			return e.Manager == entry.Manager && e.Operation == entry.Operation && e.Subresource == entry.Subresource
		})
		if i < 0 {
			result = append(result, entry)
			continue
		}
		fields, err := fieldsOf(result[i])
		if err == nil {
			err = addFields(&entry, fields)
		}
		if err != nil {
			return nil, err
		}
		result[i] = entry // entries are sorted by time, so this is the later one
	}
	return result, nil
}

func isApplyOfOtherVersion(e metav1.ManagedFieldsEntry, apiVersion string) bool {
	return e.Operation == metav1.ManagedFieldsOperationApply && e.Subresource == "" && e.APIVersion != apiVersion
}

func fieldsOf(entry metav1.ManagedFieldsEntry) (*fieldpath.Set, error) {
	fields := fieldpath.NewSet()
	if entry.FieldsV1 == nil {
		return fields, nil
	}
	if err := fields.FromJSON(bytes.NewReader(entry.FieldsV1.GetRawBytes())); err != nil {
		return nil, fmt.Errorf("the managedFields of %q: %w", entry.Manager, err)
	}
	return fields, nil
}

func addFields(entry *metav1.ManagedFieldsEntry, more *fieldpath.Set) error {
	fields, err := fieldsOf(*entry)
	if err != nil {
		return err
	}
	data, err := fields.Union(more).ToJSON()
	entry.FieldsV1 = metav1.NewFieldsV1(string(data))
	return err
}
