//go:build e2e

// Package operator_test runs the configchange binary against a real API server.
package operator_test

import (
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/setpoint/setpoint/internal/test/controlplane"
	"github.com/setpoint/setpoint/internal/test/e2e"
	"github.com/setpoint/setpoint/internal/test/operatortest"
)

const (
	patience = 3 * time.Minute
	poll     = 50 * time.Millisecond
	crdName  = "crd/deploymentconfigs.apps.setpoint.example"
)

func TestMain(m *testing.M) { e2e.Main(m) }

// user acts as an administrator in a namespace of its own, and fails the test on any error.
type user struct {
	*operatortest.Cluster
	t  *testing.T
	cp *controlplane.ControlPlane
	ns string
}

func newUser(t *testing.T, cp *controlplane.ControlPlane) *user {
	t.Helper()
	cluster, err := operatortest.NewCluster(cp.Config())
	require.NoError(t, err)
	return &user{Cluster: cluster, t: t, cp: cp, ns: e2e.Namespace(t, cp)}
}

// soleUser gives a test the shared control plane, without the operator's CRD. An
// operator owns that CRD and watches every namespace, so such tests take turns.
func soleUser(t *testing.T) *user {
	t.Helper()
	t.Parallel() // with the test that has a control plane of its own
	sharedInUse.Lock()
	t.Cleanup(sharedInUse.Unlock)
	u := newUser(t, e2e.Shared(t))
	u.kubectl("delete", "--ignore-not-found", crdName)
	return u
}

var sharedInUse sync.Mutex

// launch starts an operator that ends with the test.
func launch(t *testing.T, kubeconfig string, flags ...string) *operatortest.Replica {
	t.Helper()
	r, err := operatortest.Start(t.Context(), e2e.Build(t, operatortest.ImportPath), t.TempDir(), kubeconfig, flags...)
	require.NoError(t, err)
	t.Cleanup(func() {
		_ = r.Stop(time.Minute) // tests that care how it ends check for themselves
		if log := r.Log(); t.Failed() {
			t.Logf("the operator's log ends:\n%s", log[max(0, len(log)-6000):])
		}
	})
	return r
}

func launchReady(t *testing.T, kubeconfig string, flags ...string) *operatortest.Replica {
	t.Helper()
	r := launch(t, kubeconfig, flags...)
	eventually(t, func() error { return r.Ready(t.Context()) })
	return r
}

func eventually(t *testing.T, check func() error) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) { assert.NoError(c, check()) }, patience, poll)
}

func (u *user) kubectl(args ...string) string {
	u.t.Helper()
	out, err := u.cp.Kubectl(u.t.Context(), args...).CombinedOutput()
	require.NoError(u.t, err, "%s", out)
	return strings.TrimSpace(string(out))
}

// kubeconfigOf returns a kubeconfig with the token of a ServiceAccount.
func (u *user) kubeconfigOf(namespace, account string) string {
	u.t.Helper()
	return u.editedKubeconfig(func(config *clientcmdapi.Config) {
		for name := range config.AuthInfos {
			config.AuthInfos[name] = &clientcmdapi.AuthInfo{Token: u.kubectl("create", "token", "-n", namespace, account)}
		}
	})
}

// editedKubeconfig returns the path of a changed copy of the administrator's kubeconfig.
func (u *user) editedKubeconfig(edit func(*clientcmdapi.Config)) string {
	u.t.Helper()
	config, err := clientcmd.LoadFromFile(u.cp.Kubeconfig())
	require.NoError(u.t, err)
	edit(config)
	path := filepath.Join(u.t.TempDir(), "kubeconfig")
	require.NoError(u.t, clientcmd.WriteToFile(*config, path))
	return path
}

func (u *user) create(apiVersion, name string, spec map[string]any) {
	u.t.Helper()
	_, err := u.Configs(apiVersion, u.ns).Create(u.t.Context(), operatortest.NewConfig(apiVersion, name, spec), metav1.CreateOptions{})
	require.NoError(u.t, err)
}

func (u *user) patch(apiVersion, name, patch string, subresources ...string) {
	u.t.Helper()
	_, err := u.Configs(apiVersion, u.ns).Patch(u.t.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, subresources...)
	require.NoError(u.t, err)
}

func (u *user) edit(apiVersion, name string, n int64) {
	u.t.Helper()
	require.NoError(u.t, u.Edit(u.t.Context(), apiVersion, u.ns, name, n))
}

func (u *user) awaitVersion(name string, n int64) {
	u.t.Helper()
	eventually(u.t, func() error { return u.Converged(u.t.Context(), u.ns, name, n) })
}

// awaitReason waits for a condition with that reason, and returns its message.
func (u *user) awaitReason(name, condition, reason string) (message string) {
	u.t.Helper()
	require.EventuallyWithT(u.t, func(c *assert.CollectT) {
		dc, err := u.Get(u.t.Context(), u.ns, name)
		require.NoError(c, err)
		found := meta.FindStatusCondition(dc.Status.Conditions, condition)
		require.NotNil(c, found, "no condition %s", condition)
		require.Equal(c, reason, found.Reason)
		message = found.Message
	}, patience, poll)
	return message
}
