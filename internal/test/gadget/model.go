package gadget

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// An API stores gadgets as an API server does. Each object names its version.
type API interface {
	Create(*unstructured.Unstructured)
	Get(version, name string) *unstructured.Unstructured
	// Update writes the main resource, or the given subresource.
	Update(o *unstructured.Unstructured, subresource ...string)
}

type fields = map[string]any

// A field is one member of an object, in the versions that have it.
type field struct {
	name     string
	in       string  // the versions, with a space after each
	old      string  // its name in v1alpha1, if that is another
	values   []any   // for a scalar; nil removes it
	inner    []field // for an object, or for the items of a list
	itemName string  // for a list: the member that identifies an item
}

const all, later = "v1alpha1 v1 v2 ", "v1 v2 "

var (
	colors  = []any{nil, "red", "green", "blue"}
	words   = []any{nil, "", "a", "b"}
	numbers = []any{nil, int64(0), int64(1), int64(2)}
	flags   = []any{true, false} // never absent, since they have a default

	root = []field{
		{name: "data", in: later, inner: []field{{name: "color", in: later, values: colors}}},
		{name: "spec", in: all, inner: []field{
			{name: "size", old: "count", in: all, values: []any{nil, int64(1), int64(2)}},
			{name: "enabled", old: "active", in: all, values: flags},
			{name: "color", in: later, values: colors},
			{name: "legacy", in: "v1alpha1 ", values: colors},
			{name: "tier", in: "v2 ", values: colors},
			{name: "ports", in: all, itemName: "id", inner: []field{
				{name: "open", in: all, values: flags},
				{name: "color", in: later, values: colors},
				{name: "weight", in: "v2 ", values: numbers},
			}},
		}},
		{name: "status", in: all, inner: []field{
			{name: "phase", in: all, values: words},
			{name: "ready", in: later, values: []any{nil, true, false}},
			{name: "zone", in: later, values: words},
			{name: "note", in: "v1alpha1 ", values: words},
			{name: "load", in: "v2 ", values: numbers},
			{name: "members", in: all, itemName: "name", inner: []field{
				{name: "state", in: all, values: words},
				{name: "since", in: later, values: words},
			}},
		}},
	}
)

func (f field) isIn(version string) bool { return strings.Contains(f.in, version+" ") }

func (f field) nameIn(version string) string {
	if f.old != "" && version == "v1alpha1" {
		return f.old
	}
	return f.name
}

// Prune removes the fields that o's version lacks, as an API server does.
func Prune(o *unstructured.Unstructured) {
	version := o.GroupVersionKind().Version
	var prune func(value any, schema []field, kept ...string)
	prune = func(value any, schema []field, kept ...string) {
		switch value := value.(type) {
		case []any:
			for _, item := range value {
				prune(item, schema, kept...)
			}
		case fields:
			for name, member := range value {
				if i := slices.IndexFunc(schema, func(f field) bool { return f.isIn(version) && f.nameIn(version) == name }); i >= 0 {
					prune(member, schema[i].inner, schema[i].itemName)
				} else if !slices.Contains(kept, name) {
					delete(value, name)
				}
			}
		}
	}
	prune(o.Object, root, "apiVersion", "kind", "metadata")
}

// view returns what a version shows of the truth, which has the fields of all versions.
func view(truth fields, schema []field, version string) fields {
	shown := fields{}
	for _, f := range schema {
		value := truth[f.name]
		switch typed := value.(type) {
		case fields:
			value = view(typed, f.inner, version)
		case []any:
			var items []any
			for _, item := range typed {
				shownItem := view(item.(fields), f.inner, version)
				shownItem[f.itemName] = item.(fields)[f.itemName]
				items = append(items, shownItem)
			}
			value = items
		}
		if f.isIn(version) && !isEmpty(value) {
			shown[f.nameIn(version)] = value
		}
	}
	return shown
}

func isEmpty(value any) bool {
	text, _ := json.Marshal(value)
	return string(text) == "null" || string(text) == "{}" || string(text) == "[]"
}

// A run is the life of one gadget.
type run struct {
	testing.TB
	*rand.Rand
	api         API
	group, name string
	truth       fields
	items       int      // how many list items have been made
	history     []string // for a failure's message
}

// Exercise creates a gadget and edits it at random, through random versions. After each
// write, every version must show exactly what was last written to each of its fields.
// It then forges the gadget's annotations, which must set no status and no invalid value.
func Exercise(t testing.TB, api API, group string, seed uint64, writes int) {
	r := &run{TB: t, Rand: rand.New(rand.NewPCG(seed, 0)), api: api, group: group, name: fmt.Sprint("seed-", seed)}
	r.create()
	for range writes {
		r.write(Versions[r.IntN(len(Versions))], r.IntN(2) == 0)
		for _, version := range Versions {
			got := api.Get(version, r.name)
			require.Equal(t, view(r.truth, root, version), content(got), "seed %d, in %s, with %v, after:\n%s", seed, version, got.GetAnnotations(), strings.Join(r.history, "\n"))
		}
	}
	r.forge()
}

// content returns the fields of o that are the model's.
func content(o *unstructured.Unstructured) fields {
	shown := fields{}
	for _, f := range root {
		if !isEmpty(o.Object[f.name]) {
			shown[f.name] = o.Object[f.name]
		}
	}
	return shown
}

func (r *run) create() {
	r.truth = fields{"spec": fields{"enabled": r.IntN(2) == 0}}
	version := Versions[r.IntN(len(Versions))]
	o := &unstructured.Unstructured{Object: view(r.truth, root, version)}
	o.SetAPIVersion(r.group + "/" + version)
	o.SetKind("Gadget")
	o.SetName(r.name)
	r.api.Create(o)
}

// write edits either the status or the rest, as a client of the version would.
func (r *run) write(version string, status bool) {
	o, edited, subresource := r.api.Get(version, r.name), root[:2], []string(nil)
	if status {
		edited, subresource = root[2:], []string{"status"}
	}
	r.edit(r.truth, edited, version)
	shown := view(r.truth, root, version)
	for _, f := range edited {
		if o.Object[f.name] = shown[f.name]; shown[f.name] == nil {
			delete(o.Object, f.name)
		}
	}
	r.history = append(r.history, fmt.Sprint(version, subresource, shown))
	r.api.Update(o, subresource...)
}

// edit changes some of the fields that the version has.
func (r *run) edit(truth fields, schema []field, version string) {
	for _, f := range schema {
		switch {
		case !f.isIn(version):
		case f.itemName != "":
			items, _ := truth[f.name].([]any)
			truth[f.name] = r.editList(items, f, version)
		case f.inner != nil:
			if truth[f.name] == nil {
				truth[f.name] = fields{}
			}
			r.edit(truth[f.name].(fields), f.inner, version)
		case r.IntN(3) == 0 || truth[f.name] == nil && !slices.Contains(f.values, nil):
			truth[f.name] = f.values[r.IntN(len(f.values))]
		}
	}
}

func (r *run) editList(items []any, f field, version string) []any {
	if len(items) > 0 && r.IntN(4) == 0 {
		i := r.IntN(len(items))
		items = slices.Delete(items, i, i+1)
	}
	if r.IntN(2) == 0 {
		r.items++
		items = slices.Insert(items, r.IntN(len(items)+1), any(fields{f.itemName: fmt.Sprint("item-", r.items)}))
	}
	if r.IntN(4) == 0 {
		r.Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
	}
	for _, item := range items {
		r.edit(item.(fields), f.inner, version)
	}
	return items
}
