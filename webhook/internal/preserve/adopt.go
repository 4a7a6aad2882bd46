package preserve

import (
	"maps"
	"slices"

	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/webhook/internal/rawjson"
	"github.com/setpoint/setpoint/webhook/internal/wire"
)

// A record says what a version lost under the converters of the release that saved
// it. A later release may lose less. Say that v1 was the hub, and an object is stored
// in v1alpha1 with "v1 lost spec.tier". Then v2, which also has a tier, becomes the
// hub. The way from v1alpha1 to v2 no longer passes through v1, where the record would
// be restored, and yet v2 must show the tier.
//
// So the object is taken to v1, restored there, and brought back. What survives that
// trip is adopted: it leaves the record and becomes part of the object. The same happens
// when an old version is given a field that it used to lack.

// adoptIntoHub adopts what the hub can hold of the other versions' records, and takes
// that out of them. It returns the hub's own losses, toRestore, with that added.
func (c conversion) adoptIntoHub(hub result, toRestore []loss, others saved) []loss {
	current, adoptedAny, signed := resultOf(hub.withUndone(toRestore)), false, allSigned(toRestore)
	known := c.converters.APIVersions()
	// Adopting one record can make another fit, which was saved on top of it.
	for round, progress := 0, true; progress && round < 3; round++ {
		progress = false
		for _, version := range slices.Sorted(maps.Keys(others)) {
			if !slices.Contains(known, c.group+"/"+version) {
				c.logUnknown(hub.object, version)
				continue
			}
			r := others[version]
			adopted, rest, ok := c.adopt(current, c.group+"/"+version, r.losses)
			if !ok || overwritesRestored(hub, current, adopted) {
				continue
			}
			// The hub's own losses may have been saved on top of what was just adopted.
			current = resultOf(adopted.withUndone(toRestore))
			adoptedAny, progress, signed = true, true, signed && allSigned(r.losses)
			others[version] = record{rest, r.namesKind}
			if len(rest) == 0 {
				delete(others, version)
			}
		}
	}
	if !adoptedAny {
		return toRestore
	}
	// As losses of the hub, the adopted values get the same check for edits as any other.
	all, err := diff(current.body, hub)
	if err != nil {
		return toRestore
	}
	return withSigned(all, signed)
}

// overwritesRestored reports whether adoption replaces a value that differs between
// hub and current. Such a value was set through the hub, later than any other
// version's record was saved, so it is an edit and wins.
func overwritesRestored(hub, current, adopted result) bool {
	restored, err1 := diff(current.body, hub)
	changed, err2 := diff(adopted.body, current)
	return err1 != nil || err2 != nil || len(within(changed, restored)) > 0 && !onlyAdds(current.body, adopted.body)
}

// adoptIntoOriginal returns the round trip of an original that has adopted what it
// can hold of toRestore, and the rest of that. The original may have been edited since
// the record was saved, so adoption may add to it but not change it.
//
// A forged record could set any field in this way, and looks just like a real one. That does no
// harm if the value has been checked as a write of it would be. One that has not is adopted only
// if some third version, such as the former hub, cannot hold it, which explains the record.
func (t roundTrip) adoptIntoOriginal(toRestore []loss) (_ roundTrip, rest []loss, ok bool) {
	schema := t.schemaOf(t.there.object)
	candidates := slices.DeleteFunc(slices.Clone(toRestore), func(l loss) bool { return !l.signed && !schema.ChecksFully(l.Path) })
	explained := t.lostByAThirdVersion(outside(toRestore, candidates))
	doubtful := len(explained) > 0
	candidates = slices.SortedFunc(slices.Values(append(candidates, explained...)), loss.compare)
	if len(candidates) == 0 {
		return t, nil, false
	}
	adopted, rest, ok := t.adopt(resultOf(t.original.object), t.there.object.APIVersion, candidates)
	if !ok || !onlyAdds(t.original.body, adopted.body) || doubtful && !t.looksAlikeInAThirdVersion(adopted) {
		return t, nil, false
	}
	trip, err := t.start(adopted.object, t.there.object.APIVersion)
	rest = append(rest, outside(outside(toRestore, candidates), rest)...)
	slices.SortFunc(rest, loss.compare)
	return trip, rest, err == nil
}

// lostByAThirdVersion returns the saved values that, once restored, do not survive a
// trip through some third version.
func (t roundTrip) lostByAThirdVersion(toRestore []loss) []loss {
	if len(toRestore) == 0 {
		return nil
	}
	restored, survivors := resultOf(t.there.withUndone(toRestore)), toRestore
	for _, third := range t.thirdVersions() {
		a := attempt{conversion: t.conversion}
		back := a.convertViaHub(a.convertViaHub(restored, third), t.there.object.APIVersion)
		survivors = outside(survivors, a.diff(restored, back))
	}
	return outside(toRestore, survivors)
}

// looksAlikeInAThirdVersion reports whether some third version cannot tell adopted from
// the original. It stops a field that all versions have from being adopted as part of
// a saved object or list that also holds one that they do not.
func (t roundTrip) looksAlikeInAThirdVersion(adopted result) bool {
	return slices.ContainsFunc(t.thirdVersions(), func(third string) bool {
		a := attempt{conversion: t.conversion}
		changes := a.diff(a.convertViaHub(adopted, third), a.convertViaHub(t.original, third))
		return a.err == nil && len(changes) == 0
	})
}

// thirdVersions returns the versions that are at neither end of t.
func (t roundTrip) thirdVersions() []string {
	return slices.DeleteFunc(t.converters.APIVersions(), func(v string) bool {
		return v == t.original.object.APIVersion || v == t.there.object.APIVersion
	})
}

// adopt returns the object with what it can hold of the losses of another version, and
// the rest of those. It returns false if it can hold none, or if a converter fails.
func (c conversion) adopt(object result, other string, losses []loss) (_ result, rest []loss, ok bool) {
	own := object.object.APIVersion
	a := attempt{conversion: c}
	there := a.convert(object.object, other)
	without := a.convert(there.object, own)
	if a.err == nil {
		losses = c.followListEdits(object, there, losses)
	}
	restored := a.undo(there, losses)
	with := a.convert(restored.object, own)
	if schema := c.schemaOf(object.object); a.err != nil || rawjson.Equal(schema.Default(with.body), schema.Default(without.body)) {
		return result{}, nil, false // the usual case: the losses are still losses
	}

	// A saved value can also change the object by overriding an edit, as the former
	// member of a union does. Only one that is held comes back in its own place.
	held := within(within(losses, a.diff(restored, there)), a.diff(a.convert(with.object, other), there))
	if a.err == nil {
		held = c.passingSchema(there, held)
	}
	restored = a.undo(there, held)
	with = a.convert(restored.object, own)
	adopted := a.undo(object, a.diff(with, resultOf(without.object)))
	back := a.convert(adopted.object, other)
	stillLost := a.diff(restored, back)
	for i := range stillLost {
		stillLost[i].signed = allSigned(within(held, stillLost[i:i+1]))
	}
	if a.err != nil || len(outside(stillLost, held)) > 0 || rawjson.Equal(adopted.body, object.body) {
		return result{}, nil, false
	}
	rest = append(outside(outside(losses, held), stillLost), stillLost...)
	slices.SortFunc(rest, loss.compare)
	return adopted, rest, true
}

// An attempt runs steps that may fail, and skips those after the first that does.
type attempt struct {
	conversion conversion
	err        error
}

func (a *attempt) convert(o wire.Object, apiVersion string) (r result) {
	if a.err == nil {
		r, a.err = a.conversion.convert(o, apiVersion)
	}
	return r
}

// convertViaHub converts between any two versions.
func (a *attempt) convertViaHub(r result, apiVersion string) result {
	if hub := a.conversion.hub; r.object.APIVersion != hub && apiVersion != hub {
		r = a.convert(r.object, hub)
	}
	return a.convert(r.object, apiVersion)
}

func (a *attempt) undo(r result, losses []loss) result {
	if a.err != nil {
		return result{}
	}
	return resultOf(r.withUndone(losses))
}

func (a *attempt) diff(want, got result) (losses []loss) {
	if a.err == nil {
		losses, a.err = diff(want.body, got)
	}
	return losses
}

// onlyAdds reports whether after has every value of before. A zero value counts as
// absent, since a Go type without omitempty writes one for a field that is not set.
func onlyAdds(before, after rawjson.Value) bool {
	switch {
	case before.IsNull() || before.IsZero():
		return true
	case before.IsObject() && after.IsObject():
		return rawjson.ZipMembers(before, after, func(_ []byte, before, after rawjson.Value) bool { return onlyAdds(before, after) })
	case before.IsList() && after.IsList():
		return rawjson.ZipItems(before, after, onlyAdds)
	}
	return rawjson.Equal(before, after)
}

func (c conversion) logUnknown(o wire.Object, version string) {
	c.unknownLog.Do(func() {
		klog.FromContext(c.ctx).Info("An object has preserved data of a version that has no converter here; the data is kept, but cannot be restored. Logged once",
			"object", o.String(), "version", version[:min(len(version), 100)])
	})
}
