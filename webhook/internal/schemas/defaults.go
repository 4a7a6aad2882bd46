package schemas

import (
	"slices"

	"github.com/setpoint/setpoint/webhook/internal/rawjson"
)

// maxDefaultedBytes is where Default stops adding. No larger object can be stored, and a
// long list of empty items could otherwise grow to many times its size.
const maxDefaultedBytes = 3 << 20

// LacksDefault reports whether an API server would add a default to v.
func (n Node) LacksDefault(v rawjson.Value) bool {
	if !n.Known() || !n.anyDefaults {
		return false
	}
	for name, child := range v.Children {
		if n.child(v, name).LacksDefault(child) {
			return true
		}
	}
	return v.IsObject() && slices.ContainsFunc(n.defaults, func(d rawjson.Member) bool { return v.Member(string(d.Name)).IsAbsent() })
}

// child returns the schema of a member or an item of v.
func (n Node) child(v rawjson.Value, name []byte) Node {
	if v.IsList() {
		return n.items
	}
	return n.Member(string(name))
}

// Default returns v with the defaults that an API server would add. If there are none, it returns v itself.
func (n Node) Default(v rawjson.Value) rawjson.Value {
	if !n.LacksDefault(v) {
		return v
	}
	return rawjson.Parse(n.DefaultedText(v))
}

// DefaultedText returns the text of what Default would, which saves parsing it.
func (n Node) DefaultedText(v rawjson.Value) []byte {
	return n.appendDefaulted(make([]byte, 0, len(v.Text())+128), v)
}

func (n Node) appendDefaulted(buf []byte, v rawjson.Value) []byte {
	text := v.Text()
	if !n.Known() || !n.anyDefaults || !v.IsObject() && !v.IsList() || len(buf) > maxDefaultedBytes {
		return append(buf, text...)
	}
	buf = append(buf, text[0])
	for name, child := range v.Children {
		if v.IsList() {
			buf = rawjson.AppendComma(buf)
		} else {
			buf = rawjson.AppendName(buf, name)
		}
		buf = n.child(v, name).appendDefaulted(buf, child)
	}
	for _, d := range n.defaults {
		if v.IsObject() && v.Member(string(d.Name)).IsAbsent() {
			buf = n.Member(string(d.Name)).appendDefaulted(rawjson.AppendName(buf, d.Name), d.Value)
		}
	}
	return append(buf, text[len(text)-1])
}

// WouldReplaceZero reports whether v lacks a field whose default is a scalar other than zero.
// Such a field may be a zero that a Go type has left out.
func (n Node) WouldReplaceZero(v rawjson.Value) bool {
	if !n.Known() || !n.anyDefaults {
		return false
	}
	if v.IsList() {
		return slices.ContainsFunc(v.Items(), n.items.WouldReplaceZero)
	}
	members := v.Members()
	for name, member := range n.members {
		// An object that is left out gets its defaults once anyone sets a field in it.
		d := rawjson.Find(n.defaults, name)
		if rawjson.Find(members, name).IsAbsent() && (d.IsScalar() && !d.IsZero() || member.WouldReplaceZero(rawjson.Value{})) {
			return true
		}
	}
	return slices.ContainsFunc(members, func(m rawjson.Member) bool { return n.Member(string(m.Name)).WouldReplaceZero(m.Value) })
}
