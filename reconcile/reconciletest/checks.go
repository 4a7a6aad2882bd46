package reconciletest

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/diff"

	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/reconciletest/internal/server"
)

const (
	// retryPatience is how long Audit waits for the controllers to settle, where the
	// scenario has not promised that they can.
	retryPatience = 10 * time.Minute
	// timerPatience is how long a patient trial gives a RequeueAfter or a Poll.
	timerPatience = time.Hour
	// idleTime passes before the restart, and downtime during it. They are not round,
	// so that no timer of the controllers is likely to fall due just then.
	idleTime = 67 * time.Second
	downtime = 2 * time.Second
)

// settleWithin is Settle, but gives up quietly after d.
func (tr *trial) settleWithin(d time.Duration) (settled bool) {
	return tr.h.waitFor(d, tr.h.unsettled)
}

// inspect makes Audit's three checks, and sets tr.finding. Nothing of the scenario
// may follow, because it moves the clock and deletes objects.
func (tr *trial) inspect() {
	h := tr.h
	if h.process == nil { // the scenario's check has stopped it
		h.Restart()
	}
	h.mu.Lock()
	tr.inspecting, tr.writes.target = true, callID{}
	h.mu.Unlock()
	tr.settleWithin(retryPatience)
	if tr.patient {
		h.Advance(timerPatience)
	}
	h.Advance(idleTime)
	settled := tr.settleWithin(retryPatience)

	switch tr.finding = tr.checkPruning(); {
	case tr.finding != "":
	case !settled: // the controllers do not claim that their work is done
		tr.finding = tr.checkFailures()
	default:
		if tr.finding = tr.checkRestart(); tr.finding == "" {
			tr.finding = tr.checkLeftovers()
		}
	}
}

func (tr *trial) checkPruning() string {
	tr.h.mu.Lock()
	defer tr.h.mu.Unlock()
	if len(tr.pruned) == 0 {
		return ""
	}
	return "a write was pruned by the CRD's schema:\n" + joinFirstLines(slices.Compact(slices.Sorted(slices.Values(tr.pruned)))) +
		"\nLikely cause: the manifest is older than the Go type, or a json tag is misspelt. Generate the manifest again."
}

// restart replaces the process, and returns what the new one changes.
func (tr *trial) restart() []effect {
	h := tr.h
	h.Stop()
	h.Advance(downtime)
	h.mu.Lock()
	tr.effects, h.faults.next = nil, nil
	h.mu.Unlock()
	h.Restart()
	tr.settleWithin(retryPatience)
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(tr.effects), func(e effect) bool {
		return tr.exempt.object(e.ref) || e.write.Verb != "deletecollection" && reflect.DeepEqual(content(e.before), content(e.after))
	})
}

func (tr *trial) checkRestart() string {
	runsOfOld := tr.h.Runs()
	effects := tr.restart()
	if len(effects) == 0 {
		return ""
	}
	first := effects[0]
	lines := []string{fmt.Sprintf("a restart changed something. The old process had settled, and the new one made the write %q:", first.write), first.String()}
	if len(tr.changes) > 0 {
		lines = append(lines, "The last change from outside was "+tr.changes[len(tr.changes)-1].what+".")
	}
	return strings.Join(append(lines, "Likely cause: "+tr.causeOf(first, runsOfOld)+".", exemptHint(first.ref)), "\n")
}

// causeOf guesses why the old process, whose runs are given, had not made a write.
func (tr *trial) causeOf(e effect, runs []reconcile.Result) string {
	if slices.ContainsFunc(tr.restart(), func(again effect) bool { return again.write == e.write }) {
		return "the function is not idempotent, for a second restart made this write again. Look for the time, a random value, a map's order or a counter in what it writes"
	}
	lastRun := -1
	for i, r := range runs {
		if r.Controller == e.run.Controller && r.Key == e.run.Key {
			lastRun = i
		}
	}
	var unnoticed []string
	for _, c := range tr.changes {
		if c.runsBefore > lastRun {
			unnoticed = append(unnoticed, c.what)
		}
	}
	callFailed := tr.variation.name == readFails || faultStories[fault(tr.variation.name)] != ""
	if len(unnoticed) > 0 && e.run.Controller != "" && !callFailed {
		return fmt.Sprintf("a wake-up was missed, for %s did not run after %s. Read the object with Track, or add a source for it, and look at the predicates",
			describeRun(e.run), strings.Join(unnoticed, ", or after "))
	}
	return cmp.Or(likelyCauses[tr.variation.name], "the function skipped work because of something that it remembers, or ignored an error")
}

// content is an object without the fields that record who wrote it and when.
func content(obj *server.Object) map[string]any {
	if obj == nil {
		return nil
	}
	fields := obj.DeepCopy().Object
	unstructured.RemoveNestedField(fields, "metadata", "resourceVersion")
	unstructured.RemoveNestedField(fields, "metadata", "managedFields")
	return fields
}

func (e effect) String() string {
	switch {
	case e.after == nil:
		return "it deleted " + e.ref.String()
	case e.before == nil:
		return "it created " + e.ref.String()
	}
	return strings.TrimSpace(diff.Diff(content(e.before), content(e.after)))
}

func (tr *trial) checkLeftovers() string {
	tr.h.mu.Lock()
	created := slices.Clone(tr.created)
	tr.h.mu.Unlock()
	for _, c := range created {
		if cause := tr.whyLeftBehind(c); cause != "" && !tr.isStillWanted(c) {
			owner := slices.MinFunc(c.madeFor, func(a, b server.Ref) int { return cmp.Compare(a.String(), b.String()) })
			return fmt.Sprintf("%s was left behind. Controller %q created it for %s, which is gone.\nLikely cause: %s.\n%s",
				c.ref, c.run.Controller, owner, cause, exemptHint(c.ref))
		}
	}
	return ""
}

// whyLeftBehind returns "" unless the object has outlived what it was made for, and
// would do so in a cluster with a garbage collector too.
func (tr *trial) whyLeftBehind(c *creation) string {
	s := tr.h.server
	obj := s.Peek(c.ref)
	ownerIsGone := len(c.madeFor) > 0 && !slices.ContainsFunc(c.madeFor, func(ref server.Ref) bool { return s.Peek(ref) != nil })
	if obj == nil || obj.GetUID() != c.uid || !ownerIsGone || tr.exempt.object(c.ref) {
		return ""
	}
	if obj.GetDeletionTimestamp() != nil {
		if i := slices.IndexFunc(c.finalizers, func(f string) bool { return slices.Contains(obj.GetFinalizers(), f) }); i >= 0 {
			return fmt.Sprintf("it was created with the finalizer %q, which nothing removes", c.finalizers[i])
		}
		return ""
	}
	if len(c.owners) == 0 {
		return "it has no owner reference. Set one, and keep it in updates. Where none is allowed, as across namespaces, delete the object under a finalizer"
	}
	for _, owner := range c.owners {
		if problem := tr.ownerProblem(c.ref, owner); problem != "" {
			return problem
		}
	}
	return ""
}

// ownerProblem says why the garbage collector cannot act on a reference, or "".
func (tr *trial) ownerProblem(child server.Ref, owner metav1.OwnerReference) string {
	kind := schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind()
	resource, ok := tr.h.server.Find(func(r server.Resource) bool { return r.GVK().GroupKind() == kind })
	switch {
	case !ok:
		return fmt.Sprintf("its owner reference names the kind %s, which the server does not have, so the garbage collector cannot look the owner up", kind)
	case resource.Namespaced && child.Key.Namespace == "":
		return "it is cluster-scoped and its owner is not, so the garbage collector ignores the reference. Delete it under a finalizer"
	}
	return ""
}

// isStillWanted finds out whether other keys share the object: if so, they put it back.
func (tr *trial) isStillWanted(c *creation) bool {
	tr.remove(c.ref)
	tr.settleWithin(retryPatience)
	tr.restart()
	obj := tr.h.server.Peek(c.ref)
	return obj != nil && obj.GetUID() != c.uid
}

func exemptHint(ref server.Ref) string {
	return fmt.Sprintf("If this is meant to be, for this object: h.Exempt(%q)", ref)
}
