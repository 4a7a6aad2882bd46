package rawjson

import (
	"bytes"
	"iter"
	"slices"
	"sort"
	"strconv"
)

// A Value is one value inside parsed JSON. The zero Value stands for one that is absent.
type Value struct {
	doc  *document
	node int32
}

// A document is JSON text, and where each of its values lies. Without the index,
// stepping over a value would mean scanning it, and a walk down n levels would scan
// the innermost value n times.
type document struct {
	data  []byte
	nodes []node // in the order of the text, so a container's contents follow it
}

// A node locates one value by its offsets in the text.
type node struct {
	name, nameEnd int32 // of the member's name; it has no meaning for an item of a list
	start, end    int32
	next          int32 // the index of the first node that is not inside this one
}

// Parse indexes data, which must be valid JSON of less than 2 GiB.
func Parse(data []byte) Value {
	s := NewScanner(data)
	defer s.Close()
	nodes := make([]node, 0, min(len(data)/14, 1024)+1)
	open := make([]int, 0, 32) // the nodes of the containers that have not closed yet
	var next node
	for end, atName := 0, false; ; {
		if _, err := s.decoder.ReadToken(); err != nil {
			return Value{doc: &document{data, nodes}}
		}
		start := s.startAfter(end)
		end = s.offset()
		switch first := data[start]; {
		case first == '}' || first == ']':
			closed := &nodes[open[len(open)-1]]
			closed.end, closed.next = int32(end), int32(len(nodes))
			open = open[:len(open)-1]
		case atName:
			next.name, next.nameEnd, atName = int32(start), int32(end), false
			continue
		default:
			if first == '{' || first == '[' {
				open = append(open, len(nodes))
			}
			next.start, next.end, next.next = int32(start), int32(end), int32(len(nodes)+1)
			nodes = append(nodes, next)
		}
		atName = len(open) > 0 && data[nodes[open[len(open)-1]].start] == '{'
	}
}

// Text returns the value's JSON as it was written. That of an absent value is null.
func (v Value) Text() []byte {
	if v.doc == nil {
		return []byte("null")
	}
	n := v.doc.nodes[v.node]
	return v.doc.data[n.start:n.end:n.end]
}

// Offset returns where the value's text starts in the JSON that was parsed.
func (v Value) Offset() int { return int(v.doc.nodes[v.node].start) }

func (v Value) first() byte {
	if v.doc == nil {
		return 'n'
	}
	return v.doc.data[v.Offset()]
}

// IsNull reports whether the value is null or absent.
func (v Value) IsNull() bool { return v.first() == 'n' }

// IsObject reports whether the value is an object.
func (v Value) IsObject() bool { return v.first() == '{' }

// IsList reports whether the value is a list.
func (v Value) IsList() bool { return v.first() == '[' }

// IsScalar reports whether the value is a string, a number or a boolean.
func (v Value) IsScalar() bool { return !v.IsNull() && !v.IsObject() && !v.IsList() }

// IsNumber reports whether the value is a number.
func (v Value) IsNumber() bool { return v.first() == '-' || '0' <= v.first() && v.first() <= '9' }

// IsAbsent reports whether there is no value at all, not even a null.
func (v Value) IsAbsent() bool { return v.doc == nil }

// IsExplicitNull reports whether the value is there, and is null.
func (v Value) IsExplicitNull() bool { return v.IsNull() && !v.IsAbsent() }

// IsZero reports whether the value is one that omitempty leaves out, other than null.
func (v Value) IsZero() bool {
	if v.IsObject() || v.IsList() {
		return v.doc.nodes[v.node].next == v.node+1
	}
	text := string(v.Text())
	return text == "false" || text == "0" || text == `""`
}

// All yields the value and every value inside it, in the order of the text.
func (v Value) All() iter.Seq[Value] {
	return func(yield func(Value) bool) {
		for i := v.node; v.doc != nil && i < v.doc.nodes[v.node].next; i++ {
			if !yield(Value{v.doc, i}) {
				return
			}
		}
	}
}

// children yields the values directly inside an object or a list.
func (v Value) children(yield func(Value) bool) {
	for i := v.node + 1; v.doc != nil && i < v.doc.nodes[v.node].next; i = v.doc.nodes[i].next {
		if !yield(Value{v.doc, i}) {
			return
		}
	}
}

// Children yields the values directly inside an object or a list, in the order of the
// text. The items of a list have a nil name.
func (v Value) Children(yield func(name []byte, child Value) bool) {
	isObject := v.IsObject()
	for child := range v.children {
		var name []byte
		if isObject {
			name = child.name()
		}
		if !yield(name, child) {
			return
		}
	}
}

// name returns the name of a value that is a member of an object.
func (v Value) name() []byte {
	n := &v.doc.nodes[v.node]
	return unquote(v.doc.data[n.name:n.nameEnd])
}

// Member returns the object's member of that name. It is absent if there is none,
// or if v is no object.
func (v Value) Member(name string) (member Value) {
	if v.IsObject() {
		for child := range v.children {
			if string(child.name()) == name {
				member = child
			}
		}
	}
	return member
}

// Items returns the list's items, or none if v is no list.
func (v Value) Items() []Value {
	if !v.IsList() {
		return nil
	}
	return slices.Collect(v.children)
}

// A Member is one member of an object.
type Member struct {
	Name []byte // without quotes or escapes
	Value
}

// Members returns the object's members sorted by name, or none if v is no object.
// Of members with one name the last counts, as it does in encoding/json.
func (v Value) Members() []Member { return v.appendMembers(nil) }

func (v Value) appendMembers(members []Member) []Member {
	if !v.IsObject() {
		return members
	}
	for child := range v.children {
		members = append(members, Member{child.name(), child})
	}
	slices.SortFunc(members, func(a, b Member) int {
		if order := bytes.Compare(a.Name, b.Name); order != 0 {
			return order
		}
		return int(b.node - a.node) // the last comes first, where Compact keeps it
	})
	return slices.CompactFunc(members, func(a, b Member) bool { return bytes.Equal(a.Name, b.Name) })
}

// Find returns the value of that name among what [Value.Members] returned.
func Find(members []Member, name string) Value {
	i := sort.Search(len(members), func(i int) bool { return string(members[i].Name) >= name })
	if i < len(members) && string(members[i].Name) == name {
		return members[i].Value
	}
	return Value{}
}

// ZipMembers calls each for every name that is in one of two objects, in sorted
// order, with the member of both. It stops, and returns false, when each does.
func ZipMembers(a, b Value, each func(name []byte, a, b Value) bool) bool {
	var roomA, roomB [6]Member // most objects are this small, and need no allocation
	as, bs := a.appendMembers(roomA[:0]), b.appendMembers(roomB[:0])
	for len(as) > 0 || len(bs) > 0 {
		var name []byte
		var inA, inB Value
		if len(as) > 0 && (len(bs) == 0 || bytes.Compare(as[0].Name, bs[0].Name) <= 0) {
			name, inA, as = as[0].Name, as[0].Value, as[1:]
		}
		if len(bs) > 0 && (inA.doc == nil || bytes.Equal(name, bs[0].Name)) {
			name, inB, bs = bs[0].Name, bs[0].Value, bs[1:]
		}
		if !each(name, inA, inB) {
			return false
		}
	}
	return true
}

// ZipItems calls each for every place that two lists both have, with the item of
// both. It returns false if each does, which stops it, or if the lengths differ.
func ZipItems(a, b Value, each func(a, b Value) bool) bool {
	i, j := a.node+1, b.node+1
	endA, endB := a.doc.nodes[a.node].next, b.doc.nodes[b.node].next
	for ; i < endA && j < endB; i, j = a.doc.nodes[i].next, b.doc.nodes[j].next {
		if !each(Value{a.doc, i}, Value{b.doc, j}) {
			return false
		}
	}
	return i == endA && j == endB
}

// SameText reports whether two values are short and written alike, which lets a
// walk skip them. Long values give false: comparing them again at every level of a
// deep walk would take quadratic time.
func SameText(a, b Value) bool {
	text := a.Text()
	return len(text) <= 4096 && bytes.Equal(text, b.Text()) && a.IsAbsent() == b.IsAbsent()
}

// Equal reports whether two values mean the same to an API server. The order of
// members, white space and escapes do not count, and 1.0 equals 1. Integers are
// compared exactly. A member that is null differs from one that is absent.
func Equal(a, b Value) bool {
	switch {
	case SameText(a, b):
		return true
	case a.IsNumber() && b.IsNumber():
		return equalNumbers(a.Text(), b.Text())
	case a.first() != b.first() || a.IsNull():
		return false
	case a.IsObject():
		return ZipMembers(a, b, func(_ []byte, a, b Value) bool { return Equal(a, b) })
	case a.IsList():
		return ZipItems(a, b, Equal)
	}
	return bytes.Equal(unquote(a.Text()), unquote(b.Text())) // only strings are left
}

func equalNumbers(a, b []byte) bool {
	if !bytes.ContainsAny(a, ".eE") && !bytes.ContainsAny(b, ".eE") {
		return bytes.Equal(a, b)
	}
	x, errA := strconv.ParseFloat(string(a), 64)
	y, errB := strconv.ParseFloat(string(b), 64)
	return bytes.Equal(a, b) || errA == nil && errB == nil && x == y
}
