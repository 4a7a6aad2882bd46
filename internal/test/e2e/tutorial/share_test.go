//go:build e2e

package tutorial_test

import (
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/setpoint/setpoint/internal/test/controlplane"
	"github.com/setpoint/setpoint/internal/test/e2e"
)

func TestADeletedShareLeavesNoTrace(t *testing.T) {
	const dir = "../../../../examples/share/"
	cp := e2e.Shared(t)
	crd, err := os.ReadFile(dir + "crd.yaml")
	require.NoError(t, err)
	e2e.InstallCRD(t, cp, crd)
	shop, blog := user{t, cp, e2e.Namespace(t, cp)}, user{t, cp, e2e.Namespace(t, cp)}
	shop.run("apply", "-f", dir+"role.yaml")
	shop.run("create", "clusterrolebinding", "share", "--clusterrole=share", "--user=share")
	shop.run("create", "role", "leases", "--verb=get,list,watch,create,update", "--resource=leases")
	shop.run("create", "rolebinding", "leases", "--role=leases", "--user=share")
	kubeconfig, err := cp.KubeconfigFor("share")
	require.NoError(t, err)
	binary := e2e.Build(t, "github.com/setpoint/setpoint/examples/share")
	start := func() (stop func()) {
		cmd := exec.Command(binary, "--namespace="+shop.namespace, "--http-addr=127.0.0.1:0", "--admin-addr=127.0.0.1:0")
		cmd.Env, cmd.Stderr = append(os.Environ(), "KUBECONFIG="+kubeconfig), t.Output()
		program, err := controlplane.Spawn(cmd)
		require.NoError(t, err)
		t.Cleanup(program.Kill)
		return func() {
			require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
			require.NoError(t, program.Wait())
		}
	}

	blog.run("label", "namespace", blog.namespace, "share.example/accept-from="+shop.namespace)
	shop.run("create", "secret", "generic", "ca", "--from-literal=ca=1")
	shop.run("create", "secret", "generic", "settings", "--from-literal=token=2")
	const contents = "{.data} {.metadata.annotations} {.metadata.managedFields}"
	before, err := shop.kubectl("get", "secret/settings", "-o", "jsonpath="+contents).Output()
	require.NoError(t, err)

	stop := start()
	create := shop.kubectl("create", "-f", "-")
	create.Stdin = strings.NewReader(`{"apiVersion":"share.example/v1","kind":"Share","metadata":{"name":"ca"},"spec":{"secret":"ca","mergeInto":"settings"}}`)
	require.NoError(t, create.Run())
	blog.await(`{"ca":"MQ=="}`, "secret/ca", "{.data}")
	shop.await(`{"ca":"MQ==","token":"Mg=="}`, "secret/settings", "{.data}")
	stop()

	shop.run("delete", "share/ca", "--wait=false")
	defer start()()
	shop.await("", "shares", "{.items[*].metadata.name}")
	blog.await("", "secrets", "{.items[*].metadata.name}")
	shop.await(string(before), "secret/settings", contents)
}
