package preserve

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/setpoint/setpoint/webhook/internal/rawjson"
	"github.com/setpoint/setpoint/webhook/internal/wire"
)

// A result is what a converter made of an object.
type result struct {
	object wire.Object   // with the spellings and zeros that could be carried over
	body   rawjson.Value // object.Body, parsed
	// plain is the body exactly as the Go type wrote it. Fingerprints are taken from
	// it, so that they fit in every release, whether or not that carries spellings.
	plain rawjson.Value
}

// resultOf treats o as if a converter had just made it.
func resultOf(o wire.Object) result {
	body := rawjson.Parse(o.Body)
	return result{o, body, body}
}

// stored returns r without what the schema lacks. Two versions may share a Go type and differ
// in their schemas, and then it is the API server that loses the field.
func (c conversion) stored(r result) result {
	body := c.schemaOf(r.object).Prune(r.body)
	if body != r.body {
		if r.plain == r.body {
			r.plain = body
		}
		r.object.Body, r.body = body.Text(), body
	}
	return r
}

// withUndone returns r's object with the losses undone.
func (r result) withUndone(losses []loss) wire.Object {
	o := r.object
	o.Body = undo(r, losses)
	return o
}

// edited returns r with the replacements made in its body.
func (r result) edited(s replacements) result {
	if len(s) > 0 {
		r.object.Body = s.apply(r.object.Body)
		r.body = rawjson.Parse(r.object.Body)
	}
	return r
}

// A roundTrip takes one object to another version, and back to see what it lost.
type roundTrip struct {
	conversion
	written rawjson.Value // the body that was given
	// original is the object as it was written, with the zeros that its Go type adds.
	// The way back adds those too, and they are no loss.
	original result
	there    result // with nothing restored yet
	carried  bool   // there has a spelling or a zero that its Go type would not write back
}

// start makes the first half of a round trip.
func (c conversion) start(o wire.Object, apiVersion string) (roundTrip, error) {
	written := rawjson.Parse(o.Body)
	out, err := c.converters.Convert(c.ctx, o, apiVersion, &o.Body)
	if err != nil {
		return roundTrip{}, err
	}
	trip := roundTrip{conversion: c, written: written, original: c.stored(resultOf(o)), there: c.stored(resultOf(out))}
	respelled, dropped := differences(trip.original.plain, written)
	if c.keepSpellings {
		trip.carrySpellings(respelled)
		trip.carryZeros()
	}
	if dropped {
		trip.original = trip.original.edited(c.droppedMembers(trip.original.body, written))
	}
	return trip, nil
}

// convert converts o, and carries its spellings over.
func (c conversion) convert(o wire.Object, apiVersion string) (result, error) {
	trip, err := c.start(o, apiVersion)
	return trip.there, err
}

// An outcome is the end of a round trip.
type outcome struct {
	object wire.Object   // the converted object, with saved values restored
	back   rawjson.Value // the body that comes back from that
	lost   []loss        // what that lacks of the original
}

// finish restores the saved values, and makes the second half of the round trip. The
// way back starts from the JSON, as it will in earnest: encoding loses things too.
func (t roundTrip) finish(toRestore []loss) (outcome, error) {
	out := t.there.withUndone(toRestore)
	back, err := t.convertBack(out)
	if err != nil {
		return outcome{}, fmt.Errorf("converting back, to find what to preserve: %w", err)
	}
	lost, err := diff(t.original.body, back)
	return outcome{out, back.body, lost}, err
}

// convertBack converts o to the original's version.
func (t roundTrip) convertBack(o wire.Object) (result, error) {
	if t.carried || t.original.body != t.original.plain || t.keepSpellings && len(t.missingZeros(t.original, t.there.body)) > 0 {
		return t.convert(o, t.original.object.APIVersion)
	}
	back, err := t.converters.Convert(t.ctx, o, t.original.object.APIVersion, nil) // nothing has to be carried back
	if err != nil {
		return result{}, err
	}
	if bytes.Equal(back.Body, t.original.object.Body) { // nothing is lost, so there is no need to parse it
		return t.original, nil
	}
	return t.stored(resultOf(back)), nil
}

// maxTrials bounds the conversions that one untrusted annotation can cause.
const maxTrials = 32

// finishUnlessEdited is finish, less the saved values that override an edit at
// another path, as one member of a union does when the edit chose another. Such a
// value shows on the way back: a field changes that would have come back as it is.
func (t roundTrip) finishUnlessEdited(toRestore []loss) (outcome, error) {
	end, err := t.finish(toRestore)
	if err != nil || len(toRestore) == 0 || len(end.lost) == 0 {
		return end, err
	}
	unrestored, err := t.finish(nil)
	if err != nil {
		return end, nil //nolint:nilerr // the converter needs the saved values, so keep them
	}
	overridden := func(end outcome) int { return len(outside(end.lost, unrestored.lost)) }
	if end = t.excusingDefaults(end, unrestored); overridden(end) == 0 {
		return end, nil
	}
	// A field also changes if the original's version can now hold a saved value.
	if adopted, rest, ok := t.adoptIntoOriginal(toRestore); ok {
		if e, err := adopted.finish(rest); err == nil {
			t, toRestore, end = adopted, rest, adopted.excusingDefaults(e, unrestored)
		}
	}
	for i := min(len(toRestore), maxTrials) - 1; i >= 0 && overridden(end) > 0; i-- {
		fewer := slices.Concat(toRestore[:i], toRestore[i+1:])
		e, err := t.finish(fewer)
		if e = t.excusingDefaults(e, unrestored); err == nil && overridden(e) < overridden(end) {
			toRestore, end = fewer, e
		}
	}
	return end, nil
}

// finishDespiteRejection is for saved values with which the Go type or the converter fails on
// the way back. It restores the others, and reports whether it has dropped any.
//
// An unsigned value goes: anyone who may edit the object can write it, and it would break every
// reader of the kind. A signed one goes only if it is in order by itself, since it then clashes
// with an edit. Otherwise it is a value that another release knows and this one does not.
func (t roundTrip) finishDespiteRejection(toRestore []loss) (end outcome, dropped bool, err error) {
	if end, err = t.finish(nil); err != nil {
		return end, false, err
	}
	var accepted, kept []loss
	for i, l := range toRestore {
		keep := l.signed
		if i < maxTrials {
			if e, err := t.finish(append(slices.Clip(accepted), l)); err == nil {
				end, accepted, keep = e, append(accepted, l), true
			} else {
				keep = l.signed && t.rejectsAlone(l)
			}
		}
		if keep {
			kept = append(kept, l)
		}
	}
	end.object = t.there.withUndone(kept)
	return end, len(kept) < len(toRestore), nil
}

// rejectsAlone reports whether the way back fails for an object with nothing but the saved value.
func (t roundTrip) rejectsAlone(l loss) bool {
	if l.Value == nil {
		return false
	}
	o := t.there.object
	o.Body = nil
	for _, name := range l.Path {
		o.Body = rawjson.AppendName(append(o.Body, '{'), name)
	}
	o.Body = slices.Concat(o.Body, l.Value, bytes.Repeat([]byte("}"), len(l.Path)))
	_, err := t.converters.Convert(t.ctx, o, t.original.object.APIVersion, nil)
	return err != nil
}

// outside returns the losses that overlap none of the others.
func outside(losses, others []loss) []loss {
	return slices.DeleteFunc(slices.Clone(losses), func(l loss) bool { return l.overlaps(others) })
}

// within returns the losses that overlap one of the others.
func within(losses, others []loss) []loss {
	return slices.DeleteFunc(slices.Clone(losses), func(l loss) bool { return !l.overlaps(others) })
}
