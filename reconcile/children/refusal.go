package children

import (
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/reconcile"
)

// isRefusal reports whether the server has looked at an object and will not have it.
func isRefusal(err error) bool {
	return apierrors.IsInvalid(err) || apierrors.IsForbidden(err) || apierrors.IsBadRequest(err)
}

// causesOf returns what the server found wrong with an object, or nil for any other error.
func causesOf(err error) []metav1.StatusCause {
	var status apierrors.APIStatus
	if !apierrors.IsInvalid(err) || !errors.As(err, &status) || status.Status().Details == nil {
		return nil
	}
	return status.Status().Details.Causes
}

// isImmutable reports whether the server refused to change a field of an existing
// object. It has no reason of its own for that, so the words must tell. A wrong no
// costs only retries.
func isImmutable(cause metav1.StatusCause) bool {
	return slices.ContainsFunc([]string{
		"immutable", "may not change", "may not be changed", "cannot change roleRef", "self == oldSelf",
		"Forbidden: updates to ", // of a StatefulSet or a StorageClass
	}, func(phrase string) bool { return strings.Contains(withoutValue(cause.Message), phrase) })
}

// explain returns the error for a failed write. live is nil for a creation.
//
// The server quotes what it refuses, and an error ends up in logs, conditions and Events, which
// more people may read than the child. So the values are taken out.
func (c *child) explain(err error, live map[string]any) error {
	refusal, ok := err.(*apierrors.StatusError) //nolint:errorlint // what is wrapped already is no refusal of content
	if !ok || !isRefusal(err) && !apierrors.IsInternalError(err) {
		return err
	}
	if err := c.render(); err != nil {
		return err
	}
	hide := func(text string) string {
		if c.set.opts.Kind.Group == rbacGroup { // these hold no secret, and the text lists the missing rights
			return text
		}
		return hideValues(hideValues(text, c.content), live)
	}
	status, causes := *refusal.ErrStatus.DeepCopy(), causesOf(err)
	if len(causes) == 0 {
		status.Message, status.Details = hide(status.Message), nil
		return &apierrors.StatusError{ErrStatus: status}
	}
	var fields []string
	for n, cause := range causes {
		status.Details.Causes[n].Message = hide(withoutValue(cause.Message))
		if isImmutable(cause) {
			fields = append(fields, cause.Field)
		}
	}
	status.Message = "the server finds it invalid: " + firstFew(status.Details.Causes, "; ", func(cause metav1.StatusCause) string {
		return strings.TrimPrefix(cause.Field+": "+cause.Message, ": ")
	})
	if err = (&apierrors.StatusError{ErrStatus: status}); live == nil || len(fields) == 0 {
		return err
	}
	advice := firstFew(fields, ", ", strings.Clone) + " cannot be changed, so "
	switch {
	case c.want == nil: // the write was to take our fields out
		advice += "this owner's fields cannot be taken out until the object is deleted or replaced"
	case c.set.guest:
		advice += "undo the change"
	default:
		advice += "undo the change, or delete the object to have it made anew"
	}
	return reconcile.Fatal(&blockedError{fmt.Errorf("%s: %w", advice, err), ErrImmutable, "ChildImmutable", advice})
}

// withoutValue takes the value out of a message such as `Invalid value: {"a":"b"}: too long`.
// It also drops all lines but the first, since the server may go on with a diff.
func withoutValue(message string) string {
	problem, rest, _ := strings.Cut(message, ": ")
	if slices.Contains([]string{"Invalid value", "Unsupported value", "Duplicate value", "Not found"}, problem) {
		message = problem + rest[endOfValue(rest):]
	}
	message, _, _ = strings.Cut(message, "\n")
	return message
}

// endOfValue returns the length of the value, in JSON or in Go's syntax, with which text begins.
func endOfValue(text string) int {
	depth, quoted := 0, false
	for n := 0; n < len(text); n++ {
		switch char := text[n]; {
		case quoted && char == '\\':
			n++
		case char == '"':
			quoted = !quoted
		case quoted:
		case strings.IndexByte("{[(", char) >= 0:
			depth++
		case strings.IndexByte("}])", char) >= 0:
			depth--
		case depth == 0 && strings.HasPrefix(text[n:], ": "):
			return n
		}
	}
	return len(text)
}

// minHidden is the length of the shortest value that is looked for in free text, such as a webhook's.
const minHidden = 4

// hideValues replaces each string of node that stands in text, other than names and metadata.
func hideValues(text string, node any) string {
	for name, member := range membersOf(node) {
		if !slices.Contains([]string{"apiVersion", "kind", "metadata", "name", "status"}, name) {
			text = hideValues(text, member)
		}
	}
	for _, item := range itemsOf(node) {
		text = hideValues(text, item)
	}
	if value, ok := node.(string); ok {
		if decoded, err := base64.StdEncoding.DecodeString(value); err == nil { // as in a Secret
			text = hideWord(text, string(decoded))
		}
		text = hideWord(text, value)
	}
	return text
}

// hideWord replaces word wherever it is not a part of a longer one.
func hideWord(text, word string) string {
	if len(word) < minHidden || !strings.Contains(text, word) {
		return text
	}
	parts := strings.Split(text, word)
	text = parts[0]
	for _, part := range parts[1:] {
		before, _ := utf8.DecodeLastRuneInString(text)
		if after, _ := utf8.DecodeRuneInString(part); unicode.IsLetter(before) || unicode.IsLetter(after) {
			text += word + part
		} else {
			text += "(hidden)" + part
		}
	}
	return text
}
