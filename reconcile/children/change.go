package children

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A change makes one live child into the wanted one, by at most one write that is no dry run.
type change struct {
	*child
	have object // whole, as the server has it
	situation
	entries []metav1.ManagedFieldsEntry // the record to store, if the child is being claimed
	asked   bool
}

// update makes have right, and returns the result. If the run has not seen have as it is, it
// returns a conflict in place of any write.
func (c *child) update(ctx context.Context, have object) (object, error) {
	if right, plain := c.isRightByPrecedent(have); right {
		return have, c.remember(have, 0, plain)
	}
	if err := c.render(); err != nil {
		return nil, err
	}
	ch := &change{child: c, have: have, situation: c.situationOf(have, have.GetManagedFields())}
	last, claimed := c.memory.get(c.key, have.GetUID()), c.isClaimed(have, ch.ours)
	if c.set.guest {
		claimed = !ch.isRestored()
	}
	p := makePlan(ch.situation)
	if claimed && (len(p.differences) == 0 || last.sent == c.digest && last.residue == residueOf(p)) {
		return have, c.rememberPlan(have, p)
	}
	if !c.hasSeen(have) && !c.set.guest {
		return nil, c.renderAgain()
	}
	// The record cannot tell our value from one that admission put in its place at the creation.
	// A dry run can. It is left out for a child in which admission has changed no wanted value, if it
	// has been seen to make no difference in the namespace, or if the plan touches nothing else.
	effect := c.set.admission.in(c.key.Namespace)
	isSafe := claimed && last.plain && (effect == changesNothing || effect == notKnown && p.onlySetsScalars())
	if !c.set.guest && !isSafe {
		if err := ch.ask(ctx); err != nil {
			return nil, err
		}
		if !claimed {
			if err := ch.claimRecord(ctx); err != nil {
				return nil, err
			}
		}
		informed := makePlan(ch.situation)
		if claimed && len(informed.differences) == 0 {
			return have, c.rememberPlan(have, p)
		}
		p = informed
	}
	if c.set.guest {
		if !claimed {
			if err := ch.claimRecord(ctx); err != nil {
				return nil, err
			}
			p = makePlan(ch.situation)
		}
		if err := ch.prepareGuest(ctx, p); err != nil {
			return nil, err
		}
	}
	c.memory.set(c.key, known{uid: have.GetUID(), inDoubt: true})
	reply, evicted, err := ch.write(ctx, p)
	if err != nil {
		return nil, c.explain(err, ch.live)
	}
	if reply.GetResourceVersion() != have.GetResourceVersion() || isOnStockFake(have) {
		ch.report(ctx, p, last, evicted)
	}
	return reply, c.rememberReply(reply)
}

func (ch *change) ask(ctx context.Context) (err error) {
	ch.asked = true
	ch.fresh, err = ch.rehearse(ctx, ch.have, ch.content)
	return ch.explain(err, ch.live)
}

func (ch *change) claimRecord(ctx context.Context) (err error) {
	if ch.entries, err = ch.claim(ctx, ch.have, ch.situation); err != nil {
		return err
	}
	fresh := ch.fresh
	ch.situation = ch.situationOf(ch.have, ch.entries)
	ch.fresh, ch.sameShape = fresh, false // whoever wrote last did not keep the mark true
	return nil
}

func (ch *change) try(ctx context.Context, p *plan, dry []string) (object, error) {
	ops := p.ops
	if ch.entries != nil {
		ops = append(ops, operation{Op: "add", Path: "/metadata/managedFields", Value: ch.entries})
	}
	return ch.set.patch(ctx, ch.manager, ch.have, ops, dry)
}

// write sends p. If the server finds the result invalid, it looks for a plan that is valid.
func (ch *change) write(ctx context.Context, p *plan) (reply object, evicted []*place, err error) {
	learn := ch.probe(ctx, p)
	if reply, err = ch.try(ctx, p, nil); err == nil {
		learn(reply)
	}
	if !apierrors.IsInvalid(err) || ch.set.guest {
		return reply, nil, err
	}
	if !ch.asked { // admission may have written over a default that cannot change
		if err := ch.ask(ctx); err != nil {
			return nil, nil, err
		}
		if informed := makePlan(ch.situation); encode(informed.ops) != encode(p.ops) {
			return ch.write(ctx, informed)
		}
	}
	refusal := err
	if evicted, err = ch.contradicting(ctx, p.foreign); err != nil {
		return nil, nil, err
	} else if len(evicted) == 0 {
		return nil, nil, refusal
	}
	reply, err = ch.try(ctx, ch.planWithout(evicted), nil)
	return reply, evicted, err
}

// probe finds out whether asking makes a difference in the child's namespace, unless that is
// known. It tries the plan that leaves the least in place, by a dry run. The function that it
// returns compares the outcome with the reply to the real write.
func (ch *change) probe(ctx context.Context, p *plan) (learn func(reply object)) {
	namespace, unasked := ch.key.Namespace, ch.situation
	if ch.fresh == nil || ch.entries != nil || ch.blind || ch.set.admission.in(namespace) != notKnown {
		return func(object) {}
	}
	unasked.fresh, unasked.sameShape = nil, false
	rough := makePlan(unasked)
	if encode(rough.ops) == encode(p.ops) {
		return func(object) { ch.set.admission.learn(namespace, changesNothing) }
	}
	outcome, err := ch.try(ctx, rough, dryRun)
	return func(reply object) {
		switch {
		case err == nil && sameContent(outcome, reply):
			ch.set.admission.learn(namespace, changesNothing)
		case err == nil || isRefusal(err):
			ch.set.admission.learn(namespace, changesSomething)
		}
	}
}

// sameContent compares all of two objects that a Set writes.
func sameContent(a, b object) bool {
	x, y := maps.Clone(contentOf(a)), maps.Clone(contentOf(b))
	for _, name := range notContent {
		delete(x, name)
		delete(y, name)
	}
	return reflect.DeepEqual(x, y) && maps.Equal(a.GetLabels(), b.GetLabels()) && maps.Equal(a.GetAnnotations(), b.GetAnnotations())
}

func (ch *change) planWithout(fields []*place) *plan {
	s := ch.situation
	s.evict = map[string]bool{}
	for _, at := range fields {
		s.evict[at.id()] = true
	}
	return makePlan(s)
}

// contradicting is for a write that is invalid beside these fields of other managers. It returns
// as few of them as must go, or none if they are not the cause. The server judges, by dry runs.
func (ch *change) contradicting(ctx context.Context, foreign []*place) (evict []*place, failure error) {
	isValidWithout := func(fields []*place) bool {
		if len(fields) == 0 || failure != nil || isOnStockFake(ch.have) {
			return false
		}
		_, err := ch.try(ctx, ch.planWithout(fields), dryRun)
		if err != nil && !isRefusal(err) {
			failure = err
		}
		return err == nil
	}
	evict = slices.DeleteFunc(slices.Clone(foreign), func(at *place) bool {
		return at.elements()[0] == "f:metadata" || at.pointer() == "/spec/replicas"
	})
	if !isValidWithout(evict) {
		return nil, failure
	}
	var keep func(group []*place)
	keep = func(group []*place) {
		fewer := slices.DeleteFunc(slices.Clone(evict), func(at *place) bool { return slices.Contains(group, at) })
		if isValidWithout(fewer) {
			evict = fewer
		} else if half := len(group) / 2; half > 0 {
			keep(group[:half])
			keep(group[half:])
		}
	}
	for before := 0; before != len(evict); { // one field may need another, as a mount needs its volume
		before = len(evict)
		keep(evict)
	}
	return evict, failure
}

// report says what a write has done. It is a repair if someone else had caused the difference.
func (ch *change) report(ctx context.Context, p *plan, last known, evicted []*place) {
	fields := slices.DeleteFunc(slices.Clone(p.differences), func(at *place) bool { return at.step == ch.markKey })
	isRepair := last.sent == ch.digest ||
		last.sent == 0 && ch.sameShape && slices.ContainsFunc(fields, func(at *place) bool { return at.theirs != nil })
	var details []string
	switch {
	case ch.entries != nil && !ch.set.guest && !isRepair:
		details = append(details, "taken over")
		fallthrough
	case !isRepair:
		if len(fields) > 0 {
			details = append(details, firstFew(fields, ", ", (*place).String))
		}
	case len(fields) == 0:
		details = append(details, "its mark, changed by another writer")
	default:
		details = append(details, firstFew(fields, "; ", ch.withWriter))
	}
	if len(evicted) > 0 {
		details = append(details, "removed what contradicted it: "+firstFew(evicted, "; ", ch.withWriter))
	}
	if detail := strings.Join(details, "; "); isRepair || len(evicted) > 0 {
		ch.repaired(ctx, ch.have, detail)
	} else {
		ch.did(ctx, verbChange, ch.key, detail)
	}
}

// withWriter names a field, and the other manager that has it.
func (ch *change) withWriter(at *place) string {
	if itemsOf(at.live) != nil && at.hasParts() {
		return at.String() + ", whose items were reordered or repeated"
	}
	for _, entry := range ch.have.GetManagedFields() {
		if !isBy(entry, ch.manager) && fieldsOf(entry).has(at.elements()...) {
			return fmt.Sprintf("%s, set by manager %q", at, entry.Manager)
		}
	}
	return at.String() + ", removed by a writer that left no record"
}
