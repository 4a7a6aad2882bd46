package reconcile

import (
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/setpoint/setpoint/internal/clip"
	"github.com/setpoint/setpoint/internal/errtree"
	"github.com/setpoint/setpoint/internal/panics"
)

// FatalError marks an error that no retry will cure.
type FatalError struct{ Err error }

func (e *FatalError) Error() string {
	if e.Err == nil {
		return "fatal error"
	}
	return e.Err.Error()
}

func (e *FatalError) Unwrap() error { return e.Err }

// Fatal marks err as one that no retry will cure, such as an invalid spec. The
// key then waits for its next trigger. Fatal(nil) is nil.
func Fatal(err error) error {
	if err == nil {
		return nil
	}
	return &FatalError{Err: err}
}

// IsFatal reports whether err is Fatal, however wrapped. A join or an Aggregate
// is fatal only if all its parts are: the failed status write that was to report
// a fatal error must still be retried.
func IsFatal(err error) bool { return errtree.Every(err, isFatal) }

// RetryAfter marks err as a failure to retry after d, instead of by backoff.
// RetryAfter(nil, d) is nil.
func RetryAfter(err error, d time.Duration) error {
	if err == nil {
		return nil
	}
	return &delayError{err, d}
}

type delayError struct {
	error
	delay time.Duration
}

func (e *delayError) Unwrap() error             { return e.error }
func (e *delayError) RetryAfter() time.Duration { return e.delay }

// maxErrorText is how many bytes of an error are kept for Explain.
const maxErrorText = 1024

// errorFacts is all that the loop needs to know about a run's error.
type errorFacts struct {
	err      error
	text     string
	panicked bool
	fatal    bool
	conflict bool
	expected bool          // it should pass by itself, so the first few are not logged
	delay    time.Duration // what the error asks to be retried after, or 0
}

// examine asks the error everything at once. The loop calls it where a panic is caught,
// and afterwards uses only the facts.
func examine(err error) errorFacts {
	if err == nil {
		return errorFacts{}
	}
	_, panicked := err.(*panics.Error) //nolint:errorlint // a panic of this run, not one that its error mentions
	return errorFacts{
		err: err, text: clip.Text(err.Error(), maxErrorText), panicked: panicked,
		fatal: IsFatal(err), conflict: errtree.OnlyConflicts(err, isFatal), expected: errtree.Every(err, isExpected), delay: namedDelay(err),
	}
}

// The rest looks at one link of a chain at a time. Package errtree does the unwrapping.

func isFatal(err error) bool {
	_, ok := err.(*FatalError) //nolint:errorlint // one link
	return ok
}

// isExpected knows the error of a read in a namespace that is just coming or going.
func isExpected(err error) bool {
	e, ok := err.(interface{ Expected() bool })
	return ok && e.Expected()
}

// namedDelay returns the longest delay that any part of err asks for, or 0.
func namedDelay(err error) (longest time.Duration) {
	switch e := err.(type) { //nolint:errorlint // one link
	case interface{ RetryAfter() time.Duration }:
		return max(e.RetryAfter(), 0)
	case apierrors.APIStatus:
		if seconds, ok := apierrors.SuggestsClientDelay(err); ok && apierrors.IsTooManyRequests(err) {
			return time.Duration(seconds) * time.Second
		}
	}
	for _, part := range errtree.Causes(err) {
		longest = max(longest, namedDelay(part))
	}
	return longest
}
