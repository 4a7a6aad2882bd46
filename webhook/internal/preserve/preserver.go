package preserve

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/webhook/internal/rawjson"
	"github.com/setpoint/setpoint/webhook/internal/wire"
)

// Converters are the typed functions of one kind.
type Converters interface {
	// Has reports whether the version, such as example.com/v1, has converters.
	Has(apiVersion string) bool
	// APIVersions returns the versions that have converters, the hub included, in order.
	APIVersions() []string
	// Convert converts between the hub and a spoke, either way. If normalized is not
	// nil, it also sets that as Normalize would, which saves decoding o twice.
	Convert(ctx context.Context, o wire.Object, apiVersion string, normalized *[]byte) (wire.Object, error)
	// Normalize returns o's body as its Go type writes it. If the type lacks a field of
	// the spec, as an older replica's may, it returns the body unchanged.
	Normalize(ctx context.Context, o wire.Object) ([]byte, error)
}

// A Preserver converts objects of one kind without losing any part of their spec.
// It is safe for concurrent use.
type Preserver struct {
	converters       Converters
	group, hub, kind string // hub is an apiVersion, and kind is Kind.group
	dropLog          rate.Sometimes
	unknownLog       sync.Once
}

// New returns a Preserver for the kind whose hub is given.
func New(hub schema.GroupVersionKind, converters Converters) *Preserver {
	return &Preserver{
		converters: converters, dropLog: wire.LogPace(),
		group: hub.Group, hub: hub.GroupVersion().String(), kind: hub.GroupKind().String(),
	}
}

// Convert converts between the hub and a spoke. It restores what was saved for the
// version that o arrives at, and saves what the version that o leaves would lose.
func (p *Preserver) Convert(ctx context.Context, o wire.Object, apiVersion string) (wire.Object, error) {
	out, err := conversion{p, ctx, true}.run(o, apiVersion)
	if errors.Is(err, errTooLarge) { // spellings are not worth a failure
		out, err = conversion{p, ctx, false}.run(o, apiVersion)
	}
	if errors.Is(err, errTooLarge) {
		err = fmt.Errorf("preserving what %s cannot hold: %w", apiVersion, errTooLarge)
	}
	return out, err
}

// A conversion is one attempt of Convert.
type conversion struct {
	*Preserver
	ctx           context.Context
	keepSpellings bool
}

func (c conversion) run(o wire.Object, apiVersion string) (wire.Object, error) {
	from, to := versionName(o.APIVersion), versionName(apiVersion)
	records, err := takeFrom(&o, c.kind)
	if err != nil {
		c.logDropped(o, err)
	}
	toRestore := records[to].losses
	delete(records, to)
	delete(records, from) // o is at that version now, so its own spec is the truth

	trip, err := c.start(o, apiVersion)
	if err != nil {
		return o, err
	}
	if apiVersion == c.hub && len(records) > 0 {
		toRestore = c.adoptIntoHub(trip.there, toRestore, records)
	}
	end, err := trip.finishUnlessEdited(toRestore)
	if err != nil && len(toRestore) > 0 && !errors.Is(err, errTooLarge) {
		// Anyone who may edit the object can write the annotation. What the Go type
		// or the converter rejects would otherwise break every reader of the kind.
		c.logDropped(o, err)
		end, err = trip.finish(nil)
	}
	if err != nil {
		return o, err
	}
	for _, l := range end.lost {
		if err := checkReadable(l); err != nil { // it would be dropped on the way back
			return o, fmt.Errorf("preserving what %s cannot hold: %w", apiVersion, err)
		}
	}
	if len(end.lost) > 0 {
		records[from] = record{losses: end.lost, namesKind: true}
	}
	err = records.putOn(&end.object, c.kind)
	return end.object, err
}

func versionName(apiVersion string) string {
	return apiVersion[strings.IndexByte(apiVersion, '/')+1:]
}

func (c conversion) logDropped(o wire.Object, err error) {
	c.dropLog.Do(func() {
		klog.FromContext(c.ctx).Error(errors.New(wire.Message(err)), "Dropped corrupt preserved data", "object", o.String(), "annotation", Annotation)
	})
}

// A result is what a converter made of an object.
type result struct {
	object wire.Object   // with the spellings that could be carried over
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

// withUndone returns r's object with the losses undone.
func (r result) withUndone(losses []loss) wire.Object {
	o := r.object
	o.Body = undo(r, losses)
	return o
}

// A roundTrip takes one object to another version, and back to see what it lost.
type roundTrip struct {
	conversion
	// original is the object as its Go type writes it, but in its own spellings. What
	// the type itself leaves out, such as an empty string, is then no loss.
	original  result
	respelled bool   // original has a spelling that its Go type would change
	there     result // with nothing restored yet
}

// start makes the first half of a round trip.
func (c conversion) start(o wire.Object, apiVersion string) (roundTrip, error) {
	written := o.Body
	out, err := c.converters.Convert(c.ctx, o, apiVersion, &o.Body)
	if err != nil {
		return roundTrip{}, err
	}
	trip := roundTrip{conversion: c, original: resultOf(o), there: resultOf(out)}
	if c.keepSpellings {
		trip.carrySpellings(rawjson.Parse(written))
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
	object wire.Object // the converted object, with saved values restored
	lost   []loss      // what the original would lose on the way back from that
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
	return outcome{out, lost}, err
}

func (t roundTrip) convertBack(o wire.Object) (result, error) {
	if t.respelled {
		return t.convert(o, t.original.object.APIVersion)
	}
	back, err := t.converters.Convert(t.ctx, o, t.original.object.APIVersion, nil) // no spelling has to come back
	if err != nil {
		return result{}, err
	}
	return resultOf(back), nil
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
	if overridden(end) == 0 {
		return end, nil
	}
	// A field also changes if the original's version can hold a saved value since the hub moved.
	if adopted, rest, ok := t.adoptIntoOriginal(toRestore); ok {
		if e, err := adopted.finish(rest); err == nil {
			t, toRestore, end = adopted, rest, e
		}
	}
	for i := min(len(toRestore), maxTrials) - 1; i >= 0 && overridden(end) > 0; i-- {
		fewer := slices.Concat(toRestore[:i], toRestore[i+1:])
		if e, err := t.finish(fewer); err == nil && overridden(e) < overridden(end) {
			toRestore, end = fewer, e
		}
	}
	return end, nil
}

// outside returns the losses that overlap none of the others.
func outside(losses, others []loss) []loss {
	return slices.DeleteFunc(slices.Clone(losses), func(l loss) bool { return l.overlaps(others) })
}

// within returns the losses that overlap one of the others.
func within(losses, others []loss) []loss {
	return slices.DeleteFunc(slices.Clone(losses), func(l loss) bool { return !l.overlaps(others) })
}
