package migrate

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/value"
)

// A prober makes dry-run applies of one object.
type prober struct {
	migration *migration
	client    dynamic.ResourceInterface
	object    *unstructured.Unstructured
}

const probeManager = fieldManager + "-dry-run"

// apply applies another value to each of the paths, or the object's own values if there are no paths.
//
// With paths it sends nothing else. Someone may have changed another field since the object
// was read, and the conflict with that manager would make it the owner of what is not its own.
func (p prober) apply(ctx context.Context, paths []fieldpath.Path) (*unstructured.Unstructured, error) {
	config := &unstructured.Unstructured{Object: map[string]any{}}
	if paths == nil {
		config = p.object.DeepCopy()
		delete(config.Object, "metadata")
		delete(config.Object, "status")
	}
	for _, path := range paths {
		if own := valueAt(p.object.Object, path); own != nil {
			put(config.Object, path, different(runtime.DeepCopyJSONValue(own)))
		}
	}
	config.SetGroupVersionKind(p.object.GroupVersionKind())
	config.SetName(p.object.GetName())
	if err := p.migration.limiter.Wait(ctx); err != nil {
		return nil, err
	}
	return p.client.Apply(ctx, config.GetName(), config, metav1.ApplyOptions{FieldManager: probeManager, DryRun: []string{metav1.DryRunAll}, Force: paths == nil})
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

// A conflict is a field of an applying manager, under its name in that manager's version.
type conflict struct{ manager, field string }

// conflicts returns the conflicts that changing the fields causes. refused says that the
// API server never got as far as looking for them, because of a made-up value.
func (p prober) conflicts(ctx context.Context, paths []fieldpath.Path) (all []conflict, refused bool, err error) {
	_, err = p.apply(ctx, paths)
	// The API server looks for conflicts before it validates. Any other refusal may be of
	// the made-up value, or may be an outage or a missing right. Those refuse the object's
	// own values too. If those pass, the outage may just have ended, so ask once more.
	if err != nil && !apierrors.IsConflict(err) && !apierrors.IsInvalid(err) {
		if _, err := p.apply(ctx, nil); err != nil {
			return nil, false, err
		}
		_, err = p.apply(ctx, paths)
	}
	status, answered := errors.AsType[*apierrors.StatusError](err)
	if !answered || apierrors.IsUnauthorized(err) || apierrors.IsTooManyRequests(err) || apierrors.IsTimeout(err) || apierrors.IsServiceUnavailable(err) {
		return nil, false, err
	}
	// Any other refusal is of the made-up value, by a converter, the schema or admission.
	if details := status.ErrStatus.Details; details != nil {
		for _, cause := range details.Causes {
			// A converter may keep the value in an annotation, whose owner is not the field's.
			if cause.Type == metav1.CauseTypeFieldManagerConflict && !strings.HasPrefix(cause.Field, ".metadata") {
				// Only for a manager that applies does the message end with its name.
				manager, _ := strconv.Unquote(strings.TrimPrefix(cause.Message, "conflict with "))
				all = append(all, conflict{manager, cause.Field})
			}
		}
	}
	return all, !apierrors.IsConflict(err) && !apierrors.IsInvalid(err), nil
}

// valueAt returns the value at the path in decoded JSON, or nil.
func valueAt(node any, path fieldpath.Path) any {
	for _, element := range path {
		fields, _ := node.(map[string]any)
		items, _ := node.([]any)
		if element.FieldName != nil {
			node = fields[*element.FieldName]
		} else if i := indexOf(items, element); i >= 0 {
			node = items[i]
		} else {
			return nil
		}
	}
	return node
}

// put returns node with the leaf at the path. It makes the objects, lists and items on the way.
func put(node any, path fieldpath.Path, leaf any) any {
	if len(path) == 0 {
		return leaf
	}
	if name := path[0].FieldName; name != nil {
		fields, ok := node.(map[string]any)
		if !ok {
			fields = map[string]any{}
		}
		fields[*name] = put(fields[*name], path[1:], leaf)
		return fields
	}
	items, _ := node.([]any)
	i := indexOf(items, path[0])
	if i < 0 {
		item := map[string]any{}
		if path[0].Key != nil {
			for _, key := range *path[0].Key {
				item[key.Name] = key.Value.Unstructured()
			}
		}
		i, items = len(items), append(items, item)
	}
	items[i] = put(items[i], path[1:], leaf)
	return items
}

func indexOf(items []any, element fieldpath.PathElement) int {
	return slices.IndexFunc(items, func(item any) bool { return selects(element, item) })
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
		return v + 17 // a counter may have reached v+1 by now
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
