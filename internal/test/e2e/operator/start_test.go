//go:build e2e

package operator_test

import (
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/setpoint/setpoint/internal/test/operatortest"
)

func TestSaysWhyItCannotStart(t *testing.T) {
	u := soleUser(t)
	u.kubectl("create", "serviceaccount", "-n", u.ns, "nobody")

	nobody, noServer := u.kubeconfigOf(u.ns, "nobody"), u.kubeconfigOfAStoppedServer()

	t.Run("no rights", func(t *testing.T) {
		t.Parallel()
		cannotStart(t, `forbidden`, nobody)
	})
	t.Run("no CRD", func(t *testing.T) {
		t.Parallel()
		cannotStart(t, `deploymentconfigs.*could not find`, u.cp.Kubeconfig(), "--crd-upkeep=off", "--namespace="+u.ns)
	})
	t.Run("conversion is served before the caches sync", func(t *testing.T) {
		t.Parallel()
		operator := launch(t, u.cp.Kubeconfig(), "--crd-upkeep=off", "--namespace="+u.ns)
		eventually(t, func() error {
			_, err := operatortest.Fetch(t.Context(), http.MethodGet, operator.HTTP+"/readyz?check=webhook")
			return err
		})
		// The probe names the missing kind only once that informer has made its first request.
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			assert.ErrorContains(c, operator.Ready(t.Context()), "deploymentconfigs")
		}, patience, poll)
	})
	t.Run("no server", func(t *testing.T) {
		t.Parallel()
		cannotStart(t, `connection refused`, noServer)
	})
}

// kubeconfigOfAStoppedServer points to a loopback port that refuses connections. It is the
// local end of a connection that stays open, so no other program can take it meanwhile.
func (u *user) kubeconfigOfAStoppedServer() string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(u.t, err)
	u.t.Cleanup(func() { listener.Close() })
	conn, err := net.Dial("tcp", listener.Addr().String())
	require.NoError(u.t, err)
	u.t.Cleanup(func() { conn.Close() })
	return u.editedKubeconfig(func(config *clientcmdapi.Config) {
		for _, cluster := range config.Clusters {
			cluster.Server = "https://" + conn.LocalAddr().String()
		}
	})
}

// cannotStart runs two operators: one is stopped, and the other reaches its deadline.
// How soon each answers is tested on a virtual clock, in package reconcile.
func cannotStart(t *testing.T, cause, kubeconfig string, flags ...string) {
	stopped := launch(t, kubeconfig, flags...)
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		assert.Regexp(c, cause, stopped.Log())
		err := stopped.Ready(t.Context())
		require.Error(c, err)
		assert.Regexp(c, "(?s)^503.*"+cause, err.Error())
	}, time.Minute, poll)
	require.NoError(t, stopped.Stop(30*time.Second), "it must not wait for its deadline, which is two minutes")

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
