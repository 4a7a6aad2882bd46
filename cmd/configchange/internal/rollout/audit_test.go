package rollout_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/cmd/configchange/internal/rollout"
	"github.com/setpoint/setpoint/internal/test/seeds"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

func TestAuditCreateEditAndDelete(t *testing.T) {
	roles := shippedRoles(t)
	reconciletest.Audit(t, func(t *testing.T, h *reconciletest.Harness) func() {
		if seeds.Count(0, 1) == 0 { // the shorter stories of this package have these
			h.Exempt("fails", "reply-lost", "restart", "watch-lags")
		}
		h.AllowManifest(roles)
		h.CollectGarbage()
		h.Install(podMonitorCRD)
		web := deployWeb(t, h)
		web.patch(`{"monitoring": true}`)
		web.setImage("shop:2")
		h.Settle()
		web.isAt(2, "web-1 shop:1 x0", "web-2 shop:2 x2")
		assert.Equal(t, 1, web.podMonitors())
		require.NoError(t, web.configs.Delete(t.Context(), "web", metav1.DeleteOptions{}))
		return func() {
			assert.Empty(t, web.replicaSets())
			assert.Zero(t, web.podMonitors())
		}
	})
}

// auditFaults audits a story. Unless the test is to be thorough, it leaves the variations
// that take longest to TestAuditCreateEditAndDelete.
func auditFaults(t *testing.T, story func(*testing.T, *reconciletest.Harness) func()) {
	reconciletest.Audit(t, func(t *testing.T, h *reconciletest.Harness) func() {
		if seeds.Count(0, 1) == 0 {
			h.Exempt("mid-run", "keeps-failing", "keeps-conflicting", "read-fails", "while-down", "labelled", "field-edited", "name-taken")
		}
		return story(t, h)
	})
}

func TestAuditRaisesNoFalseAlarmAtScale(t *testing.T) {
	if seeds.Count(0, 1) == 0 {
		t.Skip("it takes minutes: set SETPOINT_THOROUGH=1")
	}
	for range seeds.Count(0, 50) {
		t.Run("repeat", TestAuditCreateEditAndDelete)
	}
}

func TestTheClusterRoleGrantsWhatTheControllersUseAndNoMore(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		h.AllowManifest(shippedRoles(t))
		h.Install(podMonitorCRD)
		web := deployWeb(t, h)
		web.patch(`{"monitoring": true}`)
		web.setImage("shop:2")
		h.Settle()
		drift := []byte(`{"spec": {"podMetricsEndpoints": []}}`)
		_, err := h.Dynamic.Resource(rollout.PodMonitorResource).Namespace("shop").Patch(t.Context(), "web", types.MergePatchType, drift, metav1.PatchOptions{})
		require.NoError(t, err)
		web.patch(`{"monitoring": false, "revisionHistoryLimit": 0}`)
		h.Settle()
		// The program around the controllers uses these.
		assert.Empty(t, h.UnusedRights("events", "customresourcedefinitions", "leases", "secrets"))
	})
}

// shippedRoles returns the manifest with the roles that the operator is deployed with.
func shippedRoles(t *testing.T) []byte {
	manifest, err := os.ReadFile("../../deploy/rbac.yaml")
	require.NoError(t, err)
	return manifest
}
