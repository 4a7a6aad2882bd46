package migrate

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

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
// count. That is tried for the fields that no entry names, with as many at once as can be
// told apart in the answer.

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
	var unnamed []fieldpath.Path
	for path := range all.Leaves().Difference(named).All() {
		if !isKeyOfItem(path) {
			unnamed = append(unnamed, path.Copy())
		}
	}
	err = p.findOwners(ctx, unnamed, func(path fieldpath.Path, manager string) {
		if fields := found[manager]; fields != nil {
			insertWithItems(fields, path)
		}
	})
	if err != nil {
		return err
	}
	r.byManager = found
	return nil
}

// findOwners calls owns with each of the paths and each manager that owns it under another name.
func (p prober) findOwners(ctx context.Context, paths []fieldpath.Path, owns func(fieldpath.Path, string)) error {
	if len(paths) == 0 {
		return nil
	}
	conflicts, refused, err := p.conflicts(ctx, paths)
	if err != nil {
		return err
	}
	depth := commonDepth(paths)
	owner := func(i int) string { return conflicts[i].manager }
	switch {
	case len(paths) == 1:
		for i := range conflicts {
			owns(paths[0], owner(i))
		}
		return nil
	case refused: // one made-up value may hide the conflicts of the others
	case len(conflicts) == 0:
		return nil
	case depth < 2: // the fields of spec itself have nothing to do with each other
	case len(conflicts) == len(paths) && !slices.ContainsFunc(conflicts, func(c conflict) bool { return c.manager != owner(0) }):
		for _, path := range paths {
			owns(path, owner(0))
		}
		return nil
	default:
		if matched := matchBelow(paths, depth, conflicts); matched != nil {
			for i, path := range matched {
				owns(path, owner(i))
			}
			return nil
		}
	}
	for _, part := range split(paths, depth) {
		if err := p.findOwners(ctx, part, owns); err != nil {
			return err
		}
	}
	return nil
}

// matchBelow returns the path of each conflict, if the map or list that holds all the paths
// at the depth has only been renamed, so that what follows its name is the same in both.
func matchBelow(paths []fieldpath.Path, depth int, conflicts []conflict) []fieldpath.Path {
	byRest := map[string]fieldpath.Path{}
	for _, path := range paths {
		byRest[path[depth:].String()] = path
	}
	for end := range conflicts[0].field {
		var matched []fieldpath.Path
		for _, c := range conflicts {
			rest, ok := strings.CutPrefix(c.field, conflicts[0].field[:end])
			if !ok || byRest[rest] == nil {
				break
			}
			matched = append(matched, byRest[rest])
		}
		if len(matched) == len(conflicts) {
			return matched
		}
	}
	return nil
}

// commonDepth returns how many leading elements the paths have in common.
func commonDepth(paths []fieldpath.Path) (depth int) {
	for depth < len(paths[0]) && !slices.ContainsFunc(paths, func(p fieldpath.Path) bool { return depth >= len(p) || !p[depth].Equals(paths[0][depth]) }) {
		depth++
	}
	return depth
}

// split groups leaves by their element at the depth, where they first differ.
func split(paths []fieldpath.Path, depth int) (parts [][]fieldpath.Path) {
	index := map[string]int{}
	for _, path := range paths {
		element := path[depth].String()
		if _, seen := index[element]; !seen {
			index[element], parts = len(parts), append(parts, nil)
		}
		parts[index[element]] = append(parts[index[element]], path)
	}
	return parts
}

// isKeyOfItem reports whether the path is that of a field which identifies its list item.
// Another value there would make another item, and so conflict with nobody.
func isKeyOfItem(path fieldpath.Path) bool {
	if len(path) < 2 || path[len(path)-2].Key == nil || path[len(path)-1].FieldName == nil {
		return false
	}
	return slices.ContainsFunc(*path[len(path)-2].Key, func(key value.Field) bool { return key.Name == *path[len(path)-1].FieldName })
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
		missing = missing || valueAt(object.Object, path) == nil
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
