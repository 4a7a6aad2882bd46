package main

import (
	"flag"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	"sigs.k8s.io/yaml"

	"github.com/setpoint/setpoint/webhook"
)

func parse(args string) (*settings, error) { return parseFlags(strings.Fields(args), io.Discard) }

func writeFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// kubeconfig leads to a server of the test's own, which refuses everything.
func kubeconfig(t *testing.T) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) }))
	t.Cleanup(server.Close)
	return writeFile(t, `{current-context: c, contexts: [{name: c, context: {cluster: c, namespace: mine}}], clusters: [{name: c, cluster: {server: "`+server.URL+`"}}]}`)
}

func TestBadFlagsAreNamed(t *testing.T) {
	for args, want := range map[string]string{
		"--no-such-flag":          "no-such-flag",
		"stray":                   `unexpected argument "stray"`,
		"-v=loud":                 "-v",
		"--workers=0":             "--workers=0",
		"--workers=1000000000":    "--workers=1000000000",
		"--partitions=0":          "--partitions=0",
		"--partitions=257":        "--partitions=257",
		"--sync-timeout=-1s":      "--sync-timeout",
		"--namespace=Not_Valid":   "--namespace",
		"--crd-upkeep=some":       "full, conversion or off",
		"--cert-lifetime=1s":      "--cert-lifetime",
		"--http-addr=8080":        "--http-addr",
		"--admin-addr=":           "--admin-addr",
		"--webhook-addr=:70000":   "--webhook-addr",
		"--admin-addr=:8081":      "needs --admin-token-file",
		"--admin-addr=0.0.0.0:1":  "needs --admin-token-file",
		"--admin-addr=[::]:1":     "needs --admin-token-file",
		"--admin-addr=a.test:1":   "needs --admin-token-file",
		"--webhook-service=a/b/c": "[namespace/]name[:port]",
		"--webhook-service=/b":    "[namespace/]name[:port]",
		"--webhook-service=a:0":   "port",

		"--cert-dir=d --cert-lifetime=1h":                     "only one",
		"--webhook-service=a --webhook-url=https://127.0.0.1": "not both",
		"--webhook-service=a --webhook-addr=127.0.0.1:1":      "on loopback",
	} {
		_, err := parse(args)
		assert.ErrorContains(t, err, want, args)
	}
}

func TestGoodFlags(t *testing.T) {
	for _, args := range []string{"", "--admin-addr=localhost:1", "--admin-addr=[::1]:1", "--admin-addr=:1 --admin-token-file=f", "--cert-lifetime=20s"} {
		_, err := parse(args)
		assert.NoError(t, err, args)
	}
	s, err := parse("--webhook-service=ops/hook:8443")
	require.NoError(t, err)
	assert.Equal(t, webhook.Service{Namespace: "ops", Name: "hook", Port: 8443}, s.webhookService)
	assert.True(t, isLoopback(s.httpAddr) && isLoopback(s.adminAddr), "listeners default to loopback")
}

func TestManualListsEveryFlag(t *testing.T) {
	var help strings.Builder
	_, err := parseFlags([]string{"--help"}, &help)
	require.ErrorIs(t, err, flag.ErrHelp)
	require.Contains(t, help.String(), "  -kubeconfig")
	manual, err := os.ReadFile("../../docs/app.md")
	require.NoError(t, err)
	for line := range strings.Lines(help.String()) {
		if strings.HasPrefix(line, "  -") {
			name := strings.Fields(line)[0]
			assert.True(t, strings.Contains(string(manual), name+"`"), "docs/app.md lacks %s", name)
		}
	}
}

func TestOwnNamespace(t *testing.T) {
	t.Setenv("KUBECONFIG", kubeconfig(t))
	for args, want := range map[string]string{"": "default", "--namespace=ops": "ops"} {
		s, err := parse(args)
		require.NoError(t, err)
		_, namespace, err := loadConfig(s)
		require.NoError(t, err)
		assert.Equal(t, want, namespace)
	}
}

func TestBadFilesAndPortsEndTheRun(t *testing.T) {
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer taken.Close()
	missing := filepath.Join(t.TempDir(), "missing")

	good := "--http-addr=127.0.0.1:0 --admin-addr=127.0.0.1:0 --webhook-addr=127.0.0.1:0 --kubeconfig=" + kubeconfig(t)
	for args, want := range map[string]string{
		"--kubeconfig=" + missing:                                "no such file",
		"--kubeconfig=" + writeFile(t, "{"):                      "loading the kubeconfig",
		"--kubeconfig=" + writeFile(t, ""):                       "no cluster is configured",
		"--kubeconfig=" + writeFile(t, "current-context: gone"):  "gone",
		"--admin-token-file=" + missing:                          "--admin-token-file",
		"--admin-token-file=" + writeFile(t, " \n"):              "must hold one token",
		"--webhook-url=http://127.0.0.1":                         "https://",
		"--webhook-url=https://127.0.0.1/convert/deploymentconf": "must be the base",
		"--http-addr=" + taken.Addr().String():                   "--http-addr: listen",
		"--webhook-addr=" + taken.Addr().String():                "webhook: listen",
	} {
		s, err := parse(good + " " + args)
		require.NoError(t, err, args)
		assert.ErrorContains(t, run(t.Context(), s), want, args)
	}
}

func TestAdminToken(t *testing.T) {
	admin := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusAccepted) })
	post := func(h http.Handler, header, value string) int {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "http://127.0.0.1/reconcile", nil)
		r.Header.Set(header, value)
		h.ServeHTTP(w, r)
		return w.Code
	}

	file := writeFile(t, "first\r\n")
	guarded, err := guard(admin, file)
	require.NoError(t, err)
	assert.Equal(t, http.StatusAccepted, post(guarded, "Authorization", "Bearer first"))
	for _, wrong := range []string{"", "first", "Bearer ", "Bearer firs", "Basic first"} {
		assert.Equal(t, http.StatusUnauthorized, post(guarded, "Authorization", wrong), "%q", wrong)
	}

	require.NoError(t, os.WriteFile(file, []byte("second"), 0o600))
	assert.Equal(t, http.StatusUnauthorized, post(guarded, "Authorization", "Bearer first"))
	assert.Equal(t, http.StatusAccepted, post(guarded, "Authorization", "Bearer second"))
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	assert.Equal(t, http.StatusServiceUnavailable, post(guarded, "Authorization", "Bearer "))

	open, err := guard(admin, "")
	require.NoError(t, err)
	assert.Equal(t, http.StatusAccepted, post(open, "User-Agent", "curl"))
	assert.Equal(t, http.StatusForbidden, post(open, "Sec-Fetch-Site", "cross-site"))
}

// No test can run the pod, so at least its parts must agree with each other.
func TestDeploymentMatchesTheFlags(t *testing.T) {
	text, err := os.ReadFile("deploy/deployment.yaml")
	require.NoError(t, err)
	first, _, _ := strings.Cut(string(text), "\n---\n")
	var deployment appsv1.Deployment
	require.NoError(t, yaml.UnmarshalStrict([]byte(first), &deployment))
	container := deployment.Spec.Template.Spec.Containers[0]

	s, err := parseFlags(container.Args, io.Discard)
	require.NoError(t, err)
	require.Len(t, container.Ports, 2)
	for _, port := range container.Ports {
		addr, err := net.ResolveTCPAddr("tcp", map[string]string{"http": s.httpAddr, "webhook": s.webhookAddr}[port.Name])
		require.NoError(t, err)
		assert.Equal(t, &net.TCPAddr{Port: int(port.ContainerPort)}, addr)
	}
	assert.Equal(t, "/readyz?check=webhook", container.ReadinessProbe.HTTPGet.Path)
}
