package reconciletest

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/reconcile/reconciletest/internal/server"
)

// A fieldChange is a value that a write has set: a scalar, or a whole item that it added to a list.
type fieldChange struct {
	name          string   // as for ExemptField, so without the positions in lists
	path          []string // with them
	isItem        bool
	before, after any // as in an unstructured object; before is nil for an addition
}

// changesIn returns the fields that differ, and that after has.
func changesIn(before, after any, at fieldChange) (changes []fieldChange) {
	if reflect.DeepEqual(before, after) || after == nil {
		return nil
	}
	child := func(key, name string) fieldChange {
		return fieldChange{name: name, path: append(slices.Clone(at.path), key)}
	}
	switch after := after.(type) {
	case map[string]any:
		before, _ := before.(map[string]any)
		for _, key := range slices.Sorted(maps.Keys(after)) {
			changes = append(changes, changesIn(before[key], after[key], child(key, strings.TrimPrefix(at.name+"."+key, ".")))...)
		}
	case []any:
		before, _ := before.([]any)
		for i, item := range after {
			c := child(strconv.Itoa(i), at.name)
			if len(before) == len(after) {
				changes = append(changes, changesIn(before[i], item, c)...)
			} else if indexOf(before, item) < 0 {
				c.isItem, c.after = true, item
				changes = append(changes, c)
			}
		}
	default:
		at.before, at.after = before, after
		changes = append(changes, at)
	}
	return changes
}

func indexOf(list []any, item any) int {
	return slices.IndexFunc(list, func(other any) bool { return reflect.DeepEqual(other, item) })
}

func (c fieldChange) isUnder(top string) bool { return c.path[0] == top }

// valueAt returns nil if the path leads nowhere.
func valueAt(value any, path []string) any {
	for _, key := range path {
		if list, isList := value.([]any); isList {
			i, err := strconv.Atoi(key)
			if err != nil || i >= len(list) {
				return nil
			}
			value = list[i]
		} else {
			fields, _ := value.(map[string]any)
			value = fields[key]
		}
	}
	return value
}

// findIn returns where an object has the change's value, or nil. An item may have moved.
func (c fieldChange) findIn(obj *server.Object) (path []string) {
	if obj == nil {
		return nil
	}
	path = c.path
	if c.isItem {
		parent := c.path[:len(c.path)-1]
		list, _ := valueAt(obj.Object, parent).([]any)
		path = append(slices.Clone(parent), strconv.Itoa(max(0, indexOf(list, c.after))))
	}
	if !reflect.DeepEqual(valueAt(obj.Object, path), c.after) {
		return nil
	}
	return path
}

// undo takes a change back, as someone else's edit, and reports whether that was possible.
func (tr *trial) undo(ref server.Ref, c fieldChange) bool {
	path := c.findIn(tr.h.server.Peek(ref))
	if path == nil {
		return false
	}
	pointer, escape := "", strings.NewReplacer("~", "~0", "/", "~1")
	for _, key := range path {
		pointer += "/" + escape.Replace(key)
	}
	operation := map[string]any{"op": "replace", "path": pointer, "value": c.before}
	if c.before == nil {
		operation = map[string]any{"op": "remove", "path": pointer}
	}
	patch, err := json.Marshal([]any{operation})
	return err == nil && tr.change(server.Request{Verb: "patch", Resource: ref.Resource, Key: ref.Key, PatchType: types.JSONPatchType, Body: patch}, "Audit").err == nil
}

// removeFields removes fields by their names, from each item of any list on the way, and with them
// each map that they leave empty. A key may have dots itself, as an annotation's does.
func removeFields(value any, names []string) (removed bool) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			removed = removeFields(item, names) || removed
		}
	case map[string]any:
		for key, child := range value {
			var below []string
			for _, name := range names {
				if rest, ok := strings.CutPrefix(name, key+"."); ok {
					below = append(below, rest)
				}
			}
			named, changed := slices.Contains(names, key), len(below) > 0 && removeFields(child, below)
			if fields, isMap := child.(map[string]any); named || len(below) > 0 && isMap && len(fields) == 0 {
				delete(value, key)
			}
			removed = removed || named || changed
		}
	}
	return removed
}
