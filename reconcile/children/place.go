package children

import (
	"slices"
	"strings"
)

// A place is a node of the live object, or of the wanted one, with all that is known about it.
type place struct {
	parent  *place // nil at the root
	step    string // from the parent, in a JSON Pointer
	element string // from the parent, in a fieldSet

	live         any
	ours, theirs fieldSet
	fresh        any      // what a Create would store here, if the server was asked
	freshOurs    fieldSet // and what it would record
	unset        bool     // it is in a struct that the author did not set
}

func (at *place) inner(step, element string, live, fresh any) *place {
	return &place{
		parent: at, step: step, element: element, live: live, fresh: fresh, unset: at.unset,
		ours: at.ours[element], theirs: at.theirs[element], freshOurs: at.freshOurs[element],
	}
}

func (at *place) member(name string) *place {
	return at.inner(name, "f:"+name, membersOf(at.live)[name], membersOf(at.fresh)[name])
}

// items returns the places of a list's live items. The caller gives them their steps.
func (at *place) items(keys []string) []*place {
	live, fresh := itemsOf(at.live), itemsOf(at.fresh)
	places := make([]*place, len(live))
	for n, item := range live {
		places[n] = at.inner("", elementOf(keys, item), item, nil)
	}
	for f, n := range pair(keys, fresh, live, func(int) bool { return false }) {
		if n >= 0 {
			places[n].fresh = fresh[f]
		}
	}
	return places
}

func (at *place) isNobodys() bool { return at.ours == nil && at.theirs == nil }
func (at *place) hasParts() bool  { return at.ours.hasParts() || at.theirs.hasParts() }

var escapeStep = strings.NewReplacer("~", "~0", "/", "~1")

func (at *place) pointer() string {
	if at.parent == nil {
		return ""
	}
	return at.parent.pointer() + "/" + escapeStep.Replace(at.step)
}

func (at *place) elements() (elements []string) {
	for ; at.parent != nil; at = at.parent {
		elements = append(elements, at.element)
	}
	slices.Reverse(elements)
	return elements
}

// id is the same for a field in every plan of one object, wherever the plan moves it.
func (at *place) id() string { return strings.Join(at.elements(), "\x00") }

var keyInWords = strings.NewReplacer(`{"`, "[", `":`, "=", `,"`, ",", "}", "]")

// String names the field for people, as in .spec.ports[port=80].name. Of values it shows only keys.
func (at *place) String() string {
	var text strings.Builder
	for _, element := range at.elements() {
		switch element[:2] {
		case "f:":
			text.WriteString("." + element[2:])
		case "k:":
			text.WriteString(keyInWords.Replace(element[2:]))
		}
	}
	return text.String()
}
