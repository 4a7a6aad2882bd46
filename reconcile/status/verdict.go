package status

import (
	"regexp"

	"github.com/setpoint/setpoint/internal/clip"
	"github.com/setpoint/setpoint/internal/errtree"
	"github.com/setpoint/setpoint/reconcile"
)

// The types of the conditions.
const (
	ready       = "Ready"
	reconciling = "Reconciling"
	stalled     = "Stalled"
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

// Reason gives err the reason that the conditions and the Event will show: one word in
// CamelCase, such as "InvalidSpec". It may be inside or outside [reconcile.Fatal].
// Reason(reason, nil) is nil.
//
// An error without one shows as "Retrying", or as "Failed" if it is Fatal. So does one
// whose reason the API would refuse, and that reason then begins the message.
func Reason(reason string, err error) error {
	if err == nil {
		return nil
	}
	return &reasonError{err, reason}
}

type reasonError struct {
	error
	reason string
}

func (e *reasonError) Unwrap() error { return e.error }

func judge(err error, progress *verdict) *verdict {
	switch {
	case err == nil && progress != nil:
		return progress
	case err == nil:
		return &verdict{state: ready, reason: "Reconciled"}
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
	v := newVerdict(state, reasonOf(err), fallback, err.Error())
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

// reasonOf returns the first and outermost reason in err, or "".
func reasonOf(err error) string {
	if e, ok := err.(*reasonError); ok { //nolint:errorlint // errors.As cannot see into an Aggregate
		return e.reason
	}
	for _, part := range errtree.Causes(err) {
		if reason := reasonOf(part); reason != "" {
			return reason
		}
	}
	return ""
}
