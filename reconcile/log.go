package reconcile

import (
	"math/bits"
	"sync/atomic"

	"golang.org/x/time/rate"
	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/internal/panics"
)

// quietRetries is how many conflicts, or failures that are expected to pass, may
// come in a row before they are worth a line.
const quietRetries = 8

// runLog reports runs without flooding. A key's failures are logged at the 1st,
// 2nd, 4th, 8th and so on. All keys share a budget, in case they all fail at once.
type runLog struct {
	logger  klog.Logger // the controller's; set by Run
	budget  *rate.Limiter
	skipped atomic.Int64
}

func newRunLog() *runLog { return &runLog{budget: rate.NewLimiter(5, 100)} }

// allow takes one line from the budget. If it can, the result says how many were skipped.
func (l *runLog) allow() (skipped []any, ok bool) {
	if !l.budget.Allow() {
		l.skipped.Add(1)
		return nil, false
	}
	if n := l.skipped.Swap(0); n > 0 {
		skipped = []any{"otherLinesSkipped", n}
	}
	return skipped, true
}

// runEnded logs a run as an error if it deserves that and the budget allows, and otherwise
// at verbosity 2. A healthy controller logs nothing.
func (l *runLog) runEnded(logger klog.Logger, r *run, v verdict, answer errorFacts) {
	message := complaint(r, answer)
	var skipped []any
	var allowed bool
	if message != "" {
		skipped, allowed = l.allow()
	}
	// Most runs end here, before any of the details have been formatted.
	if !allowed && !logger.V(2).Enabled() {
		return
	}
	details := []any{"trigger", r.cause.String(), "outcome", r.outcome, "duration", r.duration}
	if v.runsAgain() {
		details = append(details, "nextIn", v.delay)
	}
	if n := r.retries.failures + r.retries.conflicts; n > 0 {
		details = append(details, "inARow", n)
	}
	if !allowed {
		if answer.err != nil {
			details = append(details, "err", answer.err)
		}
		logger.V(2).Info("Run ended", details...)
		return
	}
	details = append(details, skipped...)
	if answer.panicked {
		details = append(details, "stack", stackOf(answer.err))
	}
	logger.Error(answer.err, message, details...)
}

// complaint returns the line that a run deserves at the default verbosity, if any.
func complaint(r *run, answer errorFacts) string {
	powerOfTwo := func(n int) bool { return bits.OnesCount(uint(n)) == 1 }
	switch r.outcome {
	case OutcomeFatal:
		// A key that is triggered again and fails in the same words is not news.
		if r.retries != r.retriesBefore {
			return "Run failed for good; waiting for a change"
		}
	case OutcomeConflict:
		// One conflict only means that the cache was a moment behind.
		if r.retries.conflicts >= quietRetries && powerOfTwo(r.retries.conflicts) {
			return "Runs keep meeting conflicts; another writer may be fighting this one"
		}
	case OutcomeError, OutcomePanic, OutcomeTimeout:
		if powerOfTwo(r.retries.failures) && (!answer.expected || r.retries.failures >= quietRetries) {
			return "Run failed; retrying"
		}
	}
	return ""
}

// hotLoop names a key that has just been slowed, with advice that fits the cause.
func (l *runLog) hotLoop(key Key, loop *hotLoop, limit int) {
	skipped, ok := l.allow()
	if !ok {
		return
	}
	details := append([]any{"key", key, "runs", limit, "trigger", loop.cause.String()}, skipped...)
	message := "key keeps triggering itself, and is slowed to one run a second; write only when something has changed"
	switch loop.kind {
	case fightLoop:
		message = "key keeps undoing another writer's change, and is slowed to one run a second; only one of the two should set the field"
		details = append(details, "fight", loop.fight)
	case statusLoop:
		message = "key's status changes with every run, so it is slowed to one run a second; if this controller writes it, the key " +
			"keeps triggering itself; if another does, ignore that with a predicate such as GenerationChanged"
	case strangerLoop:
		message = "key's status keeps changing, so it is slowed to one run a second; " +
			"if another writer does that, ignore it with a predicate such as GenerationChanged"
	case requeueLoop:
		message = "key keeps triggering itself, and is slowed to one run a second; it asks for its next run " +
			"in under 10ms: check the units of RequeueAfter, RetryAfter or Backoff, and do not call RequeueAfter when no run is needed"
	}
	l.logger.Info("Warning: "+message, details...)
}

// catch calls one of the user's callbacks, and logs a panic in place of crashing.
func (l *runLog) catch(what string, callback func()) (returned bool) {
	err := panics.Catch(func() error { callback(); return nil })
	if err == nil {
		return true
	}
	if skipped, ok := l.allow(); ok {
		l.logger.Error(err, "Callback panicked", append(skipped, "callback", what, "stack", stackOf(err))...)
	}
	return false
}

// stackOf returns the stack of an error from panics.Catch.
func stackOf(err error) string {
	return err.(*panics.Error).Stack //nolint:errorlint // Catch does not wrap it
}
