package status

import (
	"cmp"
	"slices"
	"strings"

	"github.com/setpoint/setpoint/internal/errtree"
)

// Reason gives err the reason that the conditions and the Event will show: one word in
// CamelCase, such as "InvalidSpec". It may be inside or outside [reconcile.Fatal].
// Reason(reason, nil) is nil.
//
// An error without one shows as "Retrying", or as "Failed" if it is Fatal. So does one
// whose reason the API would refuse, and that reason then begins the message.
//
// An error type can give its own, with a method ConditionReason() string. The outermost
// reason counts, and of joined errors the first.
func Reason(reason string, err error) error {
	if err == nil {
		return nil
	}
	return &wordedError{error: err, reason: reason}
}

// Public gives err the message that the conditions and the Event will show, in place of its
// text and of any text that is wrapped around it. The log still gets err's text. Use it for
// an error that those who can read the object should not see. Public(message, nil) is nil.
//
// Of joined errors, each shows its own message or text. An error type can give its own
// message, with a method ConditionMessage() string.
func Public(message string, err error) error {
	if err == nil {
		return nil
	}
	return &wordedError{error: err, message: cmp.Or(message, "the controller's log has the cause")}
}

// A wordedError has a reason or a message. An empty one leaves the choice to the error inside.
type wordedError struct {
	error
	reason, message string
}

func (e *wordedError) Unwrap() error            { return e.error }
func (e *wordedError) ConditionReason() string  { return e.reason }
func (e *wordedError) ConditionMessage() string { return e.message }

// reasonOf returns the first and outermost reason in err, or "". It and messageOf walk the
// tree themselves, because errors.As cannot see into an Aggregate.
func reasonOf(err error) string {
	if e, ok := err.(interface{ ConditionReason() string }); ok && e.ConditionReason() != "" {
		return e.ConditionReason()
	}
	for _, part := range errtree.Causes(err) {
		if reason := reasonOf(part); reason != "" {
			return reason
		}
	}
	return ""
}

// messageOf returns err's text, without that of any part which has a message of its own.
func messageOf(err error) string {
	if e, ok := err.(interface{ ConditionMessage() string }); ok && e.ConditionMessage() != "" {
		return e.ConditionMessage()
	}
	if !hasMessage(err) {
		return err.Error()
	}
	var messages []string
	for _, part := range errtree.Causes(err) {
		if part != nil {
			messages = append(messages, messageOf(part))
		}
	}
	return strings.Join(slices.Compact(messages), "\n")
}

func hasMessage(err error) bool {
	e, ok := err.(interface{ ConditionMessage() string })
	return ok && e.ConditionMessage() != "" || slices.ContainsFunc(errtree.Causes(err), hasMessage)
}
