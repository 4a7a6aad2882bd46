package schemas

import "github.com/setpoint/setpoint/webhook/internal/rawjson"

// Prune returns v without the fields that an API server would drop: those that the schema
// lacks, and those that are null and may not be. If there are none, it returns v itself.
func (n Node) Prune(v rawjson.Value) rawjson.Value {
	if !n.drops(v) {
		return v
	}
	return rawjson.Parse(n.appendPruned(make([]byte, 0, len(v.Text())), v))
}

// keeps returns the schema of a member, and whether the member is kept at all.
func (n Node) keeps(name []byte, value rawjson.Value) (Node, bool) {
	if n.embedded && (string(name) == "apiVersion" || string(name) == "kind" || string(name) == "metadata") {
		return Node{}, true
	}
	member, isField := n.members[string(name)]
	if !isField {
		member = n.values
	}
	if !member.Known() {
		return member, n.keepsUnknown
	}
	return member, !value.IsNull() || member.schema.Nullable
}

func (n Node) drops(v rawjson.Value) bool {
	if !n.Known() {
		return false
	}
	for name, child := range v.Children {
		schema, kept := n.items, true
		if v.IsObject() {
			schema, kept = n.keeps(name, child)
		}
		if !kept || schema.drops(child) {
			return true
		}
	}
	return false
}

func (n Node) appendPruned(buf []byte, v rawjson.Value) []byte {
	text := v.Text()
	if !n.Known() || !v.IsObject() && !v.IsList() {
		return append(buf, text...)
	}
	buf = append(buf, text[0])
	for name, child := range v.Children {
		if v.IsList() {
			buf = n.items.appendPruned(rawjson.AppendComma(buf), child)
		} else if schema, kept := n.keeps(name, child); kept {
			buf = schema.appendPruned(rawjson.AppendName(buf, name), child)
		}
	}
	return append(buf, text[len(text)-1])
}
