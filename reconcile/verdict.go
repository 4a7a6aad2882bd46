package reconcile

import (
	"context"
	"errors"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/setpoint/setpoint/internal/panics"
)

// Outcome is how a run ended.
type Outcome string

// The outcomes of a run.
const (
	OutcomeSuccess     Outcome = "success"
	OutcomeRequeue     Outcome = "requeue" // a success that called RequeueAfter
	OutcomeFatal       Outcome = "fatal"
	OutcomeConflict    Outcome = "conflict"
	OutcomeError       Outcome = "error"
	OutcomePanic       Outcome = "panic"
	OutcomeTimeout     Outcome = "timeout"
	OutcomeInterrupted Outcome = "interrupted" // by the stop or the gate; not the key's failure
)

// Result describes a run that has ended.
type Result struct {
	Controller string
	Key        Key
	Attempt    int
	Outcome    Outcome
	Duration   time.Duration
	Err        error
}

const (
	firstRetry       = 10 * time.Millisecond
	maxBackoff       = 5 * time.Minute
	maxConflictRetry = 5 * time.Second
	maxErrorText     = 1024 // bytes of an error that are kept for Explain
)

var errTimeout = errors.New("the run's timeout has passed")

// verdict is what follows from a run.
type verdict struct {
	outcome  Outcome
	duration time.Duration
	text     string
	failing  failing
	again    string // why the key should run again, if it should
	delay    time.Duration
}

// judge is the table in the package's documentation.
func (c *Controller) judge(ctx context.Context, r *run, req *Request, err error) verdict {
	v := verdict{duration: time.Since(r.began), failing: r.failing}
	if err != nil {
		v.text = clip(err.Error())
	}
	f := &v.failing
	f.fatal, f.err = false, v.text
	_, panicked := err.(*panics.Error) //nolint:errorlint // of this run, not one that its error mentions

	switch cancelled := context.Cause(ctx); {
	case cancelled != nil && !errors.Is(cancelled, errTimeout) && !panicked:
		// Even nil proves nothing: the function may have given up half way.
		v.outcome, v.failing, v.again = OutcomeInterrupted, r.failing, "interrupted"
	case err == nil && req.requeue:
		v.outcome, v.failing, v.again, v.delay = OutcomeRequeue, failing{}, "RequeueAfter", req.after
	case err == nil:
		v.outcome, v.failing = OutcomeSuccess, failing{}
	case IsFatal(err):
		v.outcome, v.failing = OutcomeFatal, failing{fatal: true, err: v.text}
	case isConflict(err):
		// The newer object usually triggers a run first. This covers the rest.
		f.conflicts++
		v.outcome, v.again, v.delay = OutcomeConflict, "retry after a conflict", doubled(f.conflicts, maxConflictRetry)
	default:
		if f.failures++; f.failures == 1 {
			f.since = time.Now()
		}
		f.conflicts = 0
		v.outcome, v.again, v.delay = OutcomeError, "retry", c.retryDelay(r.key, req, err, *f)
		if panicked {
			v.outcome = OutcomePanic
		} else if cancelled != nil {
			v.outcome = OutcomeTimeout
		}
	}
	if c.opts.Backoff != nil && r.failing.failures > 0 && v.failing.failures == 0 {
		c.opts.Backoff.Forget(r.key)
	}
	return v
}

func (c *Controller) retryDelay(key Key, req *Request, err error, f failing) time.Duration {
	var delay time.Duration
	if c.opts.Backoff != nil {
		delay = c.opts.Backoff.When(key) // which also counts the failure
	} else {
		// Left alone, each delay is about as long as all before it together. So
		// this cap binds only when triggers have brought failures faster.
		delay = doubled(f.failures, min(maxBackoff, firstRetry+time.Since(f.since)*3/2))
	}
	if named := namedDelay(err); named > 0 {
		return named
	}
	if req.requeue {
		// A failing function that always asks for "now" must not spin.
		return min(delay, max(req.after, firstRetry))
	}
	return delay
}

// doubled returns the nth delay of a doubling series, up to limit, less up to a tenth.
func doubled(n int, limit time.Duration) time.Duration {
	delay := min(firstRetry<<min(n-1, 20), limit)
	return max(firstRetry, delay-rand.N(delay/10))
}

func clip(text string) string {
	if len(text) <= maxErrorText {
		return text
	}
	return strings.ToValidUTF8(text[:maxErrorText], "") + "…"
}
