package reconcile_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/client-go/util/workqueue"

	"github.com/setpoint/setpoint/reconcile"
)

var (
	errBoom     = errors.New("boom")
	errFatal    = reconcile.Fatal(errors.New("bad spec"))
	errConflict = apierrors.NewConflict(schema.GroupResource{Resource: "pods"}, "a", errors.New("modified"))
)

func TestErrorTable(t *testing.T) {
	const never, soon, backoff = -1, 10 * time.Millisecond, time.Minute
	aggregate := func(errs ...error) error { return utilerrors.NewAggregate(errs) }
	for name, c := range map[string]struct {
		err     error
		requeue time.Duration
		outcome reconcile.Outcome
		next    time.Duration
		attempt int
	}{
		"nil":                    {nil, 0, reconcile.OutcomeSuccess, never, 0},
		"requeue":                {nil, time.Hour, reconcile.OutcomeRequeue, time.Hour, 1},
		"fatal":                  {errFatal, 0, reconcile.OutcomeFatal, never, 0},
		"fatal, and a timer":     {errFatal, time.Hour, reconcile.OutcomeFatal, time.Hour, 1},
		"wrapped fatal":          {fmt.Errorf("x: %w", reconcile.RetryAfter(errFatal, time.Second)), 0, reconcile.OutcomeFatal, never, 0},
		"fatal conflict":         {reconcile.Fatal(errConflict), 0, reconcile.OutcomeFatal, never, 0},
		"all fatal":              {errors.Join(errFatal, aggregate(errFatal, errFatal)), 0, reconcile.OutcomeFatal, never, 0},
		"fatal and status write": {errors.Join(errFatal, errBoom), 0, reconcile.OutcomeError, backoff, 2},
		"partly fatal aggregate": {aggregate(errFatal, errBoom), 0, reconcile.OutcomeError, backoff, 2},
		"conflict":               {fmt.Errorf("x: %w", errConflict), 0, reconcile.OutcomeConflict, soon, 1},
		"fatal and conflict":     {aggregate(errFatal, errConflict), 0, reconcile.OutcomeConflict, soon, 1},
		"conflict and error":     {errors.Join(errConflict, errBoom), 0, reconcile.OutcomeError, backoff, 2},
		"named delay":            {aggregate(errBoom, reconcile.RetryAfter(errBoom, time.Hour)), time.Second, reconcile.OutcomeError, time.Hour, 2},
		"429":                    {fmt.Errorf("x: %w", apierrors.NewTooManyRequests("", 7)), 0, reconcile.OutcomeError, 7 * time.Second, 2},
		"429 with no delay":      {apierrors.NewTooManyRequests("", 0), 0, reconcile.OutcomeError, backoff, 2},
		"error, sooner requeue":  {errBoom, time.Second, reconcile.OutcomeError, time.Second, 2},
		"error, later requeue":   {errBoom, time.Hour, reconcile.OutcomeError, backoff, 2},
		"nil pointer as error":   {(*apierrors.StatusError)(nil), 0, reconcile.OutcomePanic, backoff, 2},
	} {
		t.Run(name, func(t *testing.T) {
			onBothQueues(t, func(r *rig) {
				limiter := workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Key](backoff, time.Hour)
				first := true
				r.start(func(_ context.Context, req *reconcile.Request) error {
					if !first {
						return nil
					}
					if first = false; c.requeue > 0 {
						req.RequeueAfter(c.requeue)
					}
					return c.err
				}, reconcile.Options{Backoff: limiter})
				r.trigger("a")
				r.sleep(24 * time.Hour)
				runs := r.ran("a")
				assert.Equal(r, c.outcome, runs[0].Outcome)
				assert.Zero(r, limiter.NumRequeues(key("a")))
				if c.next == never {
					assert.Len(r, runs, 1)
					return
				}
				require.Len(r, runs, 2)
				assert.Equal(r, c.next, runs[1].at)
				assert.Equal(r, c.attempt, runs[1].Attempt)
			})
		})
	}
}

func TestNilStaysNil(t *testing.T) {
	assert.NoError(t, reconcile.Fatal(nil))
	assert.NoError(t, reconcile.RetryAfter(nil, time.Second))
	assert.False(t, reconcile.IsFatal(nil))
	assert.ErrorIs(t, reconcile.Fatal(errBoom), errBoom)
}

func TestDefaultBackoffDoublesToFiveMinutesAndLogsLittle(t *testing.T) {
	onBothQueues(t, func(r *rig) {
		r.start(failWith(errBoom), reconcile.Options{})
		r.trigger("a")
		r.sleep(10 * time.Hour)
		times := r.times("a")
		gaps := map[time.Duration]bool{}
		for n := 1; n < len(times); n++ {
			want := min(10*time.Millisecond<<min(n-1, 20), 5*time.Minute)
			gap := times[n] - times[n-1]
			assert.True(r, gap <= want && gap >= want*9/10, "gap %d is %v", n, gap)
			gaps[gap] = true
		}
		assert.Greater(r, len(gaps), 100, "delays have jitter")
		assert.Equal(r, 8, strings.Count(r.log(), "boom"))
	})
}

func TestBurstOfTriggersDoesNotRunUpTheBackoff(t *testing.T) {
	onBothQueues(t, func(r *rig) {
		r.start(failWith(errBoom), reconcile.Options{})
		for range 50 {
			r.sleep(20 * time.Millisecond)
			r.trigger("a")
		}
		before := len(r.ran("a"))
		r.sleep(time.Second)
		assert.Len(r, r.ran("a"), before)
		r.sleep(time.Second)
		assert.Len(r, r.ran("a"), before+1)
	})
}

func TestEachRunReplacesTheTimer(t *testing.T) {
	onBothQueues(t, func(r *rig) {
		asks := []time.Duration{3 * time.Second, time.Minute, time.Minute}
		r.start(func(_ context.Context, req *reconcile.Request) error {
			if len(asks) > 0 {
				req.RequeueAfter(asks[0])
				req.RequeueAfter(time.Hour)
				asks = asks[1:]
			}
			return nil
		}, reconcile.Options{})
		r.trigger("a")
		r.sleep(time.Second)
		r.trigger("a")
		r.sleep(70 * time.Second)
		r.trigger("a")
		r.sleep(2 * time.Hour)
		assert.Equal(r, []time.Duration{0, time.Second, 61 * time.Second, 71 * time.Second}, r.times("a"))
	})
}

func TestFatalIsLoggedOnce(t *testing.T) {
	onBothQueues(t, func(r *rig) {
		r.start(failWith(errFatal), reconcile.Options{})
		r.trigger("a")
		r.trigger("a")
		assert.Len(r, r.ran("a"), 2)
		assert.Equal(r, 1, strings.Count(r.log(), "bad spec"))
	})
}

func TestOnlyAStreakOfConflictsIsLogged(t *testing.T) {
	onBothQueues(t, func(r *rig) {
		r.start(failWith(errConflict), reconcile.Options{})
		r.trigger("a")
		r.sleep(100 * time.Millisecond)
		assert.Empty(r, r.log())
		r.sleep(5 * time.Second)
		assert.Equal(r, 1, strings.Count(r.log(), "keep meeting conflicts"))
	})
}

func TestHangsAndPanicsAreNamedAndHoldUpNoOtherKey(t *testing.T) {
	onBothQueues(t, func(r *rig) {
		release := make(chan struct{})
		r.start(func(ctx context.Context, req *reconcile.Request) error {
			switch req.Key.Name {
			case "deaf":
				<-release
			case "slow":
				<-ctx.Done()
				return ctx.Err()
			case "panics":
				panic(errFatal)
			case "exits":
				runtime.Goexit()
			}
			return nil
		}, reconcile.Options{Timeout: time.Minute, Workers: 3})
		r.trigger("deaf", "slow", "panics", "exits")
		r.trigger("deaf", "fine")
		assert.Len(r, r.ran("fine"), 1)
		r.sleep(90 * time.Second)

		assert.Equal(r, reconcile.OutcomeTimeout, r.ran("slow")[0].Outcome)
		assert.Equal(r, reconcile.OutcomePanic, r.ran("panics")[3].Outcome)
		assert.Equal(r, reconcile.OutcomePanic, r.ran("exits")[3].Outcome)
		assert.Regexp(r, `ignores cancellation.*key="ns/deaf"`, r.log())
		assert.NotRegexp(r, `ignores cancellation.*key="ns/slow"`, r.log())
		assert.Regexp(r, `panic: bad spec.*key="ns/panics"`, r.log())
		assert.Contains(r, r.log(), "verdict_test.go")
		close(release)
		assert.Equal(r, []time.Duration{0, 90 * time.Second}, r.times("deaf"), "the second run waits for the first")
	})
}

func TestVerbosityTwoGivesOneLineARun(t *testing.T) {
	onDefaultQueue(t, func(r *rig) {
		r.verbosity = 2
		r.start(succeed, reconcile.Options{})
		r.trigger("a")
		assert.Contains(r, r.log(), `Run ended controller="test" key="ns/a" run=1 trigger="by hand" outcome="success"`)
	})
}
