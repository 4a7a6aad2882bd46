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
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"

	"github.com/setpoint/setpoint/internal/test/site"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
	"github.com/setpoint/setpoint/reconcile/status"
)

var (
	errDown     = errors.New("the database is down")
	errConflict = apierrors.NewConflict(site.Resource.GroupResource(), "other", errors.New("stale"))
)

func progressing(reason string, err error) step {
	return func(ctx context.Context, _ *reconcile.Request, _ *site.Site) error {
		status.Progressing(ctx, reason, "1 of 2")
		return err
	}
}

func TestEachResultHasItsConditionsAndIsWrittenOnce(t *testing.T) {
	const unchanged = "Ready=True/Reconciled@1"
	reconciling := func(reason string) string { return fmt.Sprintf("Ready=False/%s@2 Reconciling=True/%[1]s@2", reason) }
	stalled := func(reason string) string { return fmt.Sprintf("Ready=False/%s@2 Stalled=True/%[1]s@2", reason) }
	for name, c := range map[string]struct {
		fn          step
		want, event string
	}{
		"nil":                     {returning(status.Reason("Unused", nil)), "Ready=True/Reconciled@2", ""},
		"progressing":             {progressing("Rolling", nil), reconciling("Rolling"), "Normal Rolling 1 of 2"},
		"progressing, no reason":  {progressing("", nil), reconciling("Progressing"), "Normal Progressing 1 of 2"},
		"progressing, then error": {progressing("Rolling", errDown), reconciling("Retrying"), "Warning Retrying the database is down"},
		"RetryAfter":              {returning(reconcile.RetryAfter(status.Reason("Down", errDown), time.Second)), reconciling("Down"), "Warning Down the database is down"},
		"Fatal":                   {returning(reconcile.Fatal(errDown)), stalled("Failed"), "Warning Failed the database is down"},
		"Reason around Fatal":     {returning(status.Reason("Down", reconcile.Fatal(errDown))), stalled("Down"), "Warning Down the database is down"},
		"Fatal around Reason":     {returning(reconcile.Fatal(status.Reason("Down", errDown))), stalled("Down"), "Warning Down the database is down"},
		"Reason in an Aggregate":  {returning(utilerrors.NewAggregate([]error{status.Reason("Down", errDown)})), reconciling("Down"), "Warning Down the database is down"},
		"a malformed reason":      {returning(status.Reason("is down", errDown)), reconciling("Retrying"), "Warning Retrying is down: the database is down"},
		"a conflict":              {progressing("Rolling", fmt.Errorf("save: %w", errConflict)), unchanged, ""},
		"a conflict and a Fatal":  {returning(errors.Join(errConflict, reconcile.Fatal(errDown))), unchanged, ""},
		"a conflict and an error": {returning(errors.Join(errDown, errConflict)), reconciling("Retrying"), "Warning Retrying the database is down\n" + errConflict.Error()},
		"a Fatal conflict":        {returning(reconcile.Fatal(errConflict)), stalled("Failed"), "Warning Failed " + errConflict.Error()},
	} {
		t.Run(name, func(t *testing.T) {
			with(t, &rig{fn: returning(nil)}, func(t *testing.T, r *rig) {
				r.Settle()
				require.Equal(t, []string{"Normal Reconciled Ready"}, r.recorded())
				r.edit(c.fn)
				r.Advance(time.Minute)
				assert.Equal(t, c.want, r.conditions())
				assert.Equal(t, c.event, strings.Join(r.recorded(), "|"))
				generation := r.get().Status.Conditions[0].ObservedGeneration
				assert.Equal(t, generation, r.get().Status.ObservedGeneration)
				assert.Len(t, r.Writes(), int(generation), "one for each generation that was judged")

				r.edit(returning(nil))
				r.Settle()
				assert.Equal(t, "Ready=True/Reconciled@3", r.conditions())
			})
		})
	}
}

func TestTheWriteEndsNeitherBackoffNorFatal(t *testing.T) {
	for _, besideAnother := range []bool{false, true} { // a merge patch, and a JSON Patch
		runs := 0
		with(t, &rig{fn: returning(nil)}, func(t *testing.T, r *rig) {
			r.Settle()
			if besideAnother {
				r.addAudited()
				r.Settle()
			}
			earlier, _ := len(r.Runs()), r.recorded()
			r.edit(func(context.Context, *reconcile.Request, *site.Site) error {
				runs++
				return fmt.Errorf("failure %d", runs)
			})
			r.Advance(time.Minute)
			assert.InDelta(t, 13, runs, 1)
			assert.Len(t, r.recorded(), 1, "a new message is no transition")
			r.edit(returning(reconcile.Fatal(errDown)))
			r.Advance(time.Hour)
			assert.Len(t, r.Runs(), earlier+runs+1)
		})
	}
}

func TestLongAndMalformedTextsFitTheAPI(t *testing.T) {
	err := status.Reason(strings.Repeat("R", 1024), errors.New("\xff"+strings.Repeat("é", 20_000)))
	with(t, &rig{fn: returning(err)}, func(t *testing.T, r *rig) {
		r.Advance(time.Minute)
		assert.Len(t, r.Writes(), 1)
		assert.Empty(t, validation.ValidateConditions(r.get().Status.Conditions, nil))
		assert.Greater(t, len(r.get().Status.Conditions[0].Message), 32_000)
		event := strings.Fields(r.recorded()[0])
		assert.Len(t, event[1], 128)
		assert.InDelta(t, 1022, len(event[2]), 2)

		r.edit(returning(status.Reason(strings.Repeat("R", 1025), errDown)))
		r.Advance(time.Minute)
		assert.Contains(t, r.conditions(), "Ready=False/Retrying@2")
	})
}

// hang sets a phase and waits for the end of its run.
func hang(ctx context.Context, _ *reconcile.Request, s *site.Site) error {
	s.Status.Phase = "Dialing"
	<-ctx.Done()
	return ctx.Err()
}

func TestARunThatLosesItsKeyWritesNothing(t *testing.T) {
	with(t, &rig{fn: returning(errConflict)}, func(t *testing.T, r *rig) {
		r.Advance(time.Millisecond)
		lost, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		assert.ErrorIs(t, status.Keep(r.sites, site.StatusOptions(), hang)(lost, &reconcile.Request{}, r.get()), context.Canceled)
		assert.Empty(t, r.Writes())
	})
}

func TestATimeoutIsSaved(t *testing.T) {
	with(t, &rig{fn: hang}, func(t *testing.T, r *rig) {
		r.Advance(time.Hour)
		assert.Equal(t, reconcile.OutcomeTimeout, r.Runs()[len(r.Runs())-1].Outcome)
		assert.Equal(t, "Ready=False/Retrying@1 Reconciling=True/Retrying@1", r.conditions())
		assert.Equal(t, "Dialing", r.get().Status.Phase)
		assert.Len(t, r.Writes(), 1)
	})
}

func TestAPanicIsReportedAndGoesOn(t *testing.T) {
	with(t, &rig{fn: returning(errConflict)}, func(t *testing.T, r *rig) {
		r.Advance(time.Millisecond)
		keep := status.Keep(r.sites, site.StatusOptions(), func(_ context.Context, _ *reconcile.Request, s *site.Site) error {
			s.Status.Phase = "HalfDone"
			panic("bug")
		})
		assert.PanicsWithValue(t, "bug", func() { _ = keep(t.Context(), &reconcile.Request{}, r.get()) })
		assert.Equal(t, "Ready=False/Retrying@1 Reconciling=True/Retrying@1", r.conditions())
		assert.Equal(t, "HalfDone", r.get().Status.Phase)
	})
}

func TestBadOptionsAreNamed(t *testing.T) {
	with(t, &rig{fn: returning(nil)}, func(t *testing.T, r *rig) {
		noGeneration := site.StatusOptions()
		noGeneration.ObservedGeneration = func(*site.Site) *int64 { return nil }
		for want, opts := range map[string]status.Options[*site.Site]{
			"option Types: the condition Ready is set by Keep": {Types: []string{"Ready"}},
			`option Types: "not a type"`:                       {Types: []string{"not a type"}},
			"option Conditions must":                           {Conditions: func(*site.Site) *[]metav1.Condition { return nil }},
			"option ObservedGeneration":                        noGeneration,
		} {
			err := status.Keep(r.sites, opts, returning(nil))(t.Context(), &reconcile.Request{}, newSite())
			assert.ErrorContains(t, err, want)
			assert.True(t, reconcile.IsFatal(err))
		}
		assert.Nil(t, status.Keep(nil, site.StatusOptions(), returning(nil)))
		assert.Nil(t, status.Keep(r.sites, site.StatusOptions(), nil))
		status.Progressing(t.Context(), "Outside", "of Keep")
	})
}

func TestKeepSurvivesEveryFault(t *testing.T) {
	reconciletest.Audit(t, func(t *testing.T, h *reconciletest.Harness) func() {
		h.Exempt("step_*_delete_*/mid-run") // the check expects the edit to be reported before the deletion
		r := &rig{cleanup: returning(reconcile.Fatal(status.Reason("InUse", errDown)))}
		r.fn = func(_ context.Context, _ *reconcile.Request, s *site.Site) error {
			s.Status.Phase = s.Spec.Text
			return nil
		}
		r.start(t, h).Settle()
		r.patch(`{"spec":{"text":"edited"}}`)
		r.Settle()
		require.NoError(t, r.user.Delete(t.Context(), "web", metav1.DeleteOptions{}))
		return func() {
			assert.Equal(t, "Ready=False/InUse@3 Stalled=True/InUse@3", r.conditions())
			assert.Equal(t, "edited", r.get().Status.Phase)
		}
	})
}

func TestAnObjectThatIsBeingDeletedIsNotReadyAndProgressingKeepsItsFinalizer(t *testing.T) {
	var done atomic.Bool
	cleanup := func(ctx context.Context, _ *reconcile.Request, _ *site.Site) error {
		if !done.Load() {
			status.Progressing(ctx, "Draining", "1 of 2")
		}
		return nil
	}
	with(t, &rig{fn: returning(nil), cleanup: cleanup}, func(t *testing.T, r *rig) {
		r.Settle()
		r.patch(`{"metadata":{"finalizers":["example.com/site","example.com/other"]}}`)
		require.NoError(t, r.user.Delete(t.Context(), "web", metav1.DeleteOptions{}))
		r.Settle()
		assert.Contains(t, r.conditions(), "Ready=False/Draining")
		assert.Len(t, r.get().Finalizers, 2)

		done.Store(true)
		r.Advance(time.Minute)
		assert.Contains(t, r.conditions(), "Ready=False/Terminating")
		assert.Equal(t, []string{"example.com/other"}, r.get().Finalizers)
	})
}
