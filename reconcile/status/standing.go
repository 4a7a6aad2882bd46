package status

import (
	"regexp"

	"github.com/setpoint/setpoint/internal/clip"
	"github.com/setpoint/setpoint/internal/errtree"
	"github.com/setpoint/setpoint/reconcile"
)

// The API's limits for a condition, in bytes.
const (
	maxReason  = 1024
	maxMessage = 32768
)

var reasonFormat = regexp.MustCompile(`^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$`)

// A standing is what a run says of its object. A nil standing says nothing new.
type standing struct {
	state           string // the type of the one condition that is true
	reason, message string
	failed          bool
}

// The standings that have no words of the author's.
var (
	reconciled     = &standing{state: ready, reason: "Reconciled"}
	terminating    = &standing{state: reconciling, reason: "Terminating", message: "the object is being deleted"}
	specChanged    = &standing{state: reconciling, reason: "Progressing", message: "the spec has changed"}
	pausedStanding = &standing{state: paused, reason: "Paused", message: "the controller leaves the object alone"}
)

// judge returns the standing for a result. success is the standing if there is no error.
func judge(err error, success *standing) *standing {
	switch {
	case err == nil:
		return success
	case !reconcile.IsFatal(err) && errtree.OnlyConflicts(err, reconcile.IsFatal):
		return nil
	}
	return failure(err)
}

func failure(err error) *standing {
	state, fallback := reconciling, "Retrying"
	if reconcile.IsFatal(err) {
		state, fallback = stalled, "Failed"
	}
	v := newStanding(state, reasonOf(err), fallback, messageOf(err))
	v.failed = true
	return v
}

// newStanding keeps within what the API allows, since a refused write would report nothing.
func newStanding(state, reason, fallback, message string) *standing {
	if len(reason) > maxReason || !reasonFormat.MatchString(reason) {
		if reason != "" {
			message = clip.Text(reason, maxReason) + ": " + message
		}
		reason = fallback
	}
	return &standing{state: state, reason: reason, message: clip.Text(message, maxMessage)}
}

// gravity orders standings, from none or Ready up to Stalled.
func (v *standing) gravity() int {
	switch {
	case v == nil || v.state == ready || v.state == paused:
		return 0
	case !v.failed:
		return 1
	case v.state == reconciling:
		return 2
	}
	return 3
}
