// Package listmatch tells which item of an edited list is which item of the original.
//
// An item may have fields that its editor could not see, and those have to stay with it.
// Comparing the lists index by index would hand them to a neighbour as soon as the editor
// inserts, removes or sorts. So items are paired by evidence, the strongest first.
//
// Items are compared by their text, so both lists must be written in the same style.
package listmatch

import (
	"bytes"
	"cmp"
	"iter"
	"slices"

	"github.com/setpoint/setpoint/webhook/internal/rawjson"
)

// New is the origin of an item that the editor added.
const New = -1

// Origins returns, for each item of the list after, its index in the list before. An item
// that takes exactly the place of another counts as an edit of it.
func Origins(before, after []rawjson.Value) []int {
	if len(before) == 1 && len(after) == 1 {
		return []int{0}
	}
	m := newMatching(before, after)
	if m.pairEqual(); !m.done() {
		m.pairByUniqueValues(members)
		m.pairByPlace(func(i, j int, inPlace bool) bool {
			return inPlace || !differ(before[i].Member("name"), after[j].Member("name"))
		})
	}
	return m.origins
}

// CertainOrigins is [Origins], but an item's place alone is no evidence. If the list has
// keys, which are the members that identify an item, nothing else counts.
func CertainOrigins(before, after []rawjson.Value, keys []string) []int {
	m := newMatching(before, after)
	switch m.pairEqual(); {
	case m.done():
	case len(keys) > 0:
		m.pairBy(func(item rawjson.Value) []byte {
			var id []byte
			for _, key := range keys {
				id = append(append(id, item.Member(key).Text()...), ',')
			}
			return id
		})
	default:
		m.pairByUniqueValues(leaves)
		m.pairByPlace(func(i, j int, inPlace bool) bool { return inPlace && resembles(before[i], after[j]) })
	}
	return m.origins
}

// A matching pairs items of two lists. i is always an index of before, and j one of after.
// taken[i] is set exactly if i is in origins.
type matching struct {
	before, after []rawjson.Value
	origins       []int
	taken         []bool
	pairs         int
}

func newMatching(before, after []rawjson.Value) *matching {
	return &matching{before: before, after: after, origins: slices.Repeat([]int{New}, len(after)), taken: make([]bool, len(before))}
}

func (m *matching) done() bool { return m.pairs == min(len(m.before), len(m.after)) }

// pair records that after[j] came from before[i], unless either is paired already.
func (m *matching) pair(i, j int) {
	if !m.taken[i] && m.origins[j] == New {
		m.origins[j], m.taken[i] = i, true
		m.pairs++
	}
}

// pairEqual pairs the items that did not change. Several may be equal in the Go type
// and differ in unknown fields, so those that stayed in place are paired first, and
// the others in their order.
func (m *matching) pairEqual() {
	if len(m.before) == len(m.after) {
		for i := range m.before {
			if bytes.Equal(m.before[i].Text(), m.after[i].Text()) {
				m.pair(i, i)
			}
		}
	}
	if !m.done() {
		m.pairBy(rawjson.Value.Text)
	}
}

// pairBy pairs, in their order, the items that have the same identity.
func (m *matching) pairBy(identity func(rawjson.Value) []byte) {
	waiting := map[string][]int{}
	for i, item := range m.before {
		if !m.taken[i] {
			id := string(identity(item))
			waiting[id] = append(waiting[id], i)
		}
	}
	for j, item := range m.after {
		if m.origins[j] != New {
			continue
		}
		if id := string(identity(item)); len(waiting[id]) > 0 {
			m.pair(waiting[id][0], j)
			waiting[id] = waiting[id][1:]
		}
	}
}

// pairByUniqueValues pairs edited objects by the values, such as "port":80, that only
// one item of before has. Most lists in Kubernetes are keyed by name, so a name
// outweighs all other members, and two items with different names are not paired here.
func (m *matching) pairByUniqueValues(valuesOf func(item rawjson.Value) iter.Seq2[place, rawjson.Value]) {
	type member struct {
		place
		value string
	}
	const shared = -1
	owners := map[member]int{}
	names := make([]rawjson.Value, len(m.before))
	for i, item := range m.before {
		names[i] = item.Member("name")
		for at, value := range valuesOf(item) {
			key := member{at, string(value.Text())}
			if _, seen := owners[key]; seen {
				owners[key] = shared
			} else {
				owners[key] = i
			}
		}
	}

	type candidate struct{ i, j, weight int }
	var candidates []candidate
	for j, item := range m.after {
		if m.origins[j] != New {
			continue
		}
		weights, itemName := map[int]int{}, item.Member("name")
		for at, value := range valuesOf(item) {
			i, found := owners[member{at, string(value.Text())}]
			switch {
			case !found || i == shared || differ(names[i], itemName):
			case at == namePlace:
				weights[i] += 1 << 20
			default:
				weights[i]++
			}
		}
		for i, weight := range weights {
			candidates = append(candidates, candidate{i, j, weight})
		}
	}
	distance := func(c candidate) int { return max(c.i-c.j, c.j-c.i) }
	slices.SortFunc(candidates, func(a, b candidate) int {
		return cmp.Or(b.weight-a.weight, distance(a)-distance(b), a.j-b.j, a.i-b.i)
	})
	for _, c := range candidates {
		m.pair(c.i, c.j)
	}
}

// pairByPlace pairs what is left. A run of unpaired items of after is set against the
// unpaired items of before that follow the same neighbour. If the two runs have the same
// length, each item is in the place of another. If not, items were also added or removed.
// isEdit is told which, and decides for each pair.
func (m *matching) pairByPlace(isEdit func(i, j int, inPlace bool) bool) {
	for j := 0; j < len(m.after); j++ {
		if m.origins[j] != New {
			continue
		}
		i := 0
		if j > 0 {
			i = m.origins[j-1] + 1
		}
		oldRun, newRun := 0, 0
		for i+oldRun < len(m.before) && !m.taken[i+oldRun] {
			oldRun++
		}
		for j+newRun < len(m.after) && m.origins[j+newRun] == New {
			newRun++
		}
		for k := range min(oldRun, newRun) {
			if isEdit(i+k, j+k, oldRun == newRun) {
				m.pair(i+k, j+k)
			}
		}
		j += newRun
	}
}
