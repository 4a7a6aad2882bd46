package status

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/types"
)

// The status is saved by a patch of what the run changed. An update would erase the fields
// that the Go type lacks or that the informer's Transform drops.
//
// A merge patch serves most writes, and needs no knowledge of which objects are stored. But
// it replaces a list whole, and cannot store a null. So a JSON Patch is sent if the list has
// conditions of others, or if the server has asked for a field that the merge patch left out.
//
// Both name a resourceVersion. The server ignores a UID in a merge patch of the status, the
// positions in the list hold for only one version, and a controller knows the event of a
// conditional write as its own.

// A change is what one write does to one version of a status.
type change struct {
	version string
	stored  tree
	edits   []edit

	conditions path
	items      []any // the new list of conditions, or nil if it stays
}

// A patch is a change in one of the two encodings.
type patch struct {
	kind    types.PatchType
	data    []byte
	parents []string // the objects and lists that a JSON Patch takes to be stored or absent, outermost first
}

func (c *change) mergePatch() (*patch, error) {
	status := tree{}
	for _, e := range c.edits {
		e.path.set(status, e.value)
	}
	if c.items != nil {
		c.conditions.set(status, c.items)
	}
	body := tree{"status": status}
	if c.version != "" { // a stock fake has none
		body["metadata"] = tree{"resourceVersion": c.version}
	}
	data, err := json.Marshal(body)
	return &patch{kind: types.MergePatchType, data: data}, err
}

// jsonPatch must add each missing parent of a field, and must not replace one that is stored,
// which may hold fields that the Go type lacks. A Go value cannot show whether an object of
// only zero values is stored. So exists has the server's answers, by JSON Pointer, and for
// the rest the patch takes a blank object to be absent. A wrong guess makes it fail whole.
func (c *change) jsonPatch(exists map[string]bool) (*patch, error) {
	p := &patch{kind: types.JSONPatchType}
	ops := []tree{operation("replace", "/metadata/resourceVersion", c.version)}
	ensure := func(at path, empty any) {
		pointer := at.pointer()
		if slices.Contains(p.parents, pointer) {
			return
		}
		p.parents = append(p.parents, pointer)
		value, _ := at.in(c.stored)
		if stored, known := exists[pointer]; known && !stored || !known && isBlank(value) {
			ops = append(ops, testAbsent(pointer), operation("add", pointer, empty))
		}
	}
	ensureParents := func(of path) {
		for n := range of {
			ensure(of[:n], tree{})
		}
	}
	for _, e := range c.edits {
		ensureParents(e.path)
		// An add sets a field whether or not it is stored. A remove needs one that is.
		ops = append(ops, operation("add", e.path.pointer(), e.value))
		if e.removes {
			ops = append(ops, removal(e.path.pointer()))
		}
	}
	if c.items != nil {
		ensureParents(c.conditions)
		ensure(c.conditions, []any{})
		ops = append(ops, itemOperations(c.conditions.pointer(), itemsAt(c.conditions, c.stored), c.items)...)
	}
	var err error
	p.data, err = json.Marshal(ops)
	return p, err
}

// itemOperations leads from one list of conditions to another, member by member.
func itemOperations(list string, from, to []any) (ops []tree) {
	for n, item := range slices.Backward(from) { // a removal moves the later items
		old, _ := item.(tree)
		pointer, stays := list+"/"+strconv.Itoa(n), indexOf(to, typeOf(item))
		if slices.ContainsFunc(to, func(other any) bool { return reflect.DeepEqual(other, item) }) {
			continue
		}
		ops = append(ops, operation("test", pointer+"/type", old["type"])) // a Transform may hide items
		if stays < 0 {
			ops = append(ops, removal(pointer))
			continue
		}
		updated := to[stays].(tree)
		for _, name := range slices.Sorted(maps.Keys(updated)) {
			if !reflect.DeepEqual(old[name], updated[name]) {
				ops = append(ops, operation("add", pointer+"/"+escape(name), updated[name]))
			}
		}
		for _, name := range slices.Sorted(maps.Keys(old)) {
			if _, kept := updated[name]; !kept && !isBlank(old[name]) {
				ops = append(ops, removal(pointer+"/"+escape(name)))
			}
		}
	}
	for _, item := range to {
		if indexOf(from, typeOf(item)) < 0 {
			ops = append(ops, operation("add", list+"/-", item))
		}
	}
	return ops
}

func operation(op, pointer string, value any) tree {
	return tree{"op": op, "path": pointer, "value": value}
}

func removal(pointer string) tree { return tree{"op": "remove", "path": pointer} }

// testAbsent passes if the field is missing or null.
func testAbsent(pointer string) tree { return operation("test", pointer, nil) }

var escape = strings.NewReplacer("~", "~0", "/", "~1").Replace

func (p path) pointer() string {
	pointer := "/status"
	for _, name := range p {
		pointer += "/" + escape(name)
	}
	return pointer
}
