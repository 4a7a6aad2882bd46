package migrate_test

import (
	"context"
	"errors"
	"math"
	"net/http"
	"path"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/webhook/migrate"
)

// run migrates on a fake clock, and also returns the time that it took.
func run(t *testing.T, s *server, opts migrate.Options) (report migrate.Report, took time.Duration, err error) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		report, err = migrate.Run(klog.NewContext(t.Context(), klog.Logger{}), s.client(), crdName, opts)
		took = time.Since(start)
	})
	assert.Equal(t, err == nil, s.trimmed, "it trims if and only if it succeeds: %v", err)
	return report, took, err
}

// onWrite calls fn before each write of an object.
func onWrite(fn func(name string) *apierrors.StatusError) func(*http.Request) *apierrors.StatusError {
	return func(r *http.Request) *apierrors.StatusError {
		if r.Method == http.MethodPatch && strings.Contains(r.URL.Path, "/widgets/") {
			return fn(path.Base(r.URL.Path))
		}
		return nil
	}
}

func TestAMigrationIsPagedPacedAndReported(t *testing.T) {
	s := newServer(25)
	var seen []int
	report, took, err := run(t, s, migrate.Options{PageSize: 10, QPS: 1, Progress: func(r migrate.Report) { seen = append(seen, r.Objects) }})
	require.NoError(t, err)
	assert.Equal(t, migrate.Report{StorageVersion: "v2", Objects: 25, Rewritten: 25, Trimmed: []string{"v1"}}, report)
	assert.Equal(t, []int{10, 20, 25, 10, 20, 25}, seen)
	assert.Equal(t, (21+10+21)*time.Second, took, "two passes, each with a burst of four, and the wait between them")
	assert.Empty(t, s.outdated())
}

func TestAServerThatLagsInSilenceLeadsToNoEarlyTrim(t *testing.T) {
	s := newServer(3)
	var start time.Time
	s.before = func(*http.Request) *apierrors.StatusError {
		if start.IsZero() {
			start, s.storing = time.Now(), "v1"
		}
		if time.Since(start) > 9*time.Second {
			s.storing = "v2"
		}
		return nil
	}
	passes := 0
	_, _, err := run(t, s, migrate.Options{Progress: func(migrate.Report) { passes++ }})
	require.NoError(t, err)
	assert.Equal(t, 3, passes, "one that stores nothing, one that stores all, and one that confirms it")
	assert.Empty(t, s.outdated())
}

func TestAServerThatNeverSwitchesIsAnError(t *testing.T) {
	s := newServer(3)
	s.storing, s.hash = "v1", "another"
	_, took, err := run(t, s, migrate.Options{})
	assert.ErrorContains(t, err, "does not yet say that it stores v2")
	assert.Equal(t, 2*time.Minute, took)
}

func TestAnObjectThatKeepsGoingBackIsNamed(t *testing.T) {
	s := newServer(3)
	_, _, err := run(t, s, migrate.Options{Progress: func(migrate.Report) { s.objects[1].storedIn = "v1" }})
	assert.ErrorContains(t, err, "after 5 passes, Widget ns/w1 is still out of date")
}

func TestAFailureNamesItsObjectAndStopsNoOther(t *testing.T) {
	for name, refusal := range map[string]*apierrors.StatusError{
		"denied":                 apierrors.NewForbidden(widgets, "", errors.New("denied")),
		`namespaces "ns"`:        apierrors.NewNotFound(schema.GroupResource{Resource: "namespaces"}, "ns"),
		"could not find":         apierrors.NewGenericServerResponse(http.StatusNotFound, "patch", schema.GroupResource{}, "", "", 0, false),
		"a bare 404":             {ErrStatus: metav1.Status{Status: metav1.StatusFailure, Code: http.StatusNotFound, Message: "a bare 404"}},
		`teams "blue"`:           apierrors.NewNotFound(schema.GroupResource{Resource: "teams"}, "blue"),
		"each of 50 attempts to": apierrors.NewConflict(widgets, "", errors.New("changed")),
	} {
		s := newServer(6)
		s.before = onWrite(func(name string) *apierrors.StatusError {
			if name == "w1" || name == "w4" {
				return refusal
			}
			return nil
		})
		_, _, err := run(t, s, migrate.Options{PageSize: 2})
		for _, part := range []string{"CRD " + crdName, "Widget ns/w1: ", "Widget ns/w4: ", name} {
			assert.ErrorContains(t, err, part)
		}
		assert.Equal(t, []string{"w1", "w4"}, s.outdated())
	}
}

func TestManyFailuresEndThePass(t *testing.T) {
	s, writes := newServer(200), 0
	s.before = onWrite(func(string) *apierrors.StatusError { writes++; return apierrors.NewBadRequest("no") })
	_, _, err := run(t, s, migrate.Options{PageSize: 100})
	require.Error(t, err)
	assert.Equal(t, 10, strings.Count(err.Error(), "Widget ns/"))
	assert.Less(t, writes, 20)
}

func TestObjectsMayChangeOrGoMeanwhile(t *testing.T) {
	s, conflicts := newServer(3), 0
	s.before = onWrite(func(name string) *apierrors.StatusError {
		s.objects = slices.DeleteFunc(s.objects, func(o *widget) bool { return o.Name == "w2" })
		if name == "w0" && conflicts < 3 {
			conflicts++
			s.objects[0].touch() // through a server that lags, so it is still stored in v1
		}
		return nil
	})
	report, _, err := run(t, s, migrate.Options{})
	require.NoError(t, err)
	assert.Equal(t, migrate.Report{StorageVersion: "v2", Objects: 2, Rewritten: 2, Trimmed: []string{"v1"}}, report)
	assert.Empty(t, s.outdated())
}

func TestAListThatExpiresGoesOn(t *testing.T) {
	for _, c := range []struct {
		offered string
		times   int
		ok      bool
	}{{"02", 1, true}, {"", 1, true}, {"", math.MaxInt, false}, {"2", math.MaxInt, false}} {
		s := newServer(5)
		s.before = func(r *http.Request) *apierrors.StatusError {
			if r.URL.Query().Get("continue") != "2" || c.times == 0 {
				return nil
			}
			c.times--
			expired := apierrors.NewResourceExpired("too old")
			expired.ErrStatus.Continue = c.offered
			return expired
		}
		_, _, err := run(t, s, migrate.Options{PageSize: 2})
		assert.Equal(t, c.ok, err == nil, "%+v: %v", c, err)
		assert.Equal(t, c.ok, len(s.outdated()) == 0, "%+v", c)
	}
}

func TestEntriesThatBecomeAlikeAreMerged(t *testing.T) {
	entry := func(manager, version, subresource, fields string) metav1.ManagedFieldsEntry {
		return metav1.ManagedFieldsEntry{
			Manager: manager, Operation: metav1.ManagedFieldsOperationUpdate, APIVersion: "shop.example/" + version, Subresource: subresource,
			FieldsType: "FieldsV1", FieldsV1: metav1.NewFieldsV1(fields),
		}
	}
	s := newServer(1)
	s.objects[0].ManagedFields = []metav1.ManagedFieldsEntry{
		entry("a", "v1", "", `{"f:spec":{"f:x":{}}}`), entry("b", "v1", "", `{"f:spec":{"f:y":{}}}`),
		entry("a", "v2", "", `{"f:spec":{"f:z":{}}}`), entry("a", "v1", "status", `{"f:status":{}}`),
	}
	report, _, err := run(t, s, migrate.Options{})
	require.NoError(t, err)
	assert.Equal(t, 1, report.Rewritten)
	assert.Equal(t, []metav1.ManagedFieldsEntry{
		entry("a", "v2", "", `{"f:spec":{"f:x":{},"f:z":{}}}`), entry("b", "v2", "", `{"f:spec":{"f:y":{}}}`), entry("a", "v2", "status", `{"f:status":{}}`),
	}, s.objects[0].ManagedFields)
}

func TestAMigrationStoppedAtAnyRequestCanBeRepeated(t *testing.T) {
	for stopAt, finished := 1, false; !finished; stopAt++ {
		s := newServer(3)
		synctest.Test(t, func(t *testing.T) {
			ctx, stop := context.WithCancel(klog.NewContext(t.Context(), klog.Logger{}))
			defer stop()
			requests := 0
			s.before = func(*http.Request) *apierrors.StatusError {
				if requests++; requests == stopAt {
					stop()
				}
				return nil
			}
			_, err := migrate.Run(ctx, s.client(), crdName, migrate.Options{PageSize: 2})
			if finished = err == nil; !finished {
				assert.ErrorIs(t, err, context.Canceled)
			}
		})
		assert.False(t, s.trimmed && len(s.outdated()) > 0)
		s.before = nil
		_, _, err := run(t, s, migrate.Options{})
		require.NoError(t, err)
		assert.Empty(t, s.outdated())
	}
}

func TestBadInputIsNamed(t *testing.T) {
	for want, opts := range map[string]migrate.Options{
		"PageSize is negative": {PageSize: -1}, "QPS is -1": {QPS: -1}, "QPS is NaN": {QPS: math.NaN()}, "Settle time is negative": {Settle: -1},
		"Progress function: panic: oops": {Progress: func(migrate.Report) { panic("oops") }},
		"listing missing":                {Dependents: []schema.GroupVersionResource{{Version: "v1", Resource: "missing"}}},
	} {
		_, _, err := run(t, newServer(1), opts)
		assert.ErrorContains(t, err, want)
	}
	for want, versions := range map[string]string{"v2 is not served": `[{"name":"v2","storage":true}]`, "no storage version": `[]`} {
		s := newServer(1)
		s.versions = versions
		_, _, err := run(t, s, migrate.Options{})
		assert.ErrorContains(t, err, want)
	}
	_, err := migrate.Run(t.Context(), nil, crdName, migrate.Options{})
	assert.ErrorContains(t, err, "the client is nil")
}

func TestAMigrationThatMayNotLookForDependentsWritesNothing(t *testing.T) {
	s := newServer(1)
	s.before = func(r *http.Request) *apierrors.StatusError {
		if path.Base(r.URL.Path) == "apiservices" {
			return apierrors.NewForbidden(schema.GroupResource{Resource: "apiservices"}, "", errors.New("no"))
		}
		return nil
	}
	_, _, err := run(t, s, migrate.Options{})
	assert.ErrorContains(t, err, "name them in Options.Dependents")
	assert.Len(t, s.outdated(), 1)
	_, _, err = run(t, s, migrate.Options{Dependents: []schema.GroupVersionResource{}})
	assert.NoError(t, err)
}

// The webhook server of another release reads this condition.
func TestTheRecordOfClearedVersionsStaysUnchanged(t *testing.T) {
	s := newServer(1)
	_, _, err := run(t, s, migrate.Options{})
	require.NoError(t, err)
	assert.Empty(t, s.conditions, "every version is served")

	s.versions = strings.Replace(s.versions, `"served":true`, `"served":false`, 1)
	_, _, err = run(t, s, migrate.Options{})
	require.NoError(t, err)
	require.Len(t, s.conditions, 1)
	s.conditions[0].LastTransitionTime = metav1.Time{}
	assert.Equal(t, metav1.Condition{
		Type: "UnservedVersionsCleared", Status: "True", Reason: "Migrated", Message: "no object named a version that generation 7 does not serve",
	}, s.conditions[0])
}
