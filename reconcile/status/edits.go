package status

import (
	"maps"
	"reflect"
	"slices"
	"strings"
)

// A tree is a JSON object.
type tree = map[string]any

// A path is the JSON names that lead from the status to one of its fields.
type path []string

func (p path) in(status tree) (value any, found bool) {
	value, found = status, true
	for _, name := range p {
		members, _ := value.(tree)
		value, found = members[name]
	}
	return value, found
}

// parentIn returns the object that holds the field, and makes any that are missing.
func (p path) parentIn(status tree) tree {
	for _, name := range p[:len(p)-1] {
		if _, isObject := status[name].(tree); !isObject {
			status[name] = tree{}
		}
		status = status[name].(tree)
	}
	return status
}

func (p path) set(status tree, value any) { p.parentIn(status)[p[len(p)-1]] = value }

// String is how the API server names the field in an error.
func (p path) String() string { return strings.Join(append(path{"status"}, p...), ".") }

// An edit is a change of one field. A list is one field, and an object is as many as it has members.
type edit struct {
	path       path
	old, value any
	removes    bool // a nil value is otherwise a JSON null
}

// editsOf returns the edits that lead from one status to another, in the order of their
// paths. It leaves out the conditions and the generation.
func (l *layout) editsOf(from, to tree) []edit {
	return slices.DeleteFunc(l.diff(nil, from, to), func(e edit) bool {
		return slices.Equal(e.path, l.conditions) || slices.Equal(e.path, l.generation)
	})
}

func (l *layout) diff(at path, from, to tree) (edits []edit) {
	names := slices.Concat(slices.Collect(maps.Keys(from)), slices.Collect(maps.Keys(to)))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		here := append(slices.Clip(at), name)
		value, stays := to[name]
		oldMembers, wasObject := from[name].(tree)
		members, isObject := value.(tree)
		switch {
		case reflect.DeepEqual(from[name], value):
		case isObject && (wasObject || len(members) > 0), wasObject && l.leadsToOurs(here):
			edits = append(edits, l.diff(here, oldMembers, members)...)
		default:
			edits = append(edits, edit{path: here, old: from[name], value: value, removes: !stays})
		}
	}
	return edits
}

// leadsToOurs reports whether removing the object at p would take the conditions or the generation with it.
func (l *layout) leadsToOurs(p path) bool {
	above := func(ours path) bool { return len(p) < len(ours) && slices.Equal(p, ours[:len(p)]) }
	return above(l.conditions) || above(l.generation)
}

// lacking returns the edits that stored does not show yet.
//
// If someone else has given one of the fields a third value, the function's values rest on
// an old one, and clash names that field. None of the edits may then be saved.
func lacking(edits []edit, stored tree) (left []edit, clash path) {
	for _, e := range edits {
		switch now, _ := e.path.in(stored); {
		case reflect.DeepEqual(now, e.value):
		case reflect.DeepEqual(now, e.old):
			left = append(left, e)
		default:
			return nil, e.path
		}
	}
	return left, nil
}

func (e edit) applyTo(status tree) {
	if e.removes {
		delete(e.path.parentIn(status), e.path[len(e.path)-1])
	} else {
		e.path.set(status, e.value)
	}
}

// takesAway reports whether the edit clears a field or shortens a list.
func (e edit) takesAway() bool {
	before, _ := e.old.([]any)
	after, _ := e.value.([]any)
	return isBlank(e.value) || len(after) < len(before)
}

// concerns reports whether the field that a server's error names is the edit's, or is inside
// it or around it. The server writes a map's key after a dot or in brackets.
func (e edit) concerns(field string) bool {
	ours, theirs := e.path.String()+".", strings.NewReplacer("[", ".", "]", "").Replace(field)+"."
	return strings.HasPrefix(ours, theirs) || strings.HasPrefix(theirs, ours)
}

// isBlank reports whether a JSON value is what a Go type gives for a field that is not stored.
func isBlank(value any) bool {
	switch value := value.(type) {
	case nil:
		return true
	case tree:
		return !slices.ContainsFunc(slices.Collect(maps.Values(value)), func(member any) bool { return !isBlank(member) })
	case []any:
		return len(value) == 0
	}
	return reflect.ValueOf(value).IsZero()
}
