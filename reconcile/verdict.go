package reconcile

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/setpoint/setpoint/internal/backoff"
)

const (
	firstRetry       = 10 * time.Millisecond
	maxBackoff       = 5 * time.Minute
	maxConflictRetry = 5 * time.Second
)

var errTimeout = errors.New("the run's timeout has passed")

// retryState counts a key's failures and conflicts since its last success.
//
// Conflicts are counted apart, because they are expected now and then and say nothing
// about the key. They neither raise Request.Attempt nor lengthen the backoff.
type retryState struct {
	failures  int
	conflicts int       // since the last failure
	since     time.Time // of the first failure
	fatal     bool
	err       string
}

// A verdict says when a key runs next, unless a trigger comes first.
type verdict struct {
	next      cause // has no reason if the key waits for a trigger
	delay     time.Duration
	immediate bool // the user's code asked for less than firstRetry, which counts toward a hot loop
}

func (v verdict) runsAgain() bool { return v.next.reason != "" }

// requeue makes the next run the one that RequeueAfter asked for.
func (v *verdict) requeue(r *run) {
	v.next.reason, v.delay, v.immediate = "RequeueAfter", r.after, r.after < firstRetry
	v.next.background = r.cause.background || r.cause.timed // a second requeue in a row is polling
}

// judge completes the run's record, and decides what follows from the run.
//
// The cases are in the order of the package's documentation, and the first that matches
// decides. A success leaves r.retries at zero, which is how failures are forgotten.
func (c *Controller) judge(ctx context.Context, r *run, answer errorFacts) verdict {
	r.duration, r.err = time.Since(r.began), answer.text
	// Background work stays background work when it is retried. Otherwise a start with
	// many failing objects would fill the queue with work that delays real changes.
	v := verdict{next: cause{timed: true, background: r.cause.background}}

	switch cancelled := context.Cause(ctx); {
	case cancelled != nil && !errors.Is(cancelled, errTimeout) && !answer.panicked:
		// The stop or the gate cancelled the run. Even nil proves nothing then,
		// because the function may have given up half way.
		r.outcome, r.retries, v.next.reason = OutcomeInterrupted, r.retriesBefore, "interrupted"
	case answer.err == nil && r.requeue:
		r.outcome = OutcomeRequeue
		v.requeue(r)
	case answer.err == nil:
		r.outcome = OutcomeSuccess
	case answer.fatal:
		// There is no retry, so the key waits for a trigger, or for a timer that the run asked for.
		r.outcome, r.retries = OutcomeFatal, retryState{fatal: true, err: answer.text}
		if r.requeue {
			v.requeue(r)
		}
	case answer.conflict:
		// The newer object usually triggers a run before this retry does.
		r.outcome, r.retries = OutcomeConflict, r.retriesBefore.afterConflict(answer.text)
		v.next.reason, v.delay = "retry after a conflict", doubled(r.retries.conflicts, maxConflictRetry)
	default:
		r.outcome, r.retries = OutcomeError, r.retriesBefore.afterFailure(answer.text)
		if answer.panicked {
			r.outcome = OutcomePanic
		} else if cancelled != nil {
			r.outcome = OutcomeTimeout
		}
		v.next.reason = "retry"
		v.delay, v.immediate = c.retryDelay(r, answer)
	}
	if r.retries.failures == 0 {
		c.resetBackoff(r.Key, r.retriesBefore)
	}
	return v
}

func (s retryState) afterConflict(text string) retryState {
	return retryState{failures: s.failures, conflicts: s.conflicts + 1, since: s.since, err: text}
}

func (s retryState) afterFailure(text string) retryState {
	if s.failures == 0 {
		s.since = time.Now()
	}
	return retryState{failures: s.failures + 1, since: s.since, err: text}
}

// retryDelay chooses the delay after a failure. A delay that the error names wins.
// Otherwise it is the backoff, or a RequeueAfter that is sooner, since work that was due
// then is still due.
func (c *Controller) retryDelay(r *run, answer errorFacts) (delay time.Duration, immediate bool) {
	// A doubled delay is about as long as all those before it together. So the cap by
	// elapsed time matters only when triggers have made the failures come faster.
	delay = doubled(r.retries.failures, min(maxBackoff, firstRetry+time.Since(r.retries.since)*3/2))
	if c.opts.Backoff != nil {
		c.log.catch("Backoff", func() { delay = c.opts.Backoff.When(r.Key) }) // When also counts the failure
	}
	switch {
	case answer.delay > 0:
		delay = answer.delay
	case r.requeue:
		return min(delay, max(r.after, firstRetry)), min(delay, r.after) < firstRetry
	}
	return delay, delay < firstRetry
}

// resetBackoff tells the user's Backoff that the key's failures are over, if it had any.
func (c *Controller) resetBackoff(key Key, before retryState) {
	if c.opts.Backoff != nil && before.failures > 0 {
		c.log.catch("Backoff", func() { c.opts.Backoff.Forget(key) })
	}
}

// doubled returns the nth delay of a doubling series, up to limit. It takes off up to
// a tenth at random, so that keys which failed together do not retry together.
func doubled(n int, limit time.Duration) time.Duration {
	delay := backoff.Doubled(n, firstRetry, limit)
	return max(firstRetry, delay-rand.N(delay/10))
}
