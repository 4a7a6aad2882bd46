package rollout_test

import (
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/setpoint/setpoint/cmd/configchange/internal/api/v1"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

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
					h.Start(operatorBehind(func(req *http.Request) *metav1.Status {
						if !creates(req, resource) || allowed.Load() {
							return nil
						}
						attempts.Add(1)
						return &denial
					}))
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
