package rollout_test

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	clienttesting "k8s.io/client-go/testing"

	v1 "github.com/setpoint/setpoint/cmd/configchange/internal/api/v1"
	"github.com/setpoint/setpoint/cmd/configchange/internal/rollout"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

// guardedMonitors is a dynamic client of one resource, which asks deny before each create.
type guardedMonitors struct {
	dynamic.NamespaceableResourceInterface
	deny func() error
}

func (g guardedMonitors) Resource(schema.GroupVersionResource) dynamic.NamespaceableResourceInterface {
	return g
}

func (g guardedMonitors) Namespace(ns string) dynamic.ResourceInterface {
	return guardedNamespace{g.NamespaceableResourceInterface.Namespace(ns), g.deny}
}

type guardedNamespace struct {
	dynamic.ResourceInterface
	deny func() error
}

func (g guardedNamespace) Create(ctx context.Context, obj *unstructured.Unstructured, opts metav1.CreateOptions, _ ...string) (*unstructured.Unstructured, error) {
	if err := g.deny(); err != nil {
		return nil, err
	}
	return g.ResourceInterface.Create(ctx, obj, opts)
}

func TestADeniedChildIsMadeOnceTheDenialEnds(t *testing.T) {
	const webhook = `admission webhook "guard.example" denied the request: no`
	for name, denial := range map[string]metav1.Status{
		"a policy's 422":  {Code: http.StatusUnprocessableEntity, Reason: metav1.StatusReasonInvalid, Message: "not today"},
		"a policy's 403":  {Code: http.StatusForbidden, Message: "ValidatingAdmissionPolicy 'p' with binding 'b' denied request: no"},
		"a webhook's 400": {Code: http.StatusBadRequest, Message: webhook},
		"a webhook's 422": {Code: http.StatusUnprocessableEntity, Message: webhook, Details: &metav1.StatusDetails{Causes: []metav1.StatusCause{{Field: "spec"}}}},
	} {
		for resource, condition := range map[string]string{"replicasets": v1.Deployed, "podmonitors": v1.Monitored} {
			t.Run(name+" for "+resource, func(t *testing.T) {
				reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
					h.Install(podMonitorCRD)
					web := addMany(t, h, 0, nil)
					var allowed atomic.Bool
					var attempts atomic.Int64
					deny := func() error {
						if attempts.Add(1); allowed.Load() {
							return nil
						}
						return &apierrors.StatusError{ErrStatus: denial}
					}
					h.Start(func(c reconciletest.Clients) ([]reconcile.Runner, error) {
						c.Kube.PrependReactor("create", resource, func(clienttesting.Action) (bool, runtime.Object, error) {
							err := deny()
							return err != nil, nil, err
						})
						if resource == "podmonitors" {
							c.Dynamic = guardedMonitors{c.Dynamic.Resource(rollout.PodMonitorResource), deny}
						}
						return operatorOnKit(c)
					})
					web.patchNow(`{"monitoring": true, "template": {"spec": {"containers": [{"name": "web", "image": "shop:2"}]}}}`)
					h.Advance(time.Hour)

					dc, err := web.configs.Get(t.Context(), "web", metav1.GetOptions{})
					require.NoError(t, err)
					assert.Equal(t, dc.Generation, dc.Status.ObservedGeneration)
					require.True(t, meta.IsStatusConditionFalse(dc.Status.Conditions, condition))
					assert.Equal(t, denial.Message, meta.FindStatusCondition(dc.Status.Conditions, condition).Message)
					assert.Less(t, attempts.Load(), int64(45))

					allowed.Store(true)
					h.Advance(2 * time.Minute)
					web.isAt(2, "web-1 shop:1 x0", "web-2 shop:2 x2")
					assert.Equal(t, 1, web.podMonitors())
				})
			})
		}
	}
}
