//go:build e2e

// Package tutorial_test runs the tutorial's program, with its manifests, against a real API server.
package tutorial_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/setpoint/setpoint/internal/test/controlplane"
	"github.com/setpoint/setpoint/internal/test/e2e"
)

const dir = "../../../../examples/tutorial"

func TestMain(m *testing.M) { e2e.Main(m) }

func TestTutorial(t *testing.T) {
	cp := e2e.Shared(t)
	crd, err := os.ReadFile(filepath.Join(dir, "crd.yaml"))
	require.NoError(t, err)
	e2e.InstallCRD(t, cp, crd)

	// No pod runs here, so the program stands in for one, with the rights of its account.
	user{t, cp, "foo-system"}.run("apply", "-f", filepath.Join(dir, "deploy.yaml"))
	kubeconfig, err := cp.KubeconfigFor("system:serviceaccount:foo-system:foo")
	require.NoError(t, err)
	cmd := exec.Command(e2e.Build(t, "github.com/setpoint/setpoint/examples/tutorial"),
		"--namespace=foo-system", "--http-addr=127.0.0.1:0", "--admin-addr=127.0.0.1:0")
	cmd.Env = append(os.Environ(), "KUBECONFIG="+kubeconfig)
	cmd.Stderr = t.Output()
	program, err := controlplane.Spawn(cmd)
	require.NoError(t, err)
	t.Cleanup(program.Kill)

	t.Run("creates, scales and reports", func(t *testing.T) {
		u := user{t, cp, e2e.Namespace(t, cp)}
		u.run("apply", "-f", filepath.Join(dir, "foo.yaml"))
		u.await("ConfigMapMissing", "foo/example", `{.status.conditions[?(@.type=="Stalled")].reason}`)
		u.run("create", "configmap", "settings", "--from-literal=MODE=fast")
		u.await("2 example", "deployment/web", "{.spec.replicas} {.metadata.ownerReferences[0].name}")
		u.run("patch", "deployment/web", "--subresource=status", "--type=merge", "-p",
			`{"status":{"observedGeneration":1,"replicas":2,"updatedReplicas":2,"readyReplicas":2,"availableReplicas":2}}`)
		u.run("wait", "--for=condition=Ready", "foo/example", "--timeout=1m")
		u.await("2", "foo/example", "{.status.availableReplicas}")
		u.await("example", "events", `{.items[?(@.reason=="Reconciled")].involvedObject.name}`)

		u.run("patch", "configmap/settings", "-p", `{"data":{"MODE":"safe"}}`)
		u.await("2", "deployment/web", "{.metadata.generation}")
		u.await("RollingOut", "foo/example", `{.status.conditions[?(@.type=="Reconciling")].reason}`)

		u.run("patch", "foo/example", "--type=merge", "-p", `{"spec":{"replicas":3}}`)
		u.await("3", "deployment/web", "{.spec.replicas}")

		u.run("delete", "deployment/web")
		u.await("3", "deployment/web", "{.spec.replicas}")
		u.await("", "foo/example", "{.status.availableReplicas}")

		out, err := u.kubectl("patch", "foo/example", "--type=merge", "-p", `{"spec":{"deploymentName":"other"}}`).CombinedOutput()
		require.Error(t, err)
		require.Contains(t, string(out), "is immutable")
	})

	t.Run("refuses a Deployment of someone else", func(t *testing.T) {
		u := user{t, cp, e2e.Namespace(t, cp)}
		u.run("create", "deployment", "web", "--image=other", "--replicas=7")
		u.run("create", "configmap", "settings")
		u.run("apply", "-f", filepath.Join(dir, "foo.yaml"))
		refusal := "Deployment " + u.namespace + "/web: it already exists and is not owned by this Foo"
		u.await("Warning "+refusal, "events", `{.items[?(@.reason=="ChildNotOwned")]['type','message']}`)
		u.await("7", "deployment/web", "{.spec.replicas}{.metadata.ownerReferences}")
	})

	require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
	require.NoError(t, program.Wait(), "a signal is a clean stop")
}

// user runs kubectl in one namespace.
type user struct {
	t         *testing.T
	cp        *controlplane.ControlPlane
	namespace string
}

func (u user) kubectl(args ...string) *exec.Cmd {
	return u.cp.Kubectl(u.t.Context(), append(args, "--namespace", u.namespace)...)
}

func (u user) run(args ...string) {
	u.t.Helper()
	out, err := u.kubectl(args...).CombinedOutput()
	require.NoError(u.t, err, "%s", out)
}

// await waits until a JSONPath of the object reads as want.
func (u user) await(want, object, path string) {
	u.t.Helper()
	require.EventuallyWithT(u.t, func(t *assert.CollectT) {
		out, err := u.kubectl("get", object, "-o", "jsonpath="+path).Output()
		require.NoError(t, err)
		require.Equal(t, want, string(out))
	}, time.Minute, 100*time.Millisecond, "%s %s", object, path)
}
