//go:build e2e

package tutorial_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/setpoint/setpoint/internal/test/controlplane"
	"github.com/setpoint/setpoint/internal/test/e2e"
)

const (
	secretsyncConfig = "../../../../examples/secretsync/config/"
	secretsyncCRD    = "crd/secretsyncs.secretsync.setpoint.example"
)

func TestSecretSync(t *testing.T) {
	cp := e2e.Shared(t)
	var version atomic.Int32
	provider := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"version":"%d","values":{"ours":"%[1]d"}}`, version.Load())
	}))
	defer provider.Close()
	binary := e2e.Build(t, "github.com/setpoint/setpoint/examples/secretsync")
	start := func(t *testing.T, flags ...string) (stop func()) {
		cmd := exec.Command(binary, append(flags, "--provider-url="+provider.URL, "--http-addr=127.0.0.1:0", "--admin-addr=127.0.0.1:0")...)
		cmd.Stderr = t.Output()
		program, err := controlplane.Spawn(cmd)
		require.NoError(t, err)
		t.Cleanup(program.Kill)
		user{t, cp, "default"}.await("True", secretsyncCRD, `{.status.conditions[?(@.type=="Established")].status}`)
		return func() {
			require.NoError(t, cmd.Process.Signal(syscall.SIGINT))
			require.NoError(t, program.Wait())
		}
	}
	user{t, cp, "default"}.run("create", "namespace", "blog")

	// deliver has the sample merged and copied. It returns a check that all of that is undone.
	deliver := func(t *testing.T) (shop user, awaitNoTrace func()) {
		version.Store(1)
		shop, blog := user{t, cp, e2e.Namespace(t, cp)}, user{t, cp, "blog"}
		blog.run("label", "--overwrite", "namespace", "blog", "secretsync.setpoint.example/accept-from="+shop.namespace)
		shop.run("create", "secret", "generic", "settings", "--from-literal=theirs=0")
		const contents = "{.data} {.metadata.annotations} {.metadata.managedFields}"
		before, err := shop.kubectl("get", "secret/settings", "-o", "jsonpath="+contents).Output()
		require.NoError(t, err)

		shop.run("apply", "-f", secretsyncConfig+"sample.yaml")
		blog.await(`{"ours":"MQ=="}`, "secret/settings", "{.data}")
		shop.await(`{"ours":"MQ==","theirs":"MA=="}`, "secret/settings", "{.data}")
		return shop, func() {
			shop.await("", "secretsyncs", "{.items[*].metadata.name}")
			blog.await("", "secrets", "{.items[*].metadata.name}")
			shop.await(string(before), "secret/settings", contents)
		}
	}

	// This comes first, because a run without --namespace is refused once there are Leases in another.
	t.Run("with the flags of the daily loop", func(t *testing.T) {
		page, err := os.ReadFile("../../../../docs/recipes.md")
		require.NoError(t, err)
		command := regexp.MustCompile(`(?m)^go run \. --kubeconfig \S+ (.*)$`).FindSubmatch(page)
		require.NotNil(t, command)
		flags := append(strings.Fields(string(command[1])), "--kubeconfig", cp.Kubeconfig())

		start(t, flags...)()
		stop := start(t, flags...)
		shop, awaitNoTrace := deliver(t)
		shop.run("delete", secretsyncCRD, "--timeout=1m")
		awaitNoTrace() // it lists SecretSyncs, so the CRD is back
		stop()
	})

	t.Run("under its Role, deleted while it is down", func(t *testing.T) {
		admin := user{t, cp, "secretsync"}
		admin.run("delete", secretsyncCRD, "--ignore-not-found")
		admin.run("apply", "-f", secretsyncConfig+"account.yaml", "-f", secretsyncConfig+"role.yaml")
		kubeconfig, err := cp.KubeconfigFor("system:serviceaccount:secretsync:secretsync")
		require.NoError(t, err)
		flags := []string{"--kubeconfig", kubeconfig, "--namespace=secretsync"}

		stop := start(t, flags...)
		shop, awaitNoTrace := deliver(t)
		shop.run("create", "deployment", "web", "--image=web")
		shop.run("set", "env", "deployment/web", "--from=secret/settings")
		shop.await("db@1", "deployment/web", "{.spec.template.metadata.annotations.*}")
		shop.run("patch", "secretsync/db", "--type=merge", "-p", `{"spec":{"refreshSeconds":1}}`)
		shop.await("2", "secretsync/db", "{.status.observedGeneration}")
		version.Store(2)
		shop.await("4 db@2", "deployment/web", "{.metadata.generation} {.spec.template.metadata.annotations.*}")

		out, err := shop.kubectl("patch", "secretsync/db", "--type=merge", "-p", `{"spec":{"merge":null}}`).CombinedOutput()
		require.Error(t, err)
		require.Contains(t, string(out), "merge is immutable")
		stop()

		shop.run("delete", "secretsync/db", "--wait=false")
		defer start(t, flags...)()
		awaitNoTrace()
	})
}
