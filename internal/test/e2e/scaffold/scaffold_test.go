//go:build e2e

// Package scaffold_test follows a new user from an empty directory to a running operator.
package scaffold_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/setpoint/setpoint/internal/test/controlplane"
	"github.com/setpoint/setpoint/internal/test/e2e"
	"github.com/setpoint/setpoint/internal/test/operatortest"
)

func TestMain(m *testing.M) { e2e.Main(m) }

func TestANewProjectWorksWithNoEdit(t *testing.T) {
	root, err := controlplane.Root()
	require.NoError(t, err)
	require.NoError(t, os.RemoveAll(e2e.Dir(t, "project"))) // that of an earlier run
	dir, setpoint := e2e.Dir(t, "project"), e2e.Build(t, "github.com/setpoint/setpoint/cmd/setpoint")
	run := func(program string, args ...string) string {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), program, args...)
		cmd.Dir = dir
		began := time.Now()
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s\n%s", cmd, out)
		t.Logf("%s %s took %.1f s", filepath.Base(program), args[0], time.Since(began).Seconds())
		return string(out)
	}

	run(setpoint, "new", "--module", "example.com/toy-shop", "--group", "toy-shop.example", "--kind", "Widget", "--webhook", "--setpoint", root, ".")
	require.NoError(t, os.WriteFile(filepath.Join(dir, "order_test.go"), []byte(orderTest), 0o600))
	run(setpoint, "add", "--kind", "Policy")
	run(setpoint, "add", "--kind", "Gadget", "--webhook")
	run("go", "generate", "./...")
	run("go", "vet", "./...")
	tests := run("go", "test", "-vet=off", "-count=1", "-v", "./...")
	for _, name := range []string{"TestAudit/Widget", "TestAudit/Policy", "TestTheRoleGrantsWhatIsUsedAndNoMore", "TestValidationOfGadget"} {
		assert.Contains(t, tests, "--- PASS: "+name+" ")
	}
	assert.Contains(t, tests, "--- PASS: TestAControllerMayWatchAKindOfALaterFile ")
	run("go", "build", "-ldflags=-s -w", "-o", "bin/operator")

	cp := e2e.Shared(t)
	kubectl := func(args ...string) (string, error) {
		cmd := cp.Kubectl(t.Context(), args...)
		cmd.Dir = dir
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	must := func(args ...string) string {
		t.Helper()
		out, err := kubectl(args...)
		require.NoError(t, err, out)
		return out
	}
	must("apply", "-f", "config/deploy.yaml", "-f", "config/role.yaml", "-f", "config/service.yaml")

	// No pod runs here, so a process stands in for one, with the rights of its account.
	account := must("get", "deployment/operator", "-n", "toy-shop-system", "-o", "jsonpath={.spec.template.spec.serviceAccountName}")
	kubeconfig, err := cp.KubeconfigFor("system:serviceaccount:toy-shop-system:" + account)
	require.NoError(t, err)
	operator, err := operatortest.Start(t.Context(), filepath.Join(dir, "bin", "operator"), t.TempDir(), kubeconfig, "--namespace=toy-shop-system")
	require.NoError(t, err)
	t.Cleanup(func() {
		if operator.Kill(); t.Failed() {
			t.Log(operator.Log())
		}
	})
	require.EventuallyWithT(t, func(c *assert.CollectT) { assert.NoError(c, operator.Ready(t.Context())) }, 2*time.Minute, 100*time.Millisecond)

	must("apply", "-f", "config/samples")
	must("wait", "--for=condition=Ready", "--timeout=2m", "widgets/sample", "policies/sample", "gadgets/sample")
	assert.Equal(t, "hello", must("get", "configmap/sample-policy", "-o", "jsonpath={.data.message}"))
	for _, resource := range []string{"widgets", "gadgets"} {
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			out, _ := kubectl("patch", resource, "sample", "--dry-run=server", "--type=merge", "-p", `{"spec":{"message":" "}}`)
			assert.Contains(c, out, "spec.message must not be blank")
		}, time.Minute, 100*time.Millisecond)
	}
	require.NoError(t, operator.Stop(time.Minute))
	assert.NotRegexp(t, "forbidden|Without the right", operator.Log())

	// If controller-gen needed a later release of one of Setpoint's libraries, a project
	// would run on versions that are not tested here, and would compile client-go again.
	ours, err := os.ReadFile(filepath.Join(root, "go.mod"))
	require.NoError(t, err)
	for line := range strings.Lines(run("go", "list", "-deps", "-f", "{{with .Module}}{{.Path}} {{.Version}}{{end}}")) {
		if !strings.Contains(line, "/setpoint ") && !strings.Contains(line, "toy-shop") {
			require.True(t, strings.Contains(string(ours), strings.TrimSpace(line)), "Setpoint's go.mod should require %s", line)
		}
	}
}
