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

// A verdict is what a run says of its object. A nil verdict says nothing new.
type verdict struct {
	state           string // the type of the one condition that is true
	reason, message string
	failed          bool
}

// The verdicts that have no words of the author's.
var (
	reconciled    = &verdict{state: ready, reason: "Reconciled"}
	terminating   = &verdict{state: reconciling, reason: "Terminating", message: "the object is being deleted"}
	specChanged   = &verdict{state: reconciling, reason: "Progressing", message: "the spec has changed"}
	pausedVerdict = &verdict{state: paused, reason: "Paused", message: "the controller leaves the object alone"}
)

// judge returns the verdict for a result. success is the verdict if there is no error.
func judge(err error, success *verdict) *verdict {
	switch {
	case err == nil:
		return success
	case !reconcile.IsFatal(err) && errtree.OnlyConflicts(err, reconcile.IsFatal):
		return nil
	}
	return failure(err)
}

func failure(err error) *verdict {
	state, fallback := reconciling, "Retrying"
	if reconcile.IsFatal(err) {
		state, fallback = stalled, "Failed"
	}
	v := newVerdict(state, reasonOf(err), fallback, messageOf(err))
	v.failed = true
	return v
}

// newVerdict keeps within what the API allows, since a refused write would report nothing.
func newVerdict(state, reason, fallback, message string) *verdict {
	if len(reason) > maxReason || !reasonFormat.MatchString(reason) {
		if reason != "" {
			message = clip.Text(reason, maxReason) + ": " + message
		}
		reason = fallback
	}
	return &verdict{state: state, reason: reason, message: clip.Text(message, maxMessage)}
}

// gravity orders verdicts, from none or Ready up to Stalled.
func (v *verdict) gravity() int {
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
