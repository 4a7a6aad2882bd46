package preserve

import (
	"slices"

	"github.com/setpoint/setpoint/webhook/internal/listmatch"
	"github.com/setpoint/setpoint/webhook/internal/rawjson"
	"github.com/setpoint/setpoint/webhook/internal/schemas"
)

// A list is saved whole. If a client has edited it since, three forms of it are merged:
//
//	saved  [{port: 80, name: http}, {port: 443, name: https}]
//	base   [{port: 80}, {port: 443}]               what a round trip leaves of saved
//	now    [{port: 443}, {port: 8080}]             what the converter gives after the edit
//	       [{port: 443, name: https}, {port: 8080}]
//
// The base is not stored. Another round trip finds it, so this works for old records too.

// followListEdits returns the losses with each edited list merged, ready to be undone in
// there. from is what there was converted from.
func (c conversion) followListEdits(from, there result, losses []loss) []loss {
	var edited []int
	body, plain := finder{root: there.body}, finder{root: there.plain}
	for i, l := range losses {
		if len(l.Value) == 0 || l.Value[0] != '[' {
			continue
		}
		// A fingerprint leaves out explicit zeros, so only a merge shows that one was removed. An
		// unsigned list may be from a release that never showed them to the client.
		if fingerprint(body.at(l.Path)) != l.If || l.If != "" && l.signed && c.keepSpellings && holdsZero(rawjson.Parse(l.Value)) {
			edited = append(edited, i)
		}
	}
	if len(edited) == 0 {
		return losses
	}
	merged := slices.Clone(losses)
	for _, i := range edited {
		merged[i].If = fingerprint(plain.at(losses[i].Path))
	}
	a := attempt{conversion: c}
	shown := a.convert(there.withUndone(merged), from.object.APIVersion)
	if schema := c.schemaOf(from.object); !schema.LacksDefault(from.body) { // its defaults are no edits
		shown.object.Body = schema.DefaultedText(shown.body)
	}
	base := a.convert(shown.object, there.object.APIVersion)
	if a.err != nil {
		return losses
	}
	baseBody, basePlain := finder{root: base.body}, finder{root: base.plain}
	for _, i := range edited {
		l := losses[i]
		now := body.at(l.Path)
		m := merger{seesMore: fingerprint(basePlain.at(l.Path)) != l.If}
		value := m.merge(nil, c.schemaOf(there.object).At(l.Path), sorted(rawjson.Parse(l.Value)), sorted(baseBody.at(l.Path)), sorted(now))
		if now.IsNull() && rawjson.Parse(value).IsZero() || rawjson.Parse(value).IsNull() {
			merged[i] = l // the edit has removed all of it
		} else {
			merged[i].Value, merged[i].If = value, fingerprint(plain.at(l.Path))
		}
	}
	return merged
}

// A finder looks up many paths in one value. It sorts each object's members only once, so
// that a record with thousands of paths into one map does not take quadratic time.
type finder struct {
	root    rawjson.Value
	members map[rawjson.Value][]rawjson.Member
}

func (f *finder) at(path []string) rawjson.Value {
	if f.members == nil {
		f.members = map[rawjson.Value][]rawjson.Member{}
	}
	v := f.root
	for _, name := range path {
		if f.members[v] == nil {
			f.members[v] = v.Members()
		}
		v = rawjson.Find(f.members[v], name)
	}
	return v
}

// sorted returns the value in the one style in which equal values have the same text.
func sorted(v rawjson.Value) rawjson.Value {
	if v.IsNull() {
		return rawjson.Value{}
	}
	return rawjson.Parse(v.AppendSorted(nil, rawjson.Style{}))
}

// A merger applies to a saved value the edit that turned base into now.
type merger struct {
	// seesMore is set if the round trip is not the one that made the record, as when the
	// old version has gained a field. A member that now lacks was then never shown to the
	// client, rather than removed by it.
	seesMore bool
	depth    int // how many lists are open
}

// maxListDepth bounds the lists within lists that are merged, since each level reads all that lies in it.
const maxListDepth = 16

// merge appends the merged value, or null if there is none.
func (m merger) merge(buf []byte, schema schemas.Node, saved, base, now rawjson.Value) []byte {
	switch {
	case rawjson.SameText(base, now), base.IsNull() && now.IsNull():
		return append(buf, saved.Text()...)
	case saved.IsList() && (now.IsList() || now.IsNull()) && m.depth < maxListDepth:
		m.depth++
		return m.mergeLists(buf, schema, saved.Items(), base.Items(), now.Items())
	case !saved.IsObject() || !now.IsObject():
		if rawjson.Equal(base, now) {
			now = saved
		}
		return append(buf, now.Text()...)
	}
	buf = append(buf, '{')
	baseMember := membersInOrder(base)
	rawjson.ZipMembers(saved, now, func(name []byte, saved, now rawjson.Value) bool {
		base := baseMember(name)
		if m.seesMore && now.IsAbsent() {
			base = now
		}
		start := len(buf)
		buf = rawjson.AppendName(buf, name)
		valueStart := len(buf)
		buf = m.merge(buf, schema.Member(string(name)), saved, base, now)
		value := buf[valueStart:]
		removedList := string(value) == "[]" && now.IsNull() && !base.IsNull()
		explicitNull := now.IsExplicitNull() || saved.IsExplicitNull() && rawjson.Equal(base, now)
		if removedList || string(value) == "null" && !explicitNull {
			buf = buf[:start]
		}
		return true
	})
	return append(buf, '}')
}

func (m merger) mergeLists(buf []byte, schema schemas.Node, saved, base, now []rawjson.Value) []byte {
	inSaved := originsOfBase(saved, base)
	shown := make([]bool, len(saved))
	for _, i := range inSaved {
		if i != listmatch.New {
			shown[i] = true
		}
	}
	// The client could not edit an item that its version does not show. Each keeps its index.
	next, length := 0, 0
	appendHidden := func(all bool) {
		for ; next < len(saved) && (all || shown[next] || next <= length); next++ {
			if !shown[next] {
				buf = append(rawjson.AppendComma(buf), saved[next].Text()...)
				length++
			}
		}
	}
	keys := schema.ListKeys()
	if len(base) > 0 && slices.ContainsFunc(keys, func(key string) bool { return base[0].Member(key).IsNull() }) {
		keys = nil // the other version has no place for them
	}
	buf = append(buf, '[')
	for j, b := range listmatch.CertainOrigins(base, now, keys) {
		appendHidden(false)
		switch {
		case b != listmatch.New && inSaved[b] != listmatch.New:
			buf = m.merge(rawjson.AppendComma(buf), schema.Item(), saved[inSaved[b]], base[b], now[j])
		case b != listmatch.New && rawjson.Equal(base[b], now[j]):
			continue // the converter made it up
		default:
			buf = append(rawjson.AppendComma(buf), now[j].Text()...)
		}
		length++
	}
	appendHidden(true)
	return append(buf, ']')
}

// originsOfBase returns, for each item of base, the index of the saved item that it was made from.
func originsOfBase(saved, base []rawjson.Value) []int {
	// Most converters keep the order, and only leave out fields or items.
	origins := make([]int, 0, len(base))
	for i, item := range saved {
		if len(origins) < len(base) && onlyAdds(base[len(origins)], item) {
			origins = append(origins, i)
		}
	}
	if len(origins) == len(base) {
		return origins
	}
	return listmatch.Origins(saved, base)
}
