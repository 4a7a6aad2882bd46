package app_test

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/app"
	"github.com/setpoint/setpoint/informer"
)

// shopAsAGuest is the example's program, with the test's arguments.
func shopAsAGuest() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	err := shop(ctx, append([]string{"operator"}, os.Args[1:]...))
	_, pattern := http.DefaultServeMux.Handler(httptest.NewRequest(http.MethodGet, "/debug/pprof/", nil))
	fmt.Printf("the host goes on: error %v, global flag %v, global route %q\n", err, flag.Lookup("workers"), pattern)
}

func TestRunIsAGuestWithRoutesOfItsOwn(t *testing.T) {
	t.Parallel()
	p := start(t, "shop", newCluster(t).kubeconfig)
	p.awaitPage("--admin-addr", "/version", "^200\nshop 1.4")
	p.awaitPage("--admin-addr", "/", "(?s)^200\n<!doctype html>.*leader.*shop/web")
	p.awaitPage("--admin-addr", "/debug/setpoint", "workers +8")
	p.awaitPage("--admin-addr", "/debug/pprof/goroutine?debug=1", "^200\ngoroutine profile")
	assert.True(t, strings.HasPrefix(p.fetch(http.MethodGet, "--admin-addr", "/debug/pprof/profile?seconds=1"), "200\n\x1f\x8b"))
	assert.Regexp(t, "^400", p.fetch(http.MethodGet, "--admin-addr", "/debug/pprof/profile?seconds=100000"))
	assert.Regexp(t, "^404", p.fetch(http.MethodGet, "--admin-addr", "/missing"))
	for _, path := range []string{"/", "/version", "/debug/pprof/heap"} {
		assert.Regexp(t, "^404", p.fetch(http.MethodGet, "--http-addr", path))
	}
	p.terminate()
	p.awaitLog(`the host goes on: error <nil>, global flag <nil>, global route ""`)
}

func TestTheTokenGuardsEveryAdminRoute(t *testing.T) {
	t.Parallel()
	p := start(t, "shop", newCluster(t).kubeconfig, "--admin-token-file="+writeFile(t, "token"))
	for _, path := range []string{"/", "/version", "/debug/setpoint", "/debug/pprof/heap"} {
		assert.Regexp(t, "^401", p.fetch(http.MethodGet, "--admin-addr", path))
	}
}

func TestABadRouteFailsTheSetUp(t *testing.T) {
	_, err := app.Parts("demo", &rest.Config{Host: "http://127.0.0.1:1"}, func(a *app.App) error {
		for _, pattern := range []string{"/mine", "/mine", "/reconcile", "no pattern at all"} {
			a.Handle(pattern, http.NotFoundHandler())
		}
		a.Handle("/nil", nil)
		return nil
	})
	require.Error(t, err)
	assert.Equal(t, 4, strings.Count(err.Error(), "App.Handle("), err)
}

func TestAddFlagsSharesTheHostsKubeconfig(t *testing.T) {
	var opts app.Options
	var flags flag.FlagSet
	theirs := flags.String("kubeconfig", "", "")
	opts.AddFlags(&flags)
	require.NoError(t, flags.Parse([]string{"--kubeconfig=file", "--watch-namespaces=a, b,"}))
	assert.Equal(t, []string{"file", "file"}, []string{*theirs, opts.Kubeconfig})
	assert.Equal(t, []string{"a", "b"}, opts.WatchNamespaces)
}

func TestRunRefusesBadOptions(t *testing.T) {
	config := &rest.Config{Host: "http://127.0.0.1:1"}
	for want, opts := range map[string]app.Options{
		"needs --admin-token-file":   {Config: config, AdminAddr: ":8081"},
		"not text or json":           {Config: config, LogFormat: "xml"},
		`--watch-namespaces: "Shop"`: {Config: config, WatchNamespaces: []string{"Shop"}},
		"gives its own Config":       {Config: config, Kubeconfig: "file"},
		"the set-up function is nil": {Config: config},
	} {
		assert.ErrorContains(t, app.Run(t.Context(), "demo", opts, nil), want)
	}
}

func TestWatchNamespacesLimitsEveryInformerThatNamesNone(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	opts := app.Options{Kubeconfig: strings.TrimPrefix(c.kubeconfig, "--kubeconfig="), HTTPAddr: "127.0.0.1:0", WatchNamespaces: []string{"shop", "blog"}}
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() {
		ended <- app.Run(ctx, "demo", opts, func(a *app.App) error {
			app.Watch[*corev1.Pod](a, informer.Options{})
			app.Watch[*corev1.Secret](a, informer.Options{Namespaces: []string{"vault"}})
			app.Watch[*corev1.Node](a, informer.Options{})
			a.Add(informer.New(a.Kube.CoreV1().ConfigMaps, informer.Options{}), informer.NewCluster(a.Kube.CoreV1().PersistentVolumes(), informer.Options{}))
			return nil
		})
	}()
	paths := []string{
		"namespaces/shop/pods", "namespaces/blog/pods", "namespaces/vault/secrets", "nodes",
		"namespaces/shop/configmaps", "namespaces/blog/configmaps", "persistentvolumes",
	}
	for _, path := range paths {
		c.awaitRequest(t, "GET /api/v1/"+path)
	}
	stop()
	require.NoError(t, <-ended)
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, request := range c.requests {
		assert.Regexp(t, "/api/v1/("+strings.Join(paths, "|")+")", request)
	}
}

func TestEveryLineOfAJSONLogIsJSON(t *testing.T) {
	t.Parallel()
	running := start(t, "operator", newCluster(t).kubeconfig, "--log-format=json", "-v=2", "--greeting=#")
	running.awaitLog(`"level":"DEBUG","msg":"Run ended".*"key":"shop/web"`)
	running.terminate()
	assert.Equal(t, 0, running.exitCode())
	failed := start(t, "operator", newCluster(t, "leases").kubeconfig, "--log-format=json", "--sync-timeout=1s")
	assert.Equal(t, 1, failed.exitCode())
	assert.Regexp(t, `"level":"ERROR","msg":"Exiting".*leases is forbidden.*\n$`, failed.log())
	assert.NotContains(t, failed.log(), "DEBUG")
	for line := range strings.Lines(running.log() + failed.log()) {
		printedByTheProgram := line[0] == '#' || strings.HasPrefix(line, "the mailer")
		assert.True(t, printedByTheProgram || json.Valid([]byte(line)), line)
	}
}
