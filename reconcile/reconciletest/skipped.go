package reconciletest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/setpoint/setpoint/reconcile/reconciletest/internal/server"
)

// A function that returns at once while status.observedGeneration is current skips its work after
// a restart too, so a restart cannot show what it has left undone. Without that number it has to look again.

var observedGenerations = []string{"status.observedGeneration", "status.conditions.observedGeneration"}

// withoutObservedGenerations returns a status write for each object in whose status the
// controllers have recorded a generation.
func (tr *trial) withoutObservedGenerations() (writes []server.Request) {
	tr.h.mu.Lock()
	defer tr.h.mu.Unlock()
	done := map[server.Ref]bool{}
	for _, e := range tr.effects {
		if e.outside || done[e.ref] || !strings.HasSuffix(e.write.Resource, "/status") {
			continue
		}
		done[e.ref] = true
		obj := tr.h.server.Peek(e.ref)
		if obj == nil || tr.exempt.object(e.ref) {
			continue
		}
		obj = obj.DeepCopy()
		if removeFields(obj.Object, observedGenerations) {
			writes = append(writes, server.Request{Verb: "update", Subresource: "status", Resource: e.ref.Resource, Key: e.ref.Key, Body: snapshot(obj)})
		}
	}
	return writes
}

// lookAgain sets tr.redone, for skippedWork to judge. It has no finding of its own.
func (tr *trial) lookAgain() string {
	if writes := tr.withoutObservedGenerations(); len(writes) > 0 && tr.audit.clean != nil {
		tr.redone = slices.DeleteFunc(tr.restart(writes...), func(e effect) bool { return strings.HasSuffix(e.write.Resource, "/status") })
	}
	return ""
}

// skippedWork judges what the controllers did in a finished trial, once they had to look again.
// Some do work for each new generation, needed or not, and those do it in the scenario as written too.
func (a *audit) skippedWork(tr *trial) string {
	if len(tr.redone) == 0 {
		return ""
	}
	n := min(tr.stepsMade, len(a.clean.steps)-1)
	if _, known := a.restsAt[n]; !known {
		control := a.newTrial(asWritten, trialSpec{stopEarly: true, arrange: func(tr *trial) { tr.stopAfter(n - 1) }})
		control.rehearse()
		a.restsAt[n] = control.happened && control.finding == "" && len(control.redone) == 0
	}
	if !a.restsAt[n] {
		return ""
	}
	e := slices.MinFunc(tr.redone, func(a, b effect) int { return cmp.Compare(a.write.String(), b.write.String()) })
	return fmt.Sprintf("work was skipped. When Audit had removed observedGeneration from the status, the controllers made the write %q:\n%s\n"+
		"Likely cause: the function returns early while observedGeneration is current. Also, %s.\n%s", e.write, tr.describe(e), likelyCauses[tr.variation.name], exemptHint(e.ref))
}
