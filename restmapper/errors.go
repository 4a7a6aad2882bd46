package restmapper

import (
	"errors"
	"fmt"
	"time"
)

// RateLimitedError reports a miss at a time when no refresh is allowed. It
// wraps what the latest refresh showed, so meta.IsNoMatchError is true of it if
// the kind was absent then, and false if discovery had failed.
type RateLimitedError struct {
	// Err is a no-match error, or the failure of discovery.
	Err error
	// Delay is the time from the look-up until a refresh is allowed.
	Delay time.Duration
}

// Error returns the text of Err, followed by the delay.
func (e *RateLimitedError) Error() string {
	return fmt.Sprintf("%v (discovery is rate-limited for another %v)", e.Err, max(e.Delay.Round(time.Millisecond), time.Millisecond))
}

// Unwrap returns Err.
func (e *RateLimitedError) Unwrap() error { return e.Err }

// RetryAfter returns Delay. A reconcile function that returns the error is run
// again after that time.
func (e *RateLimitedError) RetryAfter() time.Duration { return e.Delay }

// IsRateLimited reports whether err is or wraps a [RateLimitedError], and if so
// how long after the look-up another one may refresh.
func IsRateLimited(err error) (retryAfter time.Duration, ok bool) {
	if limited, ok := errors.AsType[*RateLimitedError](err); ok {
		return limited.Delay, true
	}
	return 0, false
}
