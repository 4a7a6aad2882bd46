package app_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/app"
	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/webhook"
)

var programs = map[string]func(){
	"operator": func() {
		klog.InitFlags(nil)
		flag.String("kubeconfig", "", "as some libraries define it")
		greeting := flag.String("greeting", "hello", "what a run prints")
		app.Main("demo", func(a *app.App) error { return operator(a, *greeting) })
	},
	"cache only": func() {
		app.Main("demo", func(a *app.App) error {
			a.Add(informer.New(a.Kube.CoreV1().ConfigMaps, informer.Options{}))
			return nil
		})
	},
	"installs a CRD": func() {
		app.Main("demo", func(a *app.App) error {
			return errors.Join(operator(a, "hello"), installCRD(a))
		})
	},
	"only installs a CRD": func() { app.Main("demo", installCRD) },
	"validates": func() {
		app.Main("demo", func(a *app.App) error {
			return a.Webhook(webhook.ServerOptions{Admission: []webhook.Admission{{
				Handlers: map[string]http.Handler{"toys.shop.example": http.NotFoundHandler()},
				Manifest: []byte(`{"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "metadata": {"name": "toys"},
					"webhooks": [{"name": "toys.shop.example", "sideEffects": "None", "admissionReviewVersions": ["v1"]}]}`),
			}}})
		})
	},
	"never stops": func() {
		app.Main("demo", func(a *app.App) error {
			a.Add(reconcile.RunnerFunc(func(ctx context.Context) error {
				<-ctx.Done()
				fmt.Println("ignoring the stop")
				select {}
			}))
			return nil
		})
	},
	"fails": func() {
		app.Main("demo", func(*app.App) error { return errors.Join(errors.New("one"), errors.New("two")) })
	},
	"shop": shopAsAGuest,
	"takes a flag": func() {
		flag.Int("workers", 0, "")
		app.Main("demo", nil)
	},
}

func installCRD(a *app.App) error {
	return a.Webhook(webhook.ServerOptions{CRDs: []webhook.CRD{{Manifest: []byte(`{
		"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "toys.shop.example"},
		"spec": {"group": "shop.example", "names": {"kind": "Toy", "plural": "toys"}, "versions": [{"name": "v1", "served": true, "storage": true}]}}`)}}})
}

// operator runs ConfigMaps. It has two more caches, which share a name and are no source.
func operator(a *app.App, greeting string) error {
	configs := informer.New(a.Kube.CoreV1().ConfigMaps, informer.Options{})
	a.Add(configs, configs, new(mailer),
		informer.New(a.Kube.CoreV1().Secrets, informer.Options{}), informer.New(a.Kube.CoreV1().Secrets, informer.Options{}))
	runs := prometheus.NewCounter(prometheus.CounterOpts{Name: "own_runs_total", Help: "Runs."})
	a.Metrics.MustRegister(runs)
	if err := a.Task("once", func(context.Context) error { fmt.Println(greeting, "from the task"); return nil }); err != nil {
		return err
	}
	return a.Controller("greeter", func(ctx context.Context, req *reconcile.Request) error {
		fmt.Println(greeting, req.Key)
		if req.Key.Name == "slow" {
			<-ctx.Done()
			fmt.Println("the slow run has ended; the cache says", configs.Stats().Err)
		}
		return nil
	}, reconcile.Options{Sources: []informer.Source{configs.Changes()}, GracePeriod: -1, OnRun: func(reconcile.Result) { runs.Inc() }})
}

type mailer struct{}

func (*mailer) Check() error { return nil }

func (*mailer) Run(ctx context.Context) error {
	<-ctx.Done()
	fmt.Println("the mailer has stopped")
	return nil
}

func TestEachPartIsGatedProbedMeasuredAndExplained(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	p := start(t, "operator", c.kubeconfig, "--greeting=welcome", "--workers=7", "-v=2")
	p.awaitLog("welcome shop/web")
	p.awaitLog("welcome from the task")
	p.awaitLog("Run ended")
	p.awaitPage("--http-addr", "/readyz", "^200\ncaches: ok\ngreeter: ok\nlease: ok\nmailer: ok\nonce: ok\n$")
	p.awaitPage("--http-addr", "/healthz", "^200")
	p.awaitPage("--admin-addr", "/debug/setpoint?namespace=shop&name=web", "(?s)^200.*greeter.*success")
	p.awaitPage("--http-addr", "/metrics", "\nown_runs_total 1\n")
	page := p.fetch(http.MethodGet, "--http-addr", "/metrics")
	for _, series := range []string{
		`setpoint_reconcile_total{controller="greeter",outcome="success"} 1`,
		`setpoint_max_concurrent_reconciles{controller="greeter"} 7`,
		`setpoint_cache_objects{cache="ConfigMap"} 1`, `setpoint_cache_objects{cache="Secret"} 1`, `setpoint_cache_objects{cache="Secret-2"} 1`,
		`leader_election_master_status{name="demo"} 1`, `rest_client_requests_total{code="200"`, "rest_client_request_duration_seconds_count",
		"setpoint_mapper_refreshes_total 0", "go_goroutines",
	} {
		assert.Contains(t, page, "\n"+series)
	}
	assert.NotContains(t, page, "ConfigMap-2")
	assert.Regexp(t, "^404", p.fetch(http.MethodGet, "--http-addr", "/debug/setpoint"), "explanations are not public")

	assert.Regexp(t, "^202", p.fetch(http.MethodPost, "--admin-addr", "/reconcile?namespace=shop&name=slow"))
	p.awaitLog("welcome shop/slow")
	p.terminate()
	assert.Equal(t, 0, p.exitCode())
	assert.Regexp(t, "(?s)the slow run has ended; the cache says <nil>.*the mailer has stopped", p.log())
	assert.ElementsMatch(t, []string{"configmaps", "secrets", "leases"}, c.resourcesAskedFor())
	assert.Equal(t, 1, strings.Count(p.log(), "from the task"), "a posted key does not start a task")
	assert.NotRegexp(t, `(?m)^E\d`, p.log())
}

func TestNoKeyRunsWithoutTheLeaseOrWithAColdCache(t *testing.T) {
	for refused, notReady := range map[string]string{"leases": "lease", "secrets": "caches"} {
		t.Run(refused, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, refused)
			p := start(t, "operator", c.kubeconfig)
			p.awaitPage("--http-addr", "/readyz", "(?s)^503.*\n"+notReady+": not ready: [^\n]*"+refused+" is forbidden")
			p.awaitPage("--http-addr", "/metrics", `setpoint_parked_keys{controller="greeter"} 1`)
			p.awaitPage("--admin-addr", "/debug/setpoint?namespace=shop&name=web", "(?s)role +cannot take the lease.*state +cannot run\n +note [^\n]*"+refused+" is forbidden")
			assert.NotContains(t, p.log(), "hello")
			c.allow(refused)
			p.awaitLog("hello shop/web")
		})
	}
}

func TestAProgramWithoutAControllerTakesNoLeaseAndNoAdminPort(t *testing.T) {
	t.Parallel()
	c, taken := newCluster(t), takenPort(t)
	p := start(t, "cache only", c.kubeconfig, "--admin-addr="+taken, "--webhook-addr="+taken)
	p.awaitPage("--http-addr", "/readyz", "^200\ncaches: ok\n$")
	p.terminate()
	assert.Equal(t, 0, p.exitCode())
	assert.Equal(t, []string{"configmaps"}, c.resourcesAskedFor())
}

func TestCachesWaitForASlowInstallButNotForARefusedOne(t *testing.T) {
	t.Parallel()
	slow := newCluster(t)
	waiting := start(t, "installs a CRD", slow.kubeconfig)
	refused := start(t, "installs a CRD", newCluster(t, "customresourcedefinitions").kubeconfig)
	refused.awaitLog("hello shop/web")
	refused.awaitPage("--http-addr", "/readyz?check=webhook", "^503\n.*forbidden")

	waiting.awaitLog("no answer from the API server")
	assert.Never(t, func() bool { return slices.Contains(slow.resourcesAskedFor(), "configmaps") }, 500*time.Millisecond, 50*time.Millisecond)
	waiting.awaitPage("--http-addr", "/readyz", "greeter: not ready: waiting for the webhook server")
}

func takenPort(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener.Addr().String()
}

func TestAFailedStartIsOneLine(t *testing.T) {
	t.Parallel()
	kubeconfig, taken := newCluster(t).kubeconfig, takenPort(t)
	for _, test := range []struct {
		program string
		args    []string
		code    int
		line    string
	}{
		{"operator", nil, 1, "no cluster is configured in .* see --kubeconfig"},
		{"operator", []string{"--kubeconfig=" + filepath.Join(t.TempDir(), "gone")}, 1, "loading the kubeconfig: .*gone: no such file or directory"},
		{"operator", []string{kubeconfig, "--http-addr=" + taken}, 1, "--http-addr: .*address already in use"},
		{"operator", []string{kubeconfig, "--admin-addr=" + taken}, 1, "--admin-addr: .*address already in use"},
		{"operator", []string{"--greting=hi"}, 2, `flag provided but not defined: -greting \(see --help\)`},
		{"fails", []string{kubeconfig}, 1, "one; two"},
		{"takes a flag", nil, 2, "the program defines --workers, which app.Main defines too.*"},
	} {
		p := start(t, test.program, test.args...)
		assert.Equal(t, test.code, p.exitCode(), test.line)
		assert.Regexp(t, "^demo: "+test.line+"\n$", p.log())
	}
}

func TestMissingRightsEndTheProgramAtTheDeadline(t *testing.T) {
	for _, resource := range []string{"configmaps", "secrets", "leases"} { // a source, a cache that is none, and the gate
		t.Run(resource, func(t *testing.T) {
			t.Parallel()
			p := start(t, "operator", newCluster(t, resource).kubeconfig, "--sync-timeout=2s")
			assert.Equal(t, 1, p.exitCode())
			assert.Regexp(t, "\ndemo: [^\n]*after 2s[^\n]*"+resource+" is forbidden[^\n]*\n$", p.log())
		})
	}
}

func TestARefusedInstallIsNamedInTheLastLine(t *testing.T) {
	for _, program := range []string{"installs a CRD", "only installs a CRD"} {
		t.Run(program, func(t *testing.T) {
			t.Parallel()
			p := start(t, program, newCluster(t, "customresourcedefinitions", "configmaps").kubeconfig, "--sync-timeout=2s")
			assert.Equal(t, 1, p.exitCode())
			assert.Regexp(t, "\ndemo: [^\n]*customresourcedefinitions is forbidden[^\n]*\n$", p.log())
		})
	}
}

func TestWithWebhooksOffOnlyACRDThatNeedsNoneIsInstalled(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.mu.Lock()
	c.lacksCRDs = true
	c.mu.Unlock()
	validator := start(t, "validates", c.kubeconfig, "--webhooks=off")
	assert.Equal(t, 1, validator.exitCode())
	assert.Contains(t, validator.log(), "nothing to run")
	start(t, "only installs a CRD", c.kubeconfig, "--webhooks=off")
	c.awaitRequest(t, "PATCH .*/customresourcedefinitions/")
	assert.Equal(t, []string{"customresourcedefinitions"}, c.resourcesAskedFor())
}

// Two releases that disagreed on these names would each lead, and each keep a certificate.
func TestTheStoredNamesArePinned(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.mu.Lock()
	c.lacksCRDs = true
	c.mu.Unlock()
	start(t, "operator", c.kubeconfig)
	start(t, "only installs a CRD", c.kubeconfig)
	start(t, "validates", c.kubeconfig)
	c.awaitRequest(t, `PUT /apis/coordination.k8s.io/v1/namespaces/default/leases/demo(\?|$)`)
	c.awaitRequest(t, `^demo/.* /api/v1/namespaces/default/secrets/demo-webhook(\?|$)`)
	c.awaitRequest(t, `/customresourcedefinitions.*fieldManager=demo(&|$)`)
}

func TestHelpListsBothSetsOfFlags(t *testing.T) {
	t.Parallel()
	p := start(t, "operator", "--help")
	assert.Equal(t, 0, p.exitCode())
	assert.True(t, strings.HasPrefix(p.log(), "Usage of demo:\n"))
	assert.Contains(t, p.log(), "  -greeting string")
	assert.Contains(t, p.log(), "  -partitions int")
}

func TestAFurtherSignalEndsAStopThatHangs(t *testing.T) {
	t.Parallel()
	p := start(t, "never stops", newCluster(t).kubeconfig)
	p.awaitLog("Listening")
	p.terminate()
	p.awaitLog("ignoring the stop")
	p.terminate()
	assert.Equal(t, -1, p.exitCode(), "it was killed by the signal")
}
