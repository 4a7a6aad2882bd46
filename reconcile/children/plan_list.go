package children

import (
	"slices"
	"strconv"
)

// A slot is a position in a planned list, with the indexes of its wanted and its live item. -1 means none.
type slot struct{ want, live int }

// items plans for a list that has keys, or is a set, and reports whether any item will be
// left. It moves items and never rewrites them, so they keep the fields that the Go type lacks.
func (p *plan) items(at *place, keys []string, want []any) (left bool) {
	places := at.items(keys)
	partner := pair(keys, want, itemsOf(at.live), func(n int) bool { return places[n].ours.hasItself() })
	slots := p.arrange(at, places, partner)

	stays := make([]bool, len(places))
	for _, s := range slots {
		if s.live >= 0 {
			stays[s.live] = true
		}
	}
	var unplaced []int // the live items that have no slot yet. They follow those that have one.
	for n, item := range places {
		if stays[n] {
			unplaced = append(unplaced, n)
			continue
		}
		item.step = strconv.Itoa(len(unplaced))
		p.ops = append(p.ops, operation{Op: "remove", Path: item.pointer()})
	}
	for n, s := range slots {
		if s.live < 0 {
			p.put(&place{parent: at, step: strconv.Itoa(n), element: elementOf(keys, want[s.want]), unset: at.unset}, want[s.want], "add")
			continue
		}
		item, ahead := places[s.live], slices.Index(unplaced, s.live)
		copy(unplaced[1:], unplaced[:ahead])
		unplaced, item.step = unplaced[1:], strconv.Itoa(n)
		if ahead > 0 {
			p.ops = append(p.ops, operation{Op: "move", From: at.pointer() + "/" + strconv.Itoa(n+ahead), Path: item.pointer()})
			p.differences = append(p.differences, at)
		}
		switch {
		case len(keys) == 0:
		case s.want >= 0:
			p.item(item, keys, want[s.want])
		case item.ours.hasParts() && p.guest:
			p.members(item, nil)
		}
	}
	return len(slots) > 0
}

// arrange decides which items the list will have. The wanted ones get their wanted order, and
// the others keep their places among them. A guest moves nothing, and adds its items at the end.
func (p *plan) arrange(at *place, places []*place, partner []int) (slots []slot) {
	wantedAs, paired := slices.Repeat([]int{-1}, len(places)), map[string]bool{}
	for w, n := range partner {
		if n >= 0 {
			wantedAs[n], paired[places[n].element] = w, true
		}
	}
	next := 0
	addWantedBefore := func(end int) {
		for ; next < end; next++ {
			if !p.guest || partner[next] < 0 {
				slots = append(slots, slot{next, partner[next]})
			}
		}
	}
	for n, item := range places {
		switch onlyOurs := item.ours.hasItself() && !item.theirs.hasItself(); {
		case wantedAs[n] >= 0 && p.guest:
			slots = append(slots, slot{wantedAs[n], n})
		case wantedAs[n] >= 0:
			addWantedBefore(wantedAs[n] + 1)
		case onlyOurs, paired[item.element] && !p.guest: // the second repeats a wanted key, and would override it
			if len(partner) > 0 { // otherwise the list may be a default, which comes back
				p.differences = append(p.differences, at)
			}
		case item.theirs == nil || p.spare(item):
			slots = append(slots, slot{-1, n})
		}
	}
	addWantedBefore(len(partner))
	return slots
}

// item plans for a wanted item of a list that has keys.
func (p *plan) item(at *place, keys []string, want any) {
	if !at.hasParts() && !at.isNobodys() { // the schema says so, or its key is repeated
		p.whole(at, want, "replace")
		return
	}
	// A key that is left out must have its default. If someone has given it a value, it is taken back.
	for _, key := range keys {
		if member := at.member(key); membersOf(want)[key] == nil && member.live != nil && member.theirs != nil && !p.guest && !p.isAsCreated(member) {
			only := fieldsAt(member.element)
			at.ours, at.theirs = at.ours.union(only), at.theirs.without(only)
			p.differences = append(p.differences, member)
		}
	}
	p.members(at, membersOf(want))
}
