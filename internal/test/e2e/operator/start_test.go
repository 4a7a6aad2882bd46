//go:build e2e

package operator_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/setpoint/setpoint/internal/test/controlplane"
	"github.com/setpoint/setpoint/internal/test/e2e"
	"github.com/setpoint/setpoint/internal/test/operatortest"
)

func TestSaysWhyItCannotStart(t *testing.T) {
	u := newUser(t, e2e.Own(t, controlplane.Options{}))
	u.kubectl("create", "serviceaccount", "-n", u.ns, "nobody")

	t.Run("no rights", func(t *testing.T) {
		cannotStart(t, `forbidden`, u.kubeconfigOf(u.ns, "nobody"))
	})
	t.Run("no CRD", func(t *testing.T) {
		cannotStart(t, `deploymentconfigs.*could not find`, u.cp.Kubeconfig(), "--crd-upkeep=off")
	})
	t.Run("conversion is served before the caches sync", func(t *testing.T) {
		operator := launch(t, u.cp.Kubeconfig(), "--crd-upkeep=off")
		eventually(t, func() error {
			_, err := operatortest.Fetch(t.Context(), http.MethodGet, operator.HTTP+"/readyz?check=webhook")
			return err
		})
		assert.ErrorContains(t, operator.Ready(t.Context()), "deploymentconfigs")
	})
	require.NoError(t, u.cp.StopAPIServer())
	t.Run("no server", func(t *testing.T) {
		cannotStart(t, `connection refused`, u.cp.Kubeconfig())
	})
}

// cannotStart runs two operators: one is stopped, and the other reaches its deadline.
func cannotStart(t *testing.T, cause, kubeconfig string, flags ...string) {
	stopped := launch(t, kubeconfig, flags...)
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		assert.Regexp(c, cause, stopped.Log())
		err := stopped.Ready(t.Context())
		require.Error(c, err)
		assert.Regexp(c, "(?s)^503.*"+cause, err.Error())
	}, 5*time.Second, 50*time.Millisecond)
	require.NoError(t, stopped.Stop(5*time.Second))

	began := time.Now()
	expired := launch(t, kubeconfig, append(flags, "--sync-timeout=5s")...)
	select {
	case <-expired.Done():
	case <-time.After(time.Minute):
		t.Fatal("the operator ran on past its deadline")
	}
	assert.GreaterOrEqual(t, time.Since(began), 5*time.Second)
	require.EqualError(t, expired.Wait(), "exit status 1")
	_, last, _ := strings.Cut(expired.Log(), "\nconfigchange: ")
	assert.Regexp(t, cause, last)
}
