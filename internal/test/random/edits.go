package random

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
)

// These work on trees of JSON's types. What another manager adds is named foreign.

const foreign = "foreign"

func members(node any) map[string]any { m, _ := node.(map[string]any); return m }
func items(node any) []any            { l, _ := node.([]any); return l }

// partner returns the live item that stands for a wanted one.
func partner(want any, n int, live []any) any {
	for _, key := range [][]string{{"containerPort", "protocol"}, {"name"}} {
		if members(want)[key[0]] == nil {
			continue
		}
		for _, item := range live {
			if !slices.ContainsFunc(key, func(name string) bool {
				return members(want)[name] != nil && members(want)[name] != members(item)[name]
			}) {
				return item
			}
		}
		return nil
	}
	if n < len(live) {
		return live[n]
	}
	return nil
}

// walk calls visit for each wanted member that is set, with the live object that should have it.
func walk(path string, want, live any, visit func(path, name string, want any, in map[string]any)) {
	for _, name := range slices.Sorted(maps.Keys(members(want))) {
		member := members(want)[name]
		if member != nil && (name != "targetPort" || member != int64(0)) && (members(member) == nil || len(members(member)) > 0) {
			visit(path+"."+name, name, member, members(live))
			walk(path+"."+name, member, members(live)[name], visit)
		}
	}
	for n, item := range items(want) {
		walk(fmt.Sprintf("%s[%d]", path, n), item, partner(item, n, items(live)), visit)
	}
}

// Missing returns the paths of the wanted scalars that live lacks.
func Missing(want, live any) (paths []string) {
	walk("", want, live, func(path, name string, want any, in map[string]any) {
		if members(want) == nil && items(want) == nil && !reflect.DeepEqual(want, in[name]) {
			paths = append(paths, path)
		}
	})
	return paths
}

// Vandalize changes, reorders or removes one wanted field in live, and says which. It leaves keys
// and what would bring defaults alone, since those would be additions that may stay.
func Vandalize(r *rand.Rand, want, live any) string {
	var edits []func() string
	walk("", want, live, func(path, name string, want any, in map[string]any) {
		switch value := in[name].(type) {
		case string:
			if slices.Contains([]string{"image", "value", "a", "b", "secretName"}, name) {
				edits = append(edits, func() string { in[name] = value + "x"; return "changing " + path })
			}
		case int64:
			if slices.Contains([]string{"replicas", "width", "columns", "periodSeconds", "runAsUser"}, name) {
				edits = append(edits, func() string { in[name] = value + 1; return "changing " + path })
			}
		case []any:
			edits = append(edits, func() string { slices.Reverse(value); return "reversing " + path })
		}
		if slices.Contains([]string{"args", "volumes", "readinessProbe", "nodeSelector", "tags", "print", "value", "limits", "annotations"}, name) {
			edits = append(edits, func() string { delete(in, name); return "removing " + path })
		}
	})
	return one(r, edits...)()
}

// StripForeign removes the members and items that are named foreign, and counts them.
func StripForeign(node any) (n int) {
	for name, member := range members(node) {
		if list := items(member); list != nil {
			kept := slices.DeleteFunc(slices.Clone(list), func(item any) bool { return members(item)["name"] == foreign })
			members(node)[name], member, n = kept, kept, n+len(list)-len(kept)
		}
		if n += StripForeign(member); name == foreign {
			delete(members(node), name)
			n++
		}
	}
	for _, item := range items(node) {
		n += StripForeign(item)
	}
	return n
}

// Comparable masks what the server allocates, and removes what StripForeign may have left empty.
func Comparable(node any) any {
	for name, member := range members(node) {
		switch {
		case name == "clusterIP", name == "clusterIPs", name == "nodePort":
			members(node)[name] = "allocated"
		case name == "env" && len(items(member)) == 0, name == "headers" && len(members(member)) == 0:
			delete(members(node), name)
		}
		Comparable(member)
	}
	for _, item := range items(node) {
		Comparable(item)
	}
	return node
}
