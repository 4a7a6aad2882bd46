//go:build e2e

package status_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/test/site"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/status"
)

type step = func(context.Context, *reconcile.Request, *site.Site) error

func keep(w *world[*site.Site], fn step) step { return status.Keep(w.sites, site.StatusOptions(), fn) }

func succeed(context.Context, *reconcile.Request, *site.Site) error { return nil }

func TestKubectlWaitIsRightAfterAnEditOfTheSpec(t *testing.T) {
	w, release := newWorld[*site.Site](t), make(chan struct{})
	w.run(keep(w, func(ctx context.Context, _ *reconcile.Request, s *site.Site) error {
		if s.Spec.Text == "edited" {
			select {
			case <-release:
			case <-ctx.Done():
			}
		}
		return ctx.Err()
	}))
	w.create(&site.Site{ObjectMeta: shop})
	out, err := w.kubectl("wait", "--for=condition=Ready", "--timeout=2m")
	require.NoError(t, err, out)

	w.patch(`{"spec":{"text":"edited"}}`)
	out, err = w.kubectl("wait", "--for=condition=Ready", "--timeout=0")
	require.Error(t, err, "Ready is still True, but of the old spec")
	assert.Contains(t, out, "condition not met")

	close(release)
	out, err = w.kubectl("wait", "--for=condition=Ready", "--timeout=2m")
	require.NoError(t, err, out)
	assert.EqualValues(t, 2, w.writes.Load())
}

func TestTheSameErrorIsWrittenOnceWhateverItsText(t *testing.T) {
	w := newWorld[*site.Site](t)
	w.create(&site.Site{ObjectMeta: shop})
	w.patch(`{"status":{"visits":0,"note":"unknown to the Go type","conditions":[
		{"type":"Audited","status":"True","reason":"Done","message":"","lastTransitionTime":"2020-01-01T00:00:00Z"}]}}`, "status")
	var attempts atomic.Int64
	w.run(keep(w, func(_ context.Context, req *reconcile.Request, s *site.Site) error {
		attempts.Store(int64(req.Attempt))
		s.Status.Visits = 1<<62 + 1
		return status.Reason("not a reason", errors.New("\xff"+strings.Repeat("é", 40_000)))
	}))
	eventually(t, func(c *assert.CollectT) { require.Greater(c, attempts.Load(), int64(8)) }) // more than a second, the grain of a time
	assert.EqualValues(t, 1, w.writes.Load())
	assert.Equal(t, "Retrying", w.read(readyReason))
	assert.Equal(t, "4611686018427387905 unknown to the Go type Audited Ready Reconciling", w.read("{.status.visits} {.status.note} {.status.conditions[*].type}"))
}

func TestAFieldThatTheServerRefusesIsReportedAndTheOthersAreSaved(t *testing.T) {
	w := newWorld[*site.Site](t)
	w.create(&site.Site{ObjectMeta: shop})
	w.run(keep(w, func(_ context.Context, _ *reconcile.Request, s *site.Site) error {
		s.Status.Phase, s.Status.Links = strings.Repeat("x", 21), map[string]string{"id": "7"}
		return nil
	}))
	w.await("False", readyStatus)
	assert.Contains(t, w.read(readyMessage), "status.phase")
	assert.Equal(t, "7", w.read("{.status.links.id}"))
}

func TestARecreatedObjectIsNotWritten(t *testing.T) {
	w := newWorld[*site.Site](t)
	old := w.create(&site.Site{ObjectMeta: shop})
	require.NoError(t, w.admin.Delete(t.Context(), shop.Name, metav1.DeleteOptions{}))
	successor := w.create(&site.Site{ObjectMeta: shop})

	// The informer never runs, so only the server can tell.
	eventually(t, func(c *assert.CollectT) {
		require.ErrorContains(c, keep(w, succeed)(t.Context(), &reconcile.Request{}, old), "the object has been modified")
	})
	assert.Equal(t, successor.ResourceVersion, w.read("{.metadata.resourceVersion}"))
}

func TestACRDThatCannotHoldTheStatusIsNamed(t *testing.T) {
	t.Parallel()
	for want, change := range map[string][]string{
		"give its CRD the status subresource":       {"subresources: {status: {}}", ""},
		"add status.conditions to the CRD's schema": {"  conditions:", "  others:"},
	} {
		t.Run(change[0], func(t *testing.T) {
			w := newWorld[*site.Site](t, change...)
			s := w.create(&site.Site{ObjectMeta: shop})
			eventually(t, func(c *assert.CollectT) {
				require.ErrorContains(c, keep(w, succeed)(t.Context(), &reconcile.Request{}, s), want)
			})
		})
	}
}

func TestAZeroThatTheSchemaForbidsDoesNotKeepTheConditionsOut(t *testing.T) {
	w := newWorld[*site.Site](t, "required: [visits]", "", "visits: {", "visits: {enum: [1], ")
	w.create(&site.Site{ObjectMeta: shop})
	w.run(keep(w, func(context.Context, *reconcile.Request, *site.Site) error { return errors.New("down") }))
	w.await("False down", readyStatus+" "+readyMessage)
}
