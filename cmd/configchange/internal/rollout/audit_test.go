package rollout_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

func TestAuditTheLifeOfAConfig(t *testing.T) {
	reconciletest.Audit(t, func(t *testing.T, h *reconciletest.Harness) func() {
		h.Install(podMonitorCRD)
		web := deployWeb(t, h)
		web.patch(`{"monitoring": true}`)
		web.setImage("shop:2")
		h.Settle()
		web.isAt(2, "web-1 shop:1 x0", "web-2 shop:2 x2")
		assert.Equal(t, 1, web.podMonitors())
		require.NoError(t, web.configs.Delete(t.Context(), "web", metav1.DeleteOptions{}))
		return func() {}
	})
}
