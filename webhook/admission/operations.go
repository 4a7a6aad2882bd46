package admission

import (
	"strings"

	"github.com/setpoint/setpoint/webhook/internal/rawjson"
)

// Every operation of a JSON Patch repeats its whole path, so a long key above a long list can
// make a patch a thousand times the size of its object. Operations therefore share their
// paths, and become text only once the length of that is known to be acceptable.

// A pointer is a JSON Pointer (RFC 6901). The nil pointer is the root.
type pointer struct {
	parent *pointer
	step   []byte // escaped for a pointer and for a JSON string
	length int    // of the whole pointer's text
}

var pointerEscaper = strings.NewReplacer("~", "~0", "/", "~1")

func (p *pointer) child(step string) *pointer {
	quoted := rawjson.AppendString(nil, pointerEscaper.Replace(step))
	c := &pointer{p, quoted[1 : len(quoted)-1], len(quoted) - 1}
	if p != nil {
		c.length += p.length
	}
	return c
}

func (p *pointer) appendTo(buf []byte) []byte {
	if p == nil {
		return buf
	}
	return append(append(p.parent.appendTo(buf), '/'), p.step...)
}

type operation struct {
	op    string
	path  *pointer
	value []byte // nil for a removal
}

// A patch is a JSON Patch (RFC 6902).
type patch []operation

// size returns an upper bound on the length of the patch's text.
func (p patch) size() (n int64) {
	for _, o := range p {
		if n += int64(len(`[{"op":"replace","path":"","value":}]`) + len(o.value)); o.path != nil {
			n += int64(o.path.length)
		}
	}
	return n
}

// text returns the patch's JSON, or nil if it has no operation.
func (p patch) text() []byte {
	if len(p) == 0 {
		return nil
	}
	buf := append(make([]byte, 0, p.size()), '[')
	for _, o := range p {
		buf = append(append(append(rawjson.AppendComma(buf), `{"op":"`...), o.op...), `","path":"`...)
		if buf = append(o.path.appendTo(buf), '"'); o.value != nil {
			buf = append(append(buf, `,"value":`...), o.value...)
		}
		buf = append(buf, '}')
	}
	return append(buf, ']')
}
