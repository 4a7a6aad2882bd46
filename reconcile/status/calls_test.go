package status_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"

	"github.com/setpoint/setpoint/internal/test/site"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/status"
)

type quotaError struct{}

func (quotaError) Error() string            { return "secret" }
func (quotaError) ConditionReason() string  { return "NoQuota" }
func (quotaError) ConditionMessage() string { return "ask for more" }

func TestAPublicMessageKeepsTheErrorsTextForTheLog(t *testing.T) {
	public := status.Public("try later", errors.New("secret"))
	assert.NoError(t, status.Public("unused", nil))
	for want, err := range map[string]error{
		"Retrying try later":                          fmt.Errorf("secret too: %w", public),
		"Failed try later":                            reconcile.Fatal(public),
		"Retrying the database is down\ntry later":    utilerrors.NewAggregate([]error{errDown, public}),
		"Retrying the controller's log has the cause": status.Public("", errors.New("secret")),
		"NoQuota ask for more":                        errors.Join(quotaError{}, quotaError{}),
		"Outer outer":                                 status.Reason("Outer", status.Public("outer", quotaError{})),
	} {
		with(t, &rig{fn: returning(err)}, func(t *testing.T, r *rig) {
			r.Advance(time.Millisecond)
			ready := r.get().Status.Conditions[0]
			assert.Equal(t, want, ready.Reason+" "+ready.Message)
			assert.Equal(t, []string{"Warning " + want}, r.recorded())
			assert.ErrorContains(t, r.lastError(), "secret")
		})
	}
}

func TestTheAuthorsConditions(t *testing.T) {
	steps := func(first, second error) step {
		return func(ctx context.Context, _ *reconcile.Request, _ *site.Site) error {
			status.Ready(ctx, "Serving", "")
			if err := status.Condition(ctx, "First", first); err != nil {
				return err
			}
			return status.Condition(ctx, "Second", second)
		}
	}
	with(t, &rig{fn: steps(nil, nil), opts: status.Options[*site.Site]{Types: []string{"First", "Second"}}}, func(t *testing.T, r *rig) {
		r.Settle()
		const done = "Ready=True/Serving@1 First=True/Reconciled@1 Second=True/Reconciled@1"
		assert.Equal(t, done, r.conditions())

		r.edit(steps(errConflict, nil))
		r.Advance(time.Minute)
		assert.Equal(t, done, r.conditions(), "a conflict says nothing")

		r.edit(steps(status.Reason("Down", errDown), nil))
		r.Advance(time.Minute)
		assert.Equal(t, "Ready=False/Down@3 First=False/Down@3 Second=Unknown/NotReached@3 Reconciling=True/Down@3", r.conditions())
		assert.Len(t, r.Writes(), 2)

		r.edit(func(ctx context.Context, _ *reconcile.Request, _ *site.Site) error {
			return status.Condition(ctx, "Ready", nil)
		})
		r.Settle()
		assert.ErrorContains(t, r.lastError(), "the condition Ready is set by Keep itself")
		assert.Contains(t, r.conditions(), "Stalled=True")
		assert.Equal(t, errDown, status.Condition(t.Context(), "Outside", errDown))
	})
}

var pausable = status.Options[*site.Site]{Paused: func(s *site.Site) bool { return s.Annotations["paused"] != "" }}

const (
	pause  = `{"metadata":{"annotations":{"paused":"yes"}}}`
	resume = `{"metadata":{"annotations":null}}`
)

func TestAPausedObjectGetsNoFinalizerAndLosesNone(t *testing.T) {
	for _, bare := range []bool{false, true} {
		var calls atomic.Int64
		counted := setting(func(*site.Status) { calls.Add(1) })
		with(t, &rig{fn: counted, cleanup: counted, bareCleanup: bare, opts: pausable, predicates: onlySpec}, func(t *testing.T, r *rig) {
			r.Settle()
			r.patch(`{"metadata":{"annotations":{"paused":"yes"},"finalizers":null}}`)
			r.Settle()
			calls.Store(0)
			r.edit(counted)
			r.Settle()
			assert.Empty(t, r.get().Finalizers)
			assert.Equal(t, "Ready=True/Reconciled@1 Paused=True/Paused@2", r.conditions())
			assert.EqualValues(t, 1, r.get().Status.ObservedGeneration)
			assert.Zero(t, calls.Load())

			r.patch(resume)
			r.Settle()
			assert.Equal(t, "Ready=True/Reconciled@2", r.conditions())

			r.patch(pause)
			calls.Store(0)
			require.NoError(t, r.user.Delete(t.Context(), "web", metav1.DeleteOptions{}))
			r.Advance(time.Hour)
			assert.Len(t, r.get().Finalizers, 1)
			assert.Zero(t, calls.Load())

			r.patch(resume)
			r.Settle()
			_, err := r.user.Get(t.Context(), "web", metav1.GetOptions{})
			assert.ErrorContains(t, err, "not found")
			assert.Positive(t, calls.Load())
		})
	}
}

func TestAnObjectThatIsPausedDuringTheRunDoesNotTurnReady(t *testing.T) {
	for _, lag := range []time.Duration{0, time.Minute} {
		var made atomic.Int64
		with(t, &rig{fn: slowly(provisioning(&made)), opts: pausable, predicates: onlySpec}, func(t *testing.T, r *rig) {
			r.Advance(time.Second / 2)
			r.DelayWatch("sites", lag)
			r.patch(pause)
			r.Advance(time.Hour)
			assert.Equal(t, "Paused=True/Paused@1", r.conditions())
			assert.Equal(t, "1", r.get().Status.Links["id"])

			r.patch(resume)
			r.Advance(time.Hour)
			assert.Equal(t, "Ready=True/Reconciled@1", r.conditions())
		})
	}
}

func TestACleanupWithNoKeepAroundItLeavesNoReady(t *testing.T) {
	with(t, &rig{fn: returning(nil), cleanup: returning(errDown), bareCleanup: true}, func(t *testing.T, r *rig) {
		r.Settle()
		r.Stop()
		require.NoError(t, r.user.Delete(t.Context(), "web", metav1.DeleteOptions{}))
		r.Restart()
		r.Advance(time.Minute)
		assert.Equal(t, "Ready=False/Retrying@2 Reconciling=True/Retrying@2", r.conditions())
	})
}

func TestAStatusWithNoGenerationIsNotReadyWhileANewSpecIsAtWork(t *testing.T) {
	crd := strings.Replace(string(site.Manifest), "observedGeneration: {type: integer, format: int64}", "", 1)
	with(t, &rig{fn: slowly(returning(nil)), crd: []byte(crd)}, func(t *testing.T, r *rig) {
		r.Settle()
		assert.Len(t, r.Writes(), 1)
		r.edit(r.fn)
		r.Advance(time.Second / 2)
		assert.Equal(t, "Ready=False/Progressing@2 Reconciling=True/Progressing@2", r.conditions())
		r.edit(r.fn)
		r.Advance(time.Second)
		assert.Contains(t, r.conditions(), "Ready=False", "the run that has ended saw an old spec")
		r.Settle()
		assert.Equal(t, "Ready=True/Reconciled@3", r.conditions())
	})
}
