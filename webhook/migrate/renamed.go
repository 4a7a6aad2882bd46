package migrate

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/value"
)

// Relabelling an entry is enough where both versions call a field the same. But say that
// a manager applied spec.count through v1alpha1, and v1 calls that spec.size. Its
// relabelled entry owns a field that does not exist, and when it later leaves size out
// of an apply, size stays.
//
// Only the converters know that count is size, and the API server can be made to ask
// them: a dry run that applies another size is refused as a conflict with the owner of
// count. That is tried for each field that no entry names.

// renamedFields holds the fields, by their paths in the storage version, that each
// manager has applied under other names.
type renamedFields struct {
	byManager map[string]*fieldpath.Set
	// ownership is that of the object that byManager is right for. A write that changes
	// only values leaves it alone, so the dry runs need not keep up with a busy object.
	ownership []string
}

// find fills r in, unless it is still right for the object.
func (r *renamedFields) find(ctx context.Context, m *migration, client dynamic.ResourceInterface, object *unstructured.Unstructured) error {
	ownership := ownershipOf(object)
	if r.byManager != nil && slices.Equal(r.ownership, ownership) {
		return nil
	}
	*r = renamedFields{ownership: ownership}
	if m.crd.namesRemovedVersion(object) {
		return nil // the API server cannot convert to that version, so every apply fails
	}
	named, managers := fieldpath.NewSet(), []string{}
	for _, entry := range object.GetManagedFields() {
		fields, err := fieldsOf(entry)
		if err != nil {
			return err
		}
		named = named.Union(fields)
		if isApplyOfOtherVersion(entry, m.crd.apiVersion()) && namesMissingField(fields, object) {
			managers = append(managers, entry.Manager)
		}
	}
	if len(managers) == 0 {
		return nil
	}
	p := prober{m, client, object}
	all, err := p.allFields(ctx)
	if err != nil {
		return err
	}
	found := map[string]*fieldpath.Set{}
	for _, manager := range managers {
		found[manager] = fieldpath.NewSet()
	}
	for path := range all.Leaves().Difference(named).All() {
		conflicts, err := p.conflicts(ctx, path)
		if err != nil {
			return err
		}
		for _, manager := range managers {
			if slices.Contains(conflicts, fmt.Sprintf("conflict with %q", manager)) {
				insertWithItems(found[manager], path)
			}
		}
	}
	r.byManager = found
	return nil
}

// ownershipOf returns the object's managedFields without their times, sorted.
func ownershipOf(object *unstructured.Unstructured) (entries []string) {
	for _, entry := range object.GetManagedFields() {
		entry.Time = nil
		data, _ := json.Marshal(entry) // cannot fail on what was decoded from JSON
		entries = append(entries, string(data))
	}
	slices.Sort(entries)
	return entries
}

// namesMissingField reports whether one of the fields is not in the object.
func namesMissingField(fields *fieldpath.Set, object *unstructured.Unstructured) (missing bool) {
	fields.Leaves().Iterate(func(path fieldpath.Path) {
		missing = missing || !replaceAt(object.Object, path, nil)
	})
	return missing
}

// insertWithItems inserts the path, and each list item on the way with its keys, as an
// apply of that field would have.
func insertWithItems(fields *fieldpath.Set, path fieldpath.Path) {
	fields.Insert(path)
	for i, element := range path {
		if element.Key == nil {
			continue
		}
		fields.Insert(path[:i+1])
		for _, key := range *element.Key {
			fields.Insert(append(path[:i+1].Copy(), fieldpath.PathElement{FieldName: &key.Name}))
		}
	}
}

// A prober makes dry-run applies of one object.
type prober struct {
	migration *migration
	client    dynamic.ResourceInterface
	object    *unstructured.Unstructured
}

const probeManager = fieldManager + "-dry-run"

// apply applies the object's own values, with the one at the path changed if there is a path.
func (p prober) apply(ctx context.Context, path fieldpath.Path) (*unstructured.Unstructured, error) {
	config := p.object.DeepCopy()
	delete(config.Object, "metadata")
	delete(config.Object, "status")
	config.SetName(p.object.GetName())
	if path != nil {
		replaceAt(config.Object, path, different)
	}
	if err := p.migration.limiter.Wait(ctx); err != nil {
		return nil, err
	}
	return p.client.Apply(ctx, config.GetName(), config, metav1.ApplyOptions{FieldManager: probeManager, DryRun: []string{metav1.DryRunAll}, Force: path == nil})
}

// allFields returns the object's fields as the API server divides them, which depends on the schema.
func (p prober) allFields(ctx context.Context) (*fieldpath.Set, error) {
	applied, err := p.apply(ctx, nil)
	if err != nil {
		return nil, err
	}
	for _, entry := range applied.GetManagedFields() {
		if entry.Manager == probeManager {
			return fieldsOf(entry)
		}
	}
	return fieldpath.NewSet(), nil
}

// conflicts returns the messages of the conflicts that changing one field causes.
func (p prober) conflicts(ctx context.Context, path fieldpath.Path) (messages []string, err error) {
	_, err = p.apply(ctx, path)
	// The API server looks for conflicts before it validates. Any other refusal may be of
	// the made-up value, or may be an outage or a missing right. Those refuse the object's
	// own values too. If those pass, the outage may just have ended, so ask once more.
	if err != nil && !apierrors.IsConflict(err) && !apierrors.IsInvalid(err) {
		if _, err := p.apply(ctx, nil); err != nil {
			return nil, err
		}
		_, err = p.apply(ctx, path)
	}
	status, answered := errors.AsType[*apierrors.StatusError](err)
	if !answered || apierrors.IsUnauthorized(err) || apierrors.IsTooManyRequests(err) || apierrors.IsTimeout(err) || apierrors.IsServiceUnavailable(err) {
		return nil, err
	}
	// Any other refusal is of the made-up value, by a converter, the schema or admission.
	if details := status.ErrStatus.Details; details != nil {
		for _, cause := range details.Causes {
			// A converter may keep the value in an annotation, whose owner is not the field's.
			if cause.Type == metav1.CauseTypeFieldManagerConflict && !strings.HasPrefix(cause.Field, ".metadata") {
				messages = append(messages, cause.Message)
			}
		}
	}
	return messages, nil
}

// replaceAt reports whether decoded JSON has a value at the path, which must not be
// empty. Unless change is nil, it replaces that value with change's result.
func replaceAt(node any, path fieldpath.Path, change func(any) any) bool {
	var child any
	var replace func()
	switch parent := node.(type) {
	case map[string]any:
		if name := path[0].FieldName; name != nil && parent[*name] != nil {
			child, replace = parent[*name], func() { parent[*name] = change(child) }
		}
	case []any:
		if i := slices.IndexFunc(parent, func(item any) bool { return selects(path[0], item) }); i >= 0 {
			child, replace = parent[i], func() { parent[i] = change(child) }
		}
	}
	switch {
	case replace == nil:
		return false
	case len(path) > 1:
		return replaceAt(child, path[1:], change)
	case change != nil:
		replace()
	}
	return true
}

// selects reports whether the element of a path names the item of a list.
func selects(element fieldpath.PathElement, item any) bool {
	if element.Value != nil {
		return value.Equals(*element.Value, value.NewValueInterface(item))
	}
	fields, ok := item.(map[string]any)
	return ok && element.Key != nil && !slices.ContainsFunc(*element.Key, func(key value.Field) bool {
		return !value.Equals(key.Value, value.NewValueInterface(fields[key.Name]))
	})
}

// different returns another value of the same form. It may change its argument.
func different(v any) any {
	switch v := v.(type) {
	case bool:
		return !v
	case int64:
		return v + 1
	case float64:
		return v + 1
	case string: // with another first digit, a duration, quantity or time is still one
		i := strings.IndexAny(v, "0123456789")
		switch {
		case i < 0:
			return v + "x"
		case v[i] == '1':
			return v[:i] + "2" + v[i+1:]
		}
		return v[:i] + "1" + v[i+1:]
	case []any:
		for i := range v {
			v[i] = different(v[i])
		}
	case map[string]any:
		for name := range v {
			v[name] = different(v[name])
		}
	}
	return v
}
