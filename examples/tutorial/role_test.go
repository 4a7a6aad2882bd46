package main

import (
	_ "embed"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

//go:embed deploy.yaml
var deploy []byte

func TestTheRolesGrantWhatIsUsed(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		h.AllowManifest(deploy)
		_, err := start(t, h).Patch(t.Context(), "example", types.MergePatchType, []byte(`{"spec":{"replicas":3}}`), metav1.PatchOptions{})
		require.NoError(t, err)
		h.Settle()
		// A test takes no lease, and only an Event that repeats is patched.
		assert.Equal(t, []string{"patch events"}, h.UnusedRights("leases"))
	})
}
