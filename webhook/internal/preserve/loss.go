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
	// Path leads through objects only. A list is saved whole, since an index
	// says nothing after an edit; see lists.go.
	Path []string `json:"path"`
	// Value is the original. It is absent where the round trip adds a field. Earlier
	// releases write no null here, and read one as absent.
	Value json.RawMessage `json:"value"`
	// If is the fingerprint of what the round trip gives instead, and absent if it
	// gives nothing. Finding anything else there later means that someone edited it.
	If string `json:"if"`

	// signed is set if this webhook is known to have saved the loss for this object.
	// Otherwise any editor of the object may have made it up.
	signed bool
}

func (l loss) inSpec() bool   { return l.Path[0] == "spec" }
func (l loss) inStatus() bool { return l.Path[0] == "status" }

func allSigned(losses []loss) bool {
	return !slices.ContainsFunc(losses, func(l loss) bool { return !l.signed })
}

// withSigned sets signed on each of the losses, and returns them.
func withSigned(losses []loss, signed bool) []loss {
	for i := range losses {
		losses[i].signed = signed
	}
	return losses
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

// topLevel returns the value of a body's member. A missing spec or status counts as empty,
// because one that is omitzero disappears with its last field.
func topLevel(name []byte, value rawjson.Value) rawjson.Value {
	if value.IsNull() && (string(name) == "spec" || string(name) == "status") {
		return emptyObject
	}
	return value
}

// diff returns the losses that would turn got's body back into want.
// It fails with errTooLarge as soon as they cannot fit an annotation.
func diff(want rawjson.Value, got result) ([]loss, error) {
	d := differ{path: make([][]byte, 0, 8)}
	if !d.compare(want, got.body, got.plain) {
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
	if want == got || rawjson.SameText(want, got) {
		return true
	}
	if want.IsObject() && got.IsObject() {
		var plainMember func([]byte) rawjson.Value
		if plain != got {
			plainMember = membersInOrder(plain)
		}
		return rawjson.ZipMembers(want, got, func(name []byte, want, got rawjson.Value) bool {
			if rawjson.SameText(want, got) {
				return true
			}
			plain := got
			if plainMember != nil {
				plain = plainMember(name)
			}
			if len(d.path) == 0 {
				want, got, plain = topLevel(name, want), topLevel(name, got), topLevel(name, plain)
			}
			d.path = append(d.path, name)
			fits := d.compare(want, got, plain)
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
	if !want.IsAbsent() {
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
	return appendObjectUndone(make([]byte, 0, len(r.object.Body)+128), r.body, r.plain, losses, 0)
}

// appendUndone appends the member that now has the given value. The losses are those
// at or below it, and the first depth names of their paths lead to it.
func appendUndone(buf, name []byte, now, plain rawjson.Value, losses []loss, depth int) []byte {
	if len(losses) > 0 && len(losses[0].Path) == depth {
		switch l := losses[0]; {
		case l.If == "" && l.Value != nil: // if an edit has made an object that was lost whole, it gets its other fields
			return appendFilledIn(rawjson.AppendName(buf, name), now, rawjson.Parse(l.Value))
		case fingerprint(plain) == l.If && l.Value == nil:
			return buf
		case fingerprint(plain) == l.If:
			return rawjson.Parse(l.Value).AppendSorted(rawjson.AppendName(buf, name), rawjson.Style{})
		}
		losses = nil // the edit wins
	}
	switch {
	case now.IsAbsent():
		return buf // if losses lie below, their enclosing object was removed, and they go with it
	case len(losses) == 0 || !now.IsObject():
		return append(rawjson.AppendName(buf, name), now.Text()...)
	}
	return appendObjectUndone(rawjson.AppendName(buf, name), now, plain, losses, depth)
}

// appendObjectUndone appends the object now. The losses all lie inside it.
func appendObjectUndone(buf []byte, now, plain rawjson.Value, losses []loss, depth int) []byte {
	buf = append(buf, '{')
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
		value, plain, start := m.Value, plainMember(m.Name), len(buf)
		if depth == 0 && n > 0 {
			value, plain = topLevel(m.Name, value), topLevel(m.Name, plain)
		}
		buf = appendUndone(buf, m.Name, value, plain, losses[:n], depth+1)
		if value != m.Value && strings.TrimPrefix(string(buf[start:]), ",") == `"`+string(m.Name)+`":{}` {
			buf = buf[:start] // it was missing, and nothing has been restored into it
		}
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
