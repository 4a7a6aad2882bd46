//go:build e2e

package controlplane_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/setpoint/setpoint/internal/test/controlplane"
	"github.com/setpoint/setpoint/internal/test/e2e"
)

func TestMain(m *testing.M) { e2e.Main(m) }

func TestDataSurvivesAnAPIServerRestart(t *testing.T) {
	t.Parallel()
	cp := e2e.Own(t, controlplane.Options{})
	ns := e2e.Namespace(t, cp)

	require.NoError(t, cp.StopAPIServer())
	require.Error(t, cp.Kubectl(t.Context(), "get", "--raw", "/readyz").Run())

	require.NoError(t, cp.StartAPIServer(t.Context()))
	out, err := cp.Kubectl(t.Context(), "get", "namespace", ns).CombinedOutput()
	require.NoError(t, err, "%s", out)

	require.NoError(t, cp.Stop())
	require.NoFileExists(t, cp.Kubeconfig())
}

func TestTheControllerManagerEmptiesNamespacesAndUsersHaveNoRights(t *testing.T) {
	t.Parallel()
	cp := e2e.Shared(t)
	require.NoError(t, cp.StartControllerManager(t.Context()))
	out, err := cp.Kubectl(t.Context(), "delete", "namespace", e2e.Namespace(t, cp), "--timeout=2m").CombinedOutput()
	require.NoError(t, err, "%s", out)

	kubeconfig, err := cp.KubeconfigFor("nobody")
	require.NoError(t, err)
	out, err = cp.Kubectl(t.Context(), "--kubeconfig="+kubeconfig, "get", "secrets").CombinedOutput()
	require.Error(t, err)
	require.Contains(t, string(out), `User "nobody" cannot list`)
}

func TestABadFlagIsReportedInTheServersWords(t *testing.T) {
	_, err := controlplane.Start(t.Context(), controlplane.Options{APIServerFlags: []string{"--no-such-flag"}})
	require.ErrorContains(t, err, "unknown flag: --no-such-flag")
}
