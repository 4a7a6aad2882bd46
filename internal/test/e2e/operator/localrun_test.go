//go:build e2e

package operator_test

import (
	"context"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/setpoint/setpoint/internal/test/e2e"
	"github.com/setpoint/setpoint/internal/test/operatortest"
)

func TestALocalRunLeavesADeployedOperatorAlone(t *testing.T) {
	u := soleUser(t)
	u.kubectl("delete", "leases", "--all-namespaces", "-l", "lease.setpoint.example/gate") // those of earlier tests
	deployed := launchReady(t, u.cp.Kubeconfig(), "--namespace="+u.ns)
	u.create("v1", "web", nil)
	u.awaitVersion("web", 1)
	crd, apart := u.kubectl("get", crdName, "-o", "json"), e2e.Namespace(t, u.cp)

	refusal := func(flags ...string) string {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		out, err := exec.CommandContext(ctx, e2e.Build(t, operatortest.ImportPath), append(flags,
			"--kubeconfig="+u.cp.Kubeconfig(), "--http-addr=127.0.0.1:0", "--admin-addr=127.0.0.1:0", "--webhook-addr=127.0.0.1:0")...).CombinedOutput()
		require.EqualError(t, err, "exit status 1", "%s", out)
		return string(out)
	}
	assert.Contains(t, refusal(), "give --namespace="+u.ns+" --webhooks=off")
	assert.Contains(t, refusal("--webhooks=off"), "has Leases in the namespace "+u.ns)
	assert.Regexp(t, "belongs to the installation.*--webhooks=off.*--take-over", refusal("--namespace="+apart))
	for _, namespace := range []string{"default", apart} {
		assert.Empty(t, u.kubectl("get", "leases,secrets", "-n", namespace, "-o", "name"))
	}

	local := launchReady(t, u.cp.Kubeconfig(), "--namespace="+u.ns, "--webhooks=off")
	assert.Empty(t, local.Webhook())
	require.NoError(t, deployed.Stop(patience))
	assert.Equal(t, crd, u.kubectl("get", crdName, "-o", "json"))
	u.edit("v1", "web", 2)
	u.awaitVersion("web", 2)

	taker := launchReady(t, u.cp.Kubeconfig(), "--namespace="+apart, "--take-over")
	assert.Contains(t, u.kubectl("get", crdName, "-o", "json"), apart+"/configchange-webhook")
	require.NoError(t, taker.Stop(patience))
}
