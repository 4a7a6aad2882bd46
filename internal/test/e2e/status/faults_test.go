//go:build e2e

package status_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/test/site"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/status"
)

func TestObjectsThatAreLabelledMeanwhileGetOneOutsideResourceEach(t *testing.T) {
	const objects = 100
	w := newWorld[*site.Site](t)
	var made atomic.Int64
	var labelled sync.Map
	w.lag.Store(int64(20 * time.Millisecond))
	w.run(keep(w, func(ctx context.Context, _ *reconcile.Request, s *site.Site) error {
		if s.Status.Links["id"] == "" {
			s.Status.Links = map[string]string{"id": fmt.Sprint(made.Add(1))}
		}
		// The label comes at the worst moment: after the run's read, and before its write.
		if _, done := labelled.LoadOrStore(s.Name, true); !done {
			_, err := w.admin.Patch(ctx, s.Name, types.MergePatchType, []byte(`{"metadata":{"labels":{"team":"a"}}}`), metav1.PatchOptions{})
			assert.NoError(t, err)
		}
		return nil
	}))
	for n := range objects {
		w.create(&site.Site{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("site-", n)}})
	}
	eventually(t, func(c *assert.CollectT) {
		list, err := w.admin.List(t.Context(), metav1.ListOptions{LabelSelector: "team=a"})
		require.NoError(c, err)
		require.Len(c, list.Items, objects)
		for _, s := range list.Items {
			require.True(c, meta.IsStatusConditionTrue(s.Status.Conditions, "Ready") && s.Status.Links["id"] != "", s.Name)
		}
	})
	assert.EqualValues(t, objects, made.Load())
}

func TestAnotherControllersConditionKeepsTheFieldsThatTheGoTypeLacks(t *testing.T) {
	w := newWorld[*site.Site](t, "type: {type: string, maxLength: 316}", "type: {type: string}\n                      severity: {type: string}")
	w.create(&site.Site{ObjectMeta: shop})
	// The empty links are stored, which a Site cannot show.
	w.patch(`{"status":{"visits":0,"links":{},"conditions":[
		{"type":"Audited","status":"False","severity":"Info","reason":"Due","message":"","lastTransitionTime":"2020-01-01T00:00:00Z"}]}}`, "status")
	w.run(keep(w, func(_ context.Context, _ *reconcile.Request, s *site.Site) error {
		if s.Spec.Text == "" {
			s.Status.Links = map[string]string{"a/b~c": "1"}
			return reconcile.Fatal(errors.New("no text"))
		}
		s.Status.Links = nil
		return nil
	}))
	const rest = " {.status.conditions[0].severity} {.status.links}"
	w.await(`Audited=False Ready=False Stalled=True  Info {"a/b~c":"1"}`, allStatuses+rest)
	w.patch(`{"spec":{"text":"edited"}}`)
	w.await("Audited=False Ready=True  Info", allStatuses+rest)
}

// A leasedSite has a field that is null while it is not set.
type leasedSite struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              site.Spec `json:"spec"`
	Status            struct {
		ObservedGeneration int64              `json:"observedGeneration,omitempty"`
		Conditions         []metav1.Condition `json:"conditions,omitempty"`
		Holder             *string            `json:"holder"`
	} `json:"status"`
}

func (s *leasedSite) DeepCopyObject() runtime.Object {
	out := *s
	out.ObjectMeta, out.Status.Conditions = *s.DeepCopy(), slices.Clone(s.Status.Conditions)
	if s.Status.Holder != nil {
		out.Status.Holder = new(*s.Status.Holder)
	}
	return &out
}

func TestARequiredFieldMayBeNull(t *testing.T) {
	w := newWorld[*leasedSite](t, "required: [visits]", "required: [holder]", "note: {type: string}", "holder: {type: string, nullable: true}")
	w.create(&leasedSite{ObjectMeta: shop})
	opts := status.Options[*leasedSite]{Conditions: func(s *leasedSite) *[]metav1.Condition { return &s.Status.Conditions }}
	w.run(status.Keep(w.sites, opts, func(_ context.Context, _ *reconcile.Request, s *leasedSite) error {
		if s.Status.Holder = nil; s.Spec.Text != "" {
			s.Status.Holder = &s.Spec.Text
		}
		return nil
	}))
	const state = readyStatus + " {.status.conditions[0].observedGeneration} {.status.holder}"
	w.await("True 1 null", state)
	w.patch(`{"spec":{"text":"ann"}}`)
	w.await("True 2 ann", state)
	w.patch(`{"spec":{"text":null}}`)
	w.await("True 3 null", state)
}

func TestALostReplyDoesNotLeaveReadyFalse(t *testing.T) {
	w := newWorld[*site.Site](t)
	w.create(&site.Site{ObjectMeta: shop})
	retried := make(chan struct{})
	failOnce := keep(w, func(_ context.Context, req *reconcile.Request, s *site.Site) error {
		if s.Labels["fail"] != "" && req.Attempt == 1 && !w.loseReply.Load() && w.writes.Load() == 1 {
			w.watchGate.Lock() // the cache goes on showing Ready
			w.loseReply.Store(true)
			return errors.New("down for a moment")
		}
		return nil
	})
	w.run(func(ctx context.Context, req *reconcile.Request, s *site.Site) error {
		if req.Attempt == 2 {
			defer close(retried)
		}
		return failOnce(ctx, req, s)
	}, informer.GenerationChanged, informer.LabelsChanged)
	w.await("True", readyStatus)
	w.patch(`{"metadata":{"labels":{"fail":"once"}}}`)
	<-retried
	w.watchGate.Unlock()
	w.await("True", readyStatus)
}

func TestAnObjectWithLittleRoomLeftGetsAShortMessage(t *testing.T) {
	w := newWorld[*site.Site](t)
	w.create(&site.Site{ObjectMeta: shop, Spec: site.Spec{Text: strings.Repeat("x", 1480<<10)}})
	w.run(keep(w, func(_ context.Context, _ *reconcile.Request, s *site.Site) error {
		if s.Labels["fail"] != "" {
			return reconcile.Fatal(errors.New("cannot parse " + s.Spec.Text))
		}
		return nil
	}))
	_, err := w.kubectl("wait", "--for=condition=Ready", "--timeout=2m")
	require.NoError(t, err)
	w.patch(`{"metadata":{"labels":{"fail":"always"}}}`)
	out, err := w.kubectl("wait", "--for=condition=Stalled", "--timeout=1m")
	require.NoError(t, err, out)
	assert.Regexp(t, `^False cannot parse x{200,256}…$`, w.read(readyStatus+" "+readyMessage))
}
