//go:build e2e

package status_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/test/site"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/status"
)

// An oldSite has a condition struct of its own, as many older APIs do.
type oldSite struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              site.Spec `json:"spec"`
	Status            struct {
		ObservedGeneration int64          `json:"observedGeneration,omitempty"`
		Conditions         []oldCondition `json:"conditions,omitempty"`
	} `json:"status"`
}

type conditionType string

type oldCondition struct {
	Type               conditionType          `json:"type"`
	Status             corev1.ConditionStatus `json:"status"`
	Severity           string                 `json:"severity,omitempty"`
	LastTransitionTime metav1.Time            `json:"lastTransitionTime"`
	Reason             string                 `json:"reason,omitempty"`
	Message            string                 `json:"message,omitempty"`
}

func (s *oldSite) DeepCopyObject() runtime.Object {
	out := *s
	out.ObjectMeta, out.Status.Conditions = *s.DeepCopy(), slices.Clone(s.Status.Conditions)
	return &out
}

func TestAnExistingAPIWithItsOwnConditionsAndAPause(t *testing.T) {
	w := newWorld[*oldSite](t, "required: [visits]", "", "required: [type, status, reason, message, ", "required: [type, status, ",
		"maxLength: 32768", "minLength: 1", "observedGeneration: {type: integer, format: int64, minimum: 0}", "severity: {type: string}")
	var runs atomic.Int64
	w.run(status.Keep(w.sites, status.Options[*oldSite]{
		Types:  []string{"Network", "Database", "Serving"},
		Paused: func(s *oldSite) bool { return s.Annotations["paused"] == "true" },
	}, func(ctx context.Context, _ *reconcile.Request, s *oldSite) error {
		runs.Add(1)
		var down error
		if s.Spec.Text == "no database" {
			down = reconcile.Fatal(status.Reason("NoQuota", status.Public("the quota is used up", errors.New("account 1234 is over its limit"))))
		}
		if err := errors.Join(status.Condition(ctx, "Network", nil), status.Condition(ctx, "Database", down)); err != nil {
			return err
		}
		status.Ready(ctx, "Available", "the site is up")
		return status.Condition(ctx, "Serving", nil)
	}), informer.GenerationChanged)

	w.create(&oldSite{ObjectMeta: metav1.ObjectMeta{Name: shop.Name, Annotations: map[string]string{"paused": "true"}}})
	w.await("Paused=True", allStatuses)
	assert.Zero(t, runs.Load())

	w.patch(`{"metadata":{"annotations":null}}`)
	w.await("Ready=True Network=True Database=True Serving=True", allStatuses)
	assert.Equal(t, "Available: the site is up", w.read(readyReason+": "+readyMessage))

	w.patch(`{"spec":{"text":"no database"}}`)
	const stalled = "Ready=False Network=True Database=False Serving=Unknown Stalled=True"
	w.await(stalled, allStatuses)
	assert.Equal(t, "NoQuota: the quota is used up", w.read(readyReason+": "+readyMessage))
	assert.NotContains(t, w.read("{.status}"), "1234")

	w.patch(`{"metadata":{"annotations":{"paused":"true"}},"spec":{"text":"mended"}}`)
	w.await(stalled+" Paused=True  2", allStatuses+" {.status.observedGeneration}")

	w.patch(`{"metadata":{"annotations":null}}`)
	w.await("Ready=True Network=True Database=True Serving=True  3", allStatuses+" {.status.observedGeneration}")
	assert.EqualValues(t, 5, w.writes.Load())
}

func TestAnUnstructuredObjectWhoseSchemaHasNoGenerationsIsWrittenOnce(t *testing.T) {
	w := newWorld[*site.Site](t, "required: [visits]", "", "observedGeneration:", "other:")
	sites := informer.New(dynamic.NewForConfigOrDie(w.config).Resource(w.resource).Namespace, informer.Options{})
	var runs atomic.Int64
	w.start(sites, reconcile.For(sites, status.Keep(sites, status.Options[*unstructured.Unstructured]{},
		func(_ context.Context, req *reconcile.Request, u *unstructured.Unstructured) error {
			if runs.Add(1) < 5 {
				req.RequeueAfter(0)
			}
			return unstructured.SetNestedField(u.Object, "Up", "status", "phase")
		})), sites.Changes())
	w.create(&site.Site{ObjectMeta: shop})
	eventually(t, func(c *assert.CollectT) { require.GreaterOrEqual(c, runs.Load(), int64(5)) })
	assert.Equal(t, "Ready=True  Up", w.read(allStatuses+" {.status.phase}"))
	assert.EqualValues(t, 1, w.writes.Load())
}
