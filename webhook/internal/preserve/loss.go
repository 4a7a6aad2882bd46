package preserve

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"slices"
	"strings"

	"github.com/setpoint/setpoint/webhook/internal/rawjson"
)

// A loss is one place where a round trip changes an object. It is a stored
// format: neither the fields nor the meaning of fingerprint may change.
//
// In a list of losses the paths are sorted, and none lies inside another.
type loss struct {
	// Path leads through objects only. A list is one value, since nothing says
	// which of its items is which after an edit.
	Path []string `json:"path"`
	// Value is the original. It is absent where the round trip adds a field.
	Value json.RawMessage `json:"value"`
	// If is the fingerprint of what the round trip gives instead, and absent if it
	// gives nothing. Finding anything else there later means that someone edited it.
	If string `json:"if"`
}

// compare orders losses by path. It gives 0 if one lies inside the other.
func (l loss) compare(other loss) int {
	n := min(len(l.Path), len(other.Path))
	return slices.Compare(l.Path[:n], other.Path[:n])
}

// overlaps reports whether l lies inside or around one of the losses.
func (l loss) overlaps(losses []loss) bool {
	_, found := slices.BinarySearchFunc(losses, l, loss.compare)
	return found
}

// fingerprint is the first 8 bytes, in hex, of the SHA-256 of the value's JSON:
// compact, with sorted keys, and escaped as by json.Marshal. Null fields are left
// out, so that a fingerprint still fits when a Go type gains an omitempty.
func fingerprint(value rawjson.Value) string {
	if value.IsNull() {
		return ""
	}
	sum := sha256.Sum256(value.AppendSorted(nil, rawjson.Style{EscapeHTML: true, OmitNulls: true}))
	return hex.EncodeToString(sum[:8])
}

var emptyObject = rawjson.Parse([]byte("{}"))

// specOf returns a body's spec. A missing one counts as empty, because a spec that
// is omitzero disappears with its last field.
func specOf(body rawjson.Value) rawjson.Value {
	if spec := body.Member("spec"); !spec.IsNull() {
		return spec
	}
	return emptyObject
}

// diff returns the losses that would turn got's spec back into that of the body want.
// It fails with errTooLarge as soon as they cannot fit an annotation.
func diff(want rawjson.Value, got result) ([]loss, error) {
	d := differ{path: append(make([][]byte, 0, 8), []byte("spec"))}
	if !d.compare(specOf(want), specOf(got.body), specOf(got.plain)) {
		return nil, errTooLarge
	}
	return d.losses, nil
}

type differ struct {
	path   [][]byte // of the values that are being compared
	losses []loss
	// size is a lower bound on the losses' JSON. Each loss has its own copy of its
	// path, so without a limit a loss at each of n levels would take n² memory.
	size int
}

// compare records the losses at and below d.path. It returns false if they are too large.
func (d *differ) compare(want, got, plain rawjson.Value) bool {
	if rawjson.SameText(want, got) { // also where one is null and the other absent
		return true
	}
	if want.IsObject() && got.IsObject() {
		plainMember := membersInOrder(plain)
		return rawjson.ZipMembers(want, got, func(name []byte, want, got rawjson.Value) bool {
			if rawjson.SameText(want, got) {
				return true
			}
			d.path = append(d.path, name)
			fits := d.compare(want, got, plainMember(name))
			d.path = d.path[:len(d.path)-1]
			return fits
		})
	}
	if rawjson.Equal(want, got) {
		return true
	}
	l := loss{Path: make([]string, len(d.path)), If: fingerprint(plain)}
	for i, name := range d.path {
		l.Path[i] = string(name)
		d.size += len(name) + len(`"",`)
	}
	if !want.IsNull() {
		l.Value = want.AppendSorted(nil, rawjson.Style{})
	}
	d.losses, d.size = append(d.losses, l), d.size+len(l.Value)+len(`{"path":[]}`)
	return d.size <= maxAnnotationBytes
}

// membersInOrder returns a function that finds the object's members, if it is asked
// for them in the order of their names. All the calls together take linear time.
func membersInOrder(object rawjson.Value) func(name []byte) rawjson.Value {
	var members []rawjson.Member
	sorted := false
	return func(name []byte) rawjson.Value {
		if !sorted {
			members, sorted = object.Members(), true
		}
		for len(members) > 0 && string(members[0].Name) < string(name) {
			members = members[1:]
		}
		if len(members) > 0 && string(members[0].Name) == string(name) {
			return members[0].Value
		}
		return rawjson.Value{}
	}
}

// undo returns r's body with the losses undone, except where an edit is in the way.
func undo(r result, losses []loss) []byte {
	if len(losses) == 0 {
		return r.object.Body
	}
	buf := append(make([]byte, 0, len(r.object.Body)+128), '{')
	for _, m := range r.body.Members() {
		if string(m.Name) != "spec" {
			buf = append(rawjson.AppendName(buf, m.Name), m.Text()...)
		}
	}
	withoutSpec := len(buf)
	buf = appendUndone(buf, []byte("spec"), specOf(r.body), specOf(r.plain), losses, 1)
	if r.body.Member("spec").IsNull() && strings.TrimPrefix(string(buf[withoutSpec:]), ",") == `"spec":{}` {
		buf = buf[:withoutSpec]
	}
	return append(buf, '}')
}

// appendUndone appends the member that now has the given value. The losses are those
// at or below it, and the first depth names of their paths lead to it.
func appendUndone(buf, name []byte, now, plain rawjson.Value, losses []loss, depth int) []byte {
	if len(losses) > 0 && len(losses[0].Path) == depth {
		switch l := losses[0]; {
		case fingerprint(plain) == l.If && l.Value == nil:
			return buf
		case fingerprint(plain) == l.If:
			return rawjson.Parse(l.Value).AppendSorted(rawjson.AppendName(buf, name), rawjson.Style{})
		case l.If == "" && l.Value != nil: // an edit has made the object that was lost whole: keep its other fields
			return appendFilledIn(rawjson.AppendName(buf, name), now, rawjson.Parse(l.Value))
		}
		losses = nil // the edit wins
	}
	switch {
	case now == rawjson.Value{}:
		return buf // if losses lie below, their enclosing object was removed, and they go with it
	case len(losses) == 0 || !now.IsObject():
		return append(rawjson.AppendName(buf, name), now.Text()...)
	}

	buf = append(rawjson.AppendName(buf, name), '{')
	members, plainMember := now.Members(), membersInOrder(plain)
	for len(members) > 0 || len(losses) > 0 { // both are sorted by name
		var m rawjson.Member
		if len(losses) == 0 || len(members) > 0 && string(members[0].Name) <= losses[0].Path[depth] {
			m, members = members[0], members[1:]
		} else {
			m.Name = []byte(losses[0].Path[depth])
		}
		n := 0
		for n < len(losses) && losses[n].Path[depth] == string(m.Name) {
			n++
		}
		buf = appendUndone(buf, m.Name, m.Value, plainMember(m.Name), losses[:n], depth+1)
		losses = losses[n:]
	}
	return append(buf, '}')
}

// appendFilledIn appends now, with the fields of saved that it lacks.
func appendFilledIn(buf []byte, now, saved rawjson.Value) []byte {
	switch {
	case now.IsNull():
		return saved.AppendSorted(buf, rawjson.Style{})
	case !now.IsObject() || !saved.IsObject():
		return append(buf, now.Text()...)
	}
	buf = append(buf, '{')
	rawjson.ZipMembers(now, saved, func(name []byte, now, saved rawjson.Value) bool {
		buf = appendFilledIn(rawjson.AppendName(buf, name), now, saved)
		return true
	})
	return append(buf, '}')
}
