package children

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/setpoint/setpoint/reconcile"
)

// Patches is a guest in someone else's object. It plans as a Set does, but it claims only what it has put there,
// removes no other manager's field, and asks nothing that needs the right to create.

// guestNames returns the key of the mark, and the field manager. Several owners and programs
// may have fields in one object, so both name the owner and the Set.
func (c *call) guestNames() (markKey, manager string) {
	sum := sha256.Sum256([]byte(c.name))
	return fmt.Sprintf("%s%s.%x", patchKeyPrefix, c.hash, sum[:4]), fmt.Sprintf("%s/%x", c.manager, sum[:4])
}

// patchMarksOf returns the keys of the marks that obj has, or that its managers show it should have.
func patchMarksOf(obj metav1.Object) (keys []string) {
	for key := range obj.GetAnnotations() {
		if strings.HasPrefix(key, patchKeyPrefix) {
			keys = append(keys, key)
		}
	}
	for _, entry := range obj.GetManagedFields() {
		if strings.HasPrefix(entry.Manager, managerPrefix) && strings.Count(entry.Manager, "/") == 3 {
			parts := strings.Split(entry.Manager, "/")
			keys = append(keys, patchKeyPrefix+parts[2]+"."+parts[3])
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// ensureFields is ensure for a guest.
func (c *child) ensureFields(ctx context.Context, have object) (object, error) {
	opts := c.set.objects.Options()
	switch {
	case c.owner.GetDeletionTimestamp() != nil && !c.isPrunable(have):
		return nil, nil
	case have != nil && c.checkSelected(have) == nil:
		return c.update(ctx, have)
	case opts.LabelSelector != "" || opts.FieldSelector != "": // so its event may never come
		const why = "it does not exist, or is not among the objects that this program watches"
		return nil, &blockedError{errors.New(why), nil, "TargetNotFound", why}
	}
	const why = "it does not exist"
	return nil, reconcile.Fatal(&blockedError{errors.New(why), nil, "TargetNotFound", why})
}

// withGuestMark adds to the SHAPE which of the wanted values someone else has set: one that
// happens to equal ours, or the key of their list item. To send such a value does not make it
// ours, so when it comes to differ, the SHAPE must differ too. stored is the object's SHAPE.
func (c *child) withGuestMark(s situation, stored string) situation {
	shape := sha256.New()
	_, _ = io.WriteString(shape, c.mark)
	shared := slices.DeleteFunc(makePlan(s).shared, func(at *place) bool { return at.step == c.markKey })
	if len(shared) == 0 || len(s.ours) == 0 && s.sameShape { // see isRestored
		return s
	}
	for _, at := range shared {
		_, _ = io.WriteString(shape, "\n"+at.id())
	}
	text := fmt.Sprintf("%x", shape.Sum(nil)[:8])
	metadata := maps.Clone(membersOf(s.want["metadata"]))
	annotations := maps.Clone(membersOf(metadata["annotations"]))
	annotations[c.markKey], metadata["annotations"] = text+" "+c.name, annotations
	s.want, s.sameShape = maps.Clone(s.want), text == stored
	s.want["metadata"] = metadata
	return s
}

// isRestored reports whether the mark says that all the wanted fields are ours, and the record
// has lost that, as it does when an object is made anew from a saved manifest.
func (ch *change) isRestored() bool {
	return len(ch.ours) == 0 && ch.have.GetAnnotations()[ch.markKey] == ch.mark && len(ch.have.GetManagedFields()) > 0
}

// prepareGuest refuses a plan that would destroy someone else's value. If the SHAPE is as it was
// last time, those values were ours, and to put them back is a repair. That does not go for a list
// or a map that the server records as a whole: someone may have added entries of their own to it.
func (ch *change) prepareGuest(ctx context.Context, p *plan) error {
	theirs := slices.DeleteFunc(slices.Clone(p.overwritten), func(at *place) bool { return at.step == ch.markKey || ch.sameShape && isScalar(at.live) })
	if len(theirs) > 0 && !ch.set.opts.Adopt && !keepsNoRecord(ch.have) {
		why := "someone else has set " + firstFew(theirs, ", ", (*place).String)
		return ch.blocked(ctx, ch.have, &blockedError{errors.New(why + ", and option Adopt is off"), ErrNotOwned, "FieldNotOwned", why})
	}
	if len(ch.have.GetManagedFields()) == 0 && !isOnStockFake(ch.have) { // the server adds only to a record that exists
		ch.entries = []metav1.ManagedFieldsEntry{ch.entryFor(fieldsAt("f:metadata", "f:annotations", "f:"+ch.markKey))}
	}
	return nil
}

// withdraw takes our fields out of have, with the mark and our entry in the record.
func (c *call) withdraw(ctx context.Context, have object) error {
	nothing := &child{call: c}
	s, mark := nothing.situationOf(have, have.GetManagedFields()), fieldsAt("f:metadata", "f:annotations", "f:"+c.markKey)
	s.ours, s.theirs = s.ours.union(mark), s.theirs.without(mark) // a copy or a restore gives the mark to someone else
	ops := makePlan(s).ops
	if others := slices.DeleteFunc(slices.Clone(have.GetManagedFields()), func(e metav1.ManagedFieldsEntry) bool { return isBy(e, c.manager) }); len(others) > 0 {
		ops = append(ops, operation{Op: "add", Path: "/metadata/managedFields", Value: others})
	}
	if _, err := c.set.patch(ctx, c.manager, have, ops, nil); err != nil {
		return nothing.explain(err, s.live)
	}
	c.did(ctx, verbPrune, cache.MetaObjectToName(have), "only our fields")
	return nil
}
