package reconcile

import (
	"math/bits"
	"sync/atomic"

	"golang.org/x/time/rate"
	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/internal/panics"
)

// conflictStreak is how many conflicts in a row are worth a line.
const conflictStreak = 8

// runLog reports runs without flooding. A key's failures are logged at the 1st,
// 2nd, 4th, 8th and so on, and all keys share a budget for the day they all fail.
type runLog struct {
	budget  *rate.Limiter
	skipped *atomic.Int64
}

func newRunLog() runLog {
	return runLog{budget: rate.NewLimiter(5, 100), skipped: new(atomic.Int64)}
}

func (l runLog) write(logger klog.Logger, r *run, v verdict, err error) {
	message := complaint(r.failing, v)
	if message != "" && !l.budget.Allow() {
		l.skipped.Add(1)
		message = ""
	}
	if message == "" && !logger.V(2).Enabled() {
		return
	}
	details := []any{"trigger", r.cause.String(), "outcome", v.outcome, "duration", v.duration}
	if v.again != "" {
		details = append(details, "nextIn", v.delay)
	}
	if n := v.failing.failures + v.failing.conflicts; n > 0 {
		details = append(details, "inARow", n)
	}
	if message == "" {
		if err != nil {
			details = append(details, "err", err)
		}
		logger.V(2).Info("Run ended", details...)
		return
	}
	if n := l.skipped.Swap(0); n > 0 {
		details = append(details, "otherLinesSkipped", n)
	}
	if v.outcome == OutcomePanic {
		details = append(details, "stack", err.(*panics.Error).Stack) //nolint:errorlint // the outcome says so
	}
	logger.Error(err, message, details...)
}

// complaint returns the line that a run deserves at the default verbosity, if any.
func complaint(before failing, v verdict) string {
	powerOfTwo := func(n int) bool { return bits.OnesCount(uint(n)) == 1 }
	switch v.outcome {
	case OutcomeFatal:
		if v.failing != before {
			return "Run failed for good; waiting for a change"
		}
	case OutcomeConflict:
		if v.failing.conflicts >= conflictStreak && powerOfTwo(v.failing.conflicts) {
			return "Runs keep meeting conflicts; another writer may be fighting this one"
		}
	case OutcomeError, OutcomePanic, OutcomeTimeout:
		if powerOfTwo(v.failing.failures) {
			return "Run failed; retrying"
		}
	}
	return ""
}
