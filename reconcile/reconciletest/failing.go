package reconciletest

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/reconcile/reconciletest/internal/server"
)

// checkFailures is for controllers that have not settled. A key may be right to keep
// failing: the scenario was cut short before an object that it needs, or Audit's edit
// has made a Secret invalid. So this reports only two failures that no input explains.
func (tr *trial) checkFailures() string {
	h := tr.h
	h.mu.Lock()
	failing, created := maps.Clone(h.process.failing), slices.Clone(tr.created)
	h.mu.Unlock()
	for _, c := range created {
		if err := failing[c.run]; isAlreadyExists(err, c.ref) && tr.isStillItsOwn(c) {
			return fmt.Sprintf("%s keeps failing to create %s, which it has created itself: %v\n"+
				"Likely cause: the function can create the object, but not update it.\n%s", describeRun(c.run), c.ref, err, exemptHint(c.ref))
		}
	}
	if len(failing) == 0 {
		return ""
	}
	effects := tr.restart()
	if len(h.unsettled()) > 0 || len(effects) == 0 && len(tr.exempt.objects) > 0 {
		return "" // the failure lasts, or may concern an exempt object
	}
	id := slices.MinFunc(slices.Collect(maps.Keys(failing)), compareRuns)
	return fmt.Sprintf("%s kept failing until a restart: %v\n"+
		"Likely cause: the function remembers something that is no longer true, or returns an error for a key whose object is gone.", describeRun(id), failing[id])
}

// isAlreadyExists reports whether err is the server's refusal to create the object again.
func isAlreadyExists(err error, ref server.Ref) bool {
	var status apierrors.APIStatus
	if !apierrors.IsAlreadyExists(err) || !errors.As(err, &status) {
		return false
	}
	details := status.Status().Details
	return details != nil && details.Kind == ref.Resource.Resource && details.Name == ref.Key.Name
}

// isStillItsOwn reports whether the key that created an object has no reason to take it
// for someone else's. It has one if the key's own object was deleted and created again.
func (tr *trial) isStillItsOwn(c *creation) bool {
	obj := tr.h.server.Peek(c.ref)
	if obj == nil || obj.GetUID() != c.uid || obj.GetDeletionTimestamp() != nil || tr.exempt.object(c.ref) {
		return false
	}
	return slices.ContainsFunc(c.madeFor, func(ref server.Ref) bool {
		owner := tr.h.server.Peek(ref)
		return owner != nil && slices.ContainsFunc(obj.GetOwnerReferences(), func(r metav1.OwnerReference) bool { return r.UID == owner.GetUID() })
	})
}
