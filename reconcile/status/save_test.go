package status_test

import (
	"context"
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/test/site"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/status"
)

// setting returns a function that edits the status and succeeds.
func setting(edit func(*site.Status)) step {
	return func(_ context.Context, _ *reconcile.Request, s *site.Site) error { edit(&s.Status); return nil }
}

// slowly takes a second before it calls fn, in which a test can change things.
func slowly(fn step) step {
	return func(ctx context.Context, req *reconcile.Request, s *site.Site) error {
		time.Sleep(time.Second)
		return fn(ctx, req, s)
	}
}

func TestTheFunctionsFieldsAreSavedWithTheConditions(t *testing.T) {
	for name, err := range map[string]error{"success": nil, "error": errDown, "conflict": errConflict} {
		t.Run(name, func(t *testing.T) {
			links := map[string]string{"a": "1", "b": "2"}
			r := &rig{fn: func(_ context.Context, _ *reconcile.Request, s *site.Site) error {
				s.Spec.Text, s.Status.Links, s.Status.Visits = "not saved", links, 1<<62+1
				return err
			}}
			with(t, r, func(t *testing.T, r *rig) {
				r.Advance(time.Minute)
				assert.Len(t, r.Writes(), 1)
				assert.Empty(t, r.get().Spec.Text)
				assert.EqualValues(t, 1<<62+1, r.get().Status.Visits)
				links = map[string]string{"a": "3"}
				r.edit(r.fn)
				r.Advance(time.Minute)
				assert.Equal(t, links, r.get().Status.Links)
			})
		})
	}
}

func TestOtherConditions(t *testing.T) {
	set := func(s *site.Status, status metav1.ConditionStatus) {
		meta.SetStatusCondition(&s.Conditions, metav1.Condition{Type: "Cached", Status: status, Reason: "Warm"})
	}
	with(t, &rig{fn: returning(nil)}, func(t *testing.T, r *rig) {
		r.Settle()
		r.addAudited()
		r.edit(setting(func(s *site.Status) { set(s, "Unknown"); set(s, "True") }))
		r.Settle()
		assert.Equal(t, "Ready=True/Reconciled@2 Audited=True/Done@0 Cached=True/Warm@0", r.conditions())

		before, writes := r.get().Status, len(r.Writes())
		r.Advance(time.Hour)
		r.Restart()
		r.Settle()
		assert.Len(t, r.Writes(), writes, "a condition that flips and flips back keeps its time")

		r.fn = setting(func(s *site.Status) { *s = site.Status{} })
		r.Restart()
		r.Settle()
		assert.Equal(t, before, r.get().Status, "a new status keeps the conditions")
		assert.Len(t, r.Writes(), writes)

		r.edit(setting(func(s *site.Status) { meta.RemoveStatusCondition(&s.Conditions, "Cached") }))
		r.Settle()
		assert.Equal(t, "Ready=True/Reconciled@3 Audited=True/Done@0", r.conditions())
		assert.Equal(t, before.Conditions[0].LastTransitionTime, r.get().Status.Conditions[0].LastTransitionTime)
	})
}

func TestChangesDuringTheRunAreKept(t *testing.T) {
	for name, lag := range map[string]time.Duration{"seen in time": 0, "seen too late": 5 * time.Second} {
		t.Run(name, func(t *testing.T) {
			with(t, &rig{fn: slowly(setting(func(s *site.Status) { s.Phase = "Up" }))}, func(t *testing.T, r *rig) {
				r.Advance(time.Second / 2)
				r.DelayWatch("sites", lag)
				r.addAudited()
				r.patch(`{"status":{"visits":7}}`, "status")
				r.edit(r.fn)
				r.Advance(time.Second)
				assert.Equal(t, "Audited=True/Done@0 Ready=True/Reconciled@1", r.conditions(), "Ready is of the spec that the run saw")
				r.Settle()
				assert.Equal(t, "Audited=True/Done@0 Ready=True/Reconciled@2", r.conditions())
				assert.EqualValues(t, 7, r.get().Status.Visits)
				assert.Equal(t, "Up", r.get().Status.Phase)
			})
		})
	}
}

func TestAValueThatRestsOnAnOldOneIsNotSaved(t *testing.T) {
	once := setting(func(s *site.Status) {
		if s.Phase == "" {
			s.Phase, s.Visits = "Counted", s.Visits+1
		}
	})
	with(t, &rig{fn: slowly(once)}, func(t *testing.T, r *rig) {
		r.Advance(time.Second / 2)
		r.patch(`{"status":{"visits":10}}`, "status")
		r.Settle()
		assert.EqualValues(t, 11, r.get().Status.Visits)
	})
}

func TestTheFunctionsOwnWritesCauseNoConflict(t *testing.T) {
	r := &rig{}
	r.fn = func(ctx context.Context, req *reconcile.Request, s *site.Site) (err error) {
		if s.Status.Phase == "" {
			_, err = r.sites.Patch(ctx, req.Key, types.MergePatchType, []byte(`{"status":{"phase":"Starting","visits":0}}`), metav1.PatchOptions{}, "status")
		}
		s.Status.Phase = "Up"
		return err
	}
	with(t, r, func(t *testing.T, r *rig) {
		r.Settle()
		assert.NoError(t, r.Runs()[0].Err)
		assert.Equal(t, "Up", r.get().Status.Phase)
	})
}

func TestAnObjectThatHasGoneOrBeenRecreatedIsNotWritten(t *testing.T) {
	for _, lag := range []time.Duration{0, time.Minute} {
		for _, recreate := range []bool{false, true} {
			with(t, &rig{fn: slowly(returning(nil))}, func(t *testing.T, r *rig) {
				r.Advance(time.Second / 2)
				r.DelayWatch("sites", lag)
				require.NoError(t, r.user.Delete(t.Context(), "web", metav1.DeleteOptions{}))
				if recreate {
					r.Add(newSite())
				}
				r.Advance(time.Second)
				assert.Empty(t, r.recorded())
				if recreate {
					assert.Empty(t, r.conditions())
				} else {
					assert.NoError(t, r.lastError())
				}
			})
		}
	}
}

func TestAFailedWriteIsRetriedAlsoAfterFatal(t *testing.T) {
	with(t, &rig{fn: slowly(returning(reconcile.Fatal(errDown)))}, func(t *testing.T, r *rig) {
		r.FailNext("patch", "sites/status", apierrors.NewServiceUnavailable("busy"))
		r.Settle()
		assert.EqualError(t, r.Runs()[0].Err, "the database is down\nsave the status: busy")
		assert.Contains(t, r.conditions(), "Stalled=True")
		assert.Len(t, r.recorded(), 1)
	})
}

func TestARefusedFieldDoesNotLeaveAnOldReady(t *testing.T) {
	with(t, &rig{fn: returning(nil)}, func(t *testing.T, r *rig) {
		r.Settle()
		r.edit(setting(func(s *site.Status) { s.Phase = strings.Repeat("x", 21) }))
		r.Advance(time.Minute)
		assert.Equal(t, "Ready=False/Retrying@2 Reconciling=True/Retrying@2", r.conditions())
		assert.Contains(t, r.get().Status.Conditions[0].Message, "status.phase")
	})
}

func TestAZeroThatTheSchemaForbidsDoesNotKeepTheConditionsOut(t *testing.T) {
	// Visits has no omitempty, so the Go value always has a zero there.
	crd := strings.NewReplacer("required: [visits]", "", "visits: {", "visits: {minimum: 1, ").Replace(string(site.Manifest))
	for want, fn := range map[string]step{
		"Ready=True/Reconciled@1":                            returning(nil),
		"Ready=False/Failed@1 Stalled=True/Failed@1":         returning(reconcile.Fatal(errDown)),
		"Ready=False/Retrying@1 Reconciling=True/Retrying@1": setting(func(s *site.Status) { s.Phase = strings.Repeat("x", 21) }),
	} {
		with(t, &rig{fn: fn, crd: []byte(crd)}, func(t *testing.T, r *rig) {
			r.Advance(time.Millisecond)
			assert.Equal(t, want, r.conditions())
		})
	}
}

func TestATransform(t *testing.T) {
	dropping := func(drop func(*site.Status)) informer.Options {
		return informer.Options{Transform: func(obj metav1.Object) { drop(&obj.(*site.Site).Status) }}
	}
	with(t, &rig{fn: returning(nil), cache: dropping(func(s *site.Status) { s.Visits = 0 })}, func(t *testing.T, r *rig) {
		r.Settle()
		r.patch(`{"status":{"visits":7}}`, "status")
		r.edit(returning(nil))
		r.Settle()
		assert.Equal(t, "Ready=True/Reconciled@2", r.conditions())
		assert.EqualValues(t, 7, r.get().Status.Visits, "what the cache lacks is not erased")
	})
	with(t, &rig{fn: returning(nil), cache: dropping(func(s *site.Status) { s.Conditions = nil })}, func(t *testing.T, r *rig) {
		r.Advance(time.Millisecond)
		assert.ErrorContains(t, r.Runs()[0].Err, "Transform drops the conditions")
	})
}

// The fixture is a status as the first release stored it. It must never be edited.
func TestTheStoredFormatIsPinned(t *testing.T) {
	fixture, err := os.ReadFile("../../testdata/status/stalled-v1.json")
	require.NoError(t, err)
	with(t, &rig{fn: returning(reconcile.Fatal(errDown))}, func(t *testing.T, r *rig) {
		r.Settle()
		stored, err := json.Marshal(r.get().Status)
		require.NoError(t, err)
		assert.JSONEq(t, string(fixture), string(stored))
	})
}

// This fixture must never be edited either.
func TestThePauseAndTheAuthorsConditionsArePinned(t *testing.T) {
	fixture, err := os.ReadFile("../../testdata/status/paused-v1.json")
	require.NoError(t, err)
	opts := status.Options[*site.Site]{Types: []string{"Network", "Database", "Serving"}, Paused: pausable.Paused}
	fn := func(ctx context.Context, _ *reconcile.Request, _ *site.Site) error {
		_ = status.Condition(ctx, "Network", nil)
		return status.Condition(ctx, "Database", reconcile.Fatal(errDown))
	}
	with(t, &rig{fn: fn, opts: opts}, func(t *testing.T, r *rig) {
		r.Settle()
		r.patch(pause)
		r.Settle()
		stored, err := json.Marshal(r.get().Status)
		require.NoError(t, err)
		assert.JSONEq(t, string(fixture), string(stored))
	})
}
