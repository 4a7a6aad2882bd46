package preserve

import (
	"bytes"
	"slices"

	"github.com/setpoint/setpoint/webhook/internal/rawjson"
	"github.com/setpoint/setpoint/webhook/internal/wire"
)

// An API server fills in a version's defaults after conversion. Say that v1 has the mode auto,
// which the converter leaves out of v1alpha1, where the default is fixed. On the way back,
// fixed would look like an edit and win over the saved auto. So a converted object gets its
// defaults here, and the round trip sees them.

// withDefaults gives o, which is t.there with saved values, the defaults of its version.
// An original that lacks its own defaults is a step of a server-side apply, and gets none.
//
// It also returns the body with the defaults, or that of t.there if it has added none.
func (t roundTrip) withDefaults(o wire.Object) (_ wire.Object, shown rawjson.Value) {
	schema, body := t.schemaOf(o), t.there.body
	if !schema.LacksDefault(body) || t.schemaOf(t.original.object).LacksDefault(t.written) {
		return o, body
	}
	if !bytes.Equal(o.Body, body.Text()) {
		body = rawjson.Parse(o.Body)
	}
	body = schema.Default(body)
	o.Body = body.Text()
	return o, body
}

// excusingDefaults returns end without the losses that are no more than a default making way for
// a saved value. Once auto is restored, fixed does not come back, but that overrides no edit.
func (t roundTrip) excusingDefaults(end, unrestored outcome) outcome {
	back := t.schemaOf(t.original.object).Default(end.back)
	if back == end.back {
		return end
	}
	if still, err := diff(t.original.body, result{body: back, plain: back}); err == nil {
		end.lost = slices.DeleteFunc(end.lost, func(l loss) bool { return !l.overlaps(still) && !l.overlaps(unrestored.lost) })
	}
	return end
}
