package status_test

import (
	"context"
	"encoding/json"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/informer/crdclient"
	"github.com/setpoint/setpoint/internal/test/site"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
	"github.com/setpoint/setpoint/reconcile/status"
)

// A deepSite has its conditions in an unusual place, and nested objects that may or may not be stored.
type deepSite struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Status            deepStatus `json:"status"`
}

type deepStatus struct {
	Health struct {
		Checks []metav1.Condition `json:"checks,omitempty"`
		Seen   int64              `json:"seen,omitempty"`
	} `json:"health"`
	Disk struct {
		Size  int `json:"size"`
		Inner struct {
			Tags map[string]string `json:"tags,omitempty"`
		} `json:"inner"`
	} `json:"disk"`
	Load float64 `json:"load,omitempty"`
}

func (s *deepSite) DeepCopyObject() runtime.Object {
	out := *s
	out.ObjectMeta = *s.DeepCopy()
	out.Status.Health.Checks, out.Status.Disk.Inner.Tags = slices.Clone(s.Status.Health.Checks), maps.Clone(s.Status.Disk.Inner.Tags)
	return &out
}

// deepRig calls Keep directly, on an informer that never runs.
type deepRig struct {
	*testing.T
	h      *reconciletest.Harness
	client crdclient.Interface[*deepSite]
}

func withDeepSite(t *testing.T, test func(deepRig)) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		h.Install(reconciletest.CRD{Resource: site.Resource, Kind: site.Kind.Kind})
		client, err := crdclient.New[*deepSite](h.Config, site.Resource, crdclient.Options{Kind: site.Kind.Kind})
		require.NoError(t, err)
		r := deepRig{t, h, client.Namespace("shop")}
		_, err = r.client.Create(t.Context(), &deepSite{ObjectMeta: metav1.ObjectMeta{Name: "web"}}, metav1.CreateOptions{})
		require.NoError(t, err)
		test(r)
	})
}

func (r deepRig) get() *deepSite {
	s, err := r.client.Get(r.Context(), "web", metav1.GetOptions{})
	require.NoError(r, err)
	return s
}

func (r deepRig) keep(obj *deepSite, fn func(*deepStatus) error) error {
	sites := informer.New(func(string) crdclient.Interface[*deepSite] { return r.client }, informer.Options{})
	return status.Keep(sites, status.Options[*deepSite]{
		Conditions:         func(s *deepSite) *[]metav1.Condition { return &s.Status.Health.Checks },
		ObservedGeneration: func(s *deepSite) *int64 { return &s.Status.Health.Seen },
	}, func(_ context.Context, _ *reconcile.Request, s *deepSite) error { return fn(&s.Status) })(r.Context(), &reconcile.Request{}, obj)
}

func TestRandomEditsAreSavedAndWhatTheGoTypeLacksStays(t *testing.T) {
	others := []string{
		`{"extra":"unknown"}`,
		`{"disk":{"extra":"unknown"}}`,
		`{"disk":{"inner":{"extra":"unknown"}}}`,
		`{"health":{"extra":"unknown"}}`,
	}
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 0))
		withDeepSite(t, func(r deepRig) {
			left, unknown := slices.Clone(others), 0
			write := func(status string) {
				_, err := r.client.Patch(r.Context(), "web", types.MergePatchType, []byte(`{"status":`+status+`}`), metav1.PatchOptions{}, "status")
				require.NoError(r, err)
				unknown++
			}
			if seed%4 > 0 {
				write(`{"health":{"checks":[{"type":"Audited","status":"True","severity":"unknown"}]}}`)
			}
			for range 6 {
				stale := r.get()
				if n := random.IntN(6); n < len(left) {
					write(left[n])
					left = slices.Delete(left, n, n+1)
				}
				want, result := stale.Status, []error{nil, errDown, reconcile.Fatal(errDown)}[random.IntN(3)]
				want.Disk.Size, want.Disk.Inner.Tags = random.IntN(2), []map[string]string{nil, {"a": "1"}, {"a": "", "b/c": "2"}}[random.IntN(3)]
				require.Equal(r, result, r.keep(stale, func(s *deepStatus) error { s.Disk = want.Disk; return result }), "seed %d", seed)

				got := r.get().Status
				require.Equal(r, want.Disk, got.Disk, "seed %d", seed)
				require.EqualValues(r, 1, got.Health.Seen)
				ready := got.Health.Checks[slices.IndexFunc(got.Health.Checks, func(c metav1.Condition) bool { return c.Type == "Ready" })]
				require.Equal(r, result == nil, ready.Status == metav1.ConditionTrue, "seed %d", seed)
				stored, err := r.h.Dynamic.Resource(site.Resource).Namespace("shop").Get(r.Context(), "web", metav1.GetOptions{})
				require.NoError(r, err)
				text, err := json.Marshal(stored.Object["status"])
				require.NoError(r, err)
				require.Equal(r, unknown, strings.Count(string(text), `"unknown"`), "seed %d: %s", seed, text)
			}
		})
	}
}

func TestAValueThatJSONLacksIsReported(t *testing.T) {
	withDeepSite(t, func(r deepRig) {
		require.ErrorContains(r, r.keep(r.get(), func(s *deepStatus) error { s.Load = math.NaN(); return nil }), "NaN")
		assert.Contains(r, r.get().Status.Health.Checks[0].Message, "NaN")
	})
}

func TestATypeWithoutConditionsIsNamed(t *testing.T) {
	err := status.Keep(informer.New((func(string) crdclient.Interface[*deepSite])(nil), informer.Options{}), status.Options[*deepSite]{},
		func(context.Context, *reconcile.Request, *deepSite) error { return nil })(t.Context(), &reconcile.Request{}, &deepSite{})
	assert.ErrorContains(t, err, "deepSite has no field whose JSON name is status.conditions")
}

func TestConditionsThatATransformHidesStay(t *testing.T) {
	hide := informer.Options{Transform: func(obj metav1.Object) {
		s := &obj.(*site.Site).Status
		s.Conditions = slices.DeleteFunc(s.Conditions, func(c metav1.Condition) bool { return c.Type == "Audited" })
	}}
	with(t, &rig{fn: slowly(returning(nil)), cache: hide}, func(t *testing.T, r *rig) {
		r.addAudited()
		r.Settle()
		r.edit(returning(reconcile.Fatal(errDown)))
		r.Settle()
		assert.Equal(t, "Audited=True/Done@0 Ready=False/Failed@2 Stalled=True/Failed@2", r.conditions())
	})
}

func TestARunThatChangesNothingCopiesOnlyTheStatus(t *testing.T) {
	allocations := func(specFields int) float64 {
		spec := map[string]any{}
		for n := range specFields {
			spec[strings.Repeat("x", n)] = []any{"value"}
		}
		obj := &unstructured.Unstructured{Object: map[string]any{"spec": spec, "status": map[string]any{
			"conditions": []any{map[string]any{"type": "Ready", "status": "True", "reason": "Reconciled"}},
		}}}
		// With no client, a write would fail.
		objects := informer.New((func(string) crdclient.Interface[*unstructured.Unstructured])(nil), informer.Options{})
		keep := status.Keep(objects, status.Options[*unstructured.Unstructured]{}, func(context.Context, *reconcile.Request, *unstructured.Unstructured) error { return nil })
		return testing.AllocsPerRun(10, func() { require.NoError(t, keep(t.Context(), &reconcile.Request{}, obj)) })
	}
	assert.Less(t, allocations(1000), 100.0)
}
