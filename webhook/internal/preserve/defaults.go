package preserve

import (
	"bytes"
	"slices"

	"github.com/setpoint/setpoint/webhook/internal/rawjson"
)

// An API server fills in a version's defaults after conversion. Say that v1 has the mode auto,
// which the converter leaves out of v1alpha1, where the default is fixed. On the way back,
// fixed would look like an edit and win over the saved auto. So what is saved must fit the
// object both with its defaults and without, as a write of the status sends it back.
//
// Writing the defaults into the converted object would be simpler. But a server-side apply
// converts an object that lacks a field to learn what to remove, and would then remove nothing.

// lostWithDefaults returns end.lost, with what is lost once the converted object has its defaults.
func (t roundTrip) lostWithDefaults(end outcome) []loss {
	o, schema, body := end.object, t.schemaOf(end.object), t.there.body
	if !schema.LacksDefault(body) {
		return end.lost
	}
	if !bytes.Equal(o.Body, body.Text()) { // a restored value needs no default
		if body = rawjson.Parse(o.Body); !schema.LacksDefault(body) {
			return end.lost
		}
	}
	o.Body = schema.DefaultedText(body)
	back, err := t.convertBack(o)
	if err != nil || bytes.Equal(back.body.Text(), end.back.Text()) {
		return end.lost
	}
	// A default that the original would get anyway is no loss.
	own := t.schemaOf(t.original.object)
	lost, err1 := diff(t.original.body, back)
	lasting, err2 := diff(own.Default(t.original.body), result{body: own.Default(back.body), plain: back.plain})
	if err1 != nil || err2 != nil {
		return end.lost
	}
	lost = within(lost, lasting)
	return slices.SortedFunc(slices.Values(append(outside(end.lost, lost), lost...)), loss.compare)
}

// followMissingDefaults returns the losses, made to fit an original that has not been given its defaults.
func (t roundTrip) followMissingDefaults(losses []loss) []loss {
	o, schema := t.original.object, t.schemaOf(t.original.object)
	if len(losses) == 0 || !schema.LacksDefault(t.written) {
		return losses
	}
	o.Body = schema.DefaultedText(t.written)
	defaulted, err := t.convert(o, t.there.object.APIVersion)
	if err != nil {
		return losses
	}
	losses = slices.Clone(losses)
	with, without := finder{root: defaulted.plain}, finder{root: t.there.plain}
	for i, l := range losses {
		if fingerprint(with.at(l.Path)) == l.If {
			losses[i].If = fingerprint(without.at(l.Path))
		}
	}
	return losses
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
