//go:build e2e

package admission_test

import (
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/test/webhookrig"
	"github.com/setpoint/setpoint/webhook"
)

func TestARightConfigurationIsNeverWritten(t *testing.T) {
	f := newFixture(t)
	opts := f.options()
	opts.Addr = webhookrig.FreeAddr(t)
	// The API server stores none of these as they are written here.
	replace(opts, "  failurePolicy: Fail\n", "  matchConditions: []\n  timeoutSeconds: null\n  objectSelector: {matchLabels: {}, matchExpressions: [{key: a, operator: Exists, values: []}]}\n")
	first := f.start(opts)
	first.Stop()
	assert.Len(t, first.Sent("PATCH"), 2)

	for _, opts.Upkeep = range []webhook.Upkeep{webhook.UpkeepFull, webhook.UpkeepConversion} {
		r := f.start(opts)
		f.eventually(func(c *assert.CollectT) { assert.Len(c, r.Sent("watch=true"), 3) })
		reads := len(r.Sent("validatingwebhookconfigurations/"))
		f.edit("{op: add, path: /metadata/labels, value: {touched: " + string(opts.Upkeep) + "}}")
		f.eventually(func(c *assert.CollectT) { assert.Greater(c, len(r.Sent("validatingwebhookconfigurations/")), reads) })
		r.Stop()
		for _, request := range r.Sent("") {
			assert.Regexp(t, `^GET .*(/|metadata.name%3D)(webhook|`+f.group+`|\w+ingwebhookconfigurations)($|&)`, request)
		}
	}
}

func TestDriftOfAConfigurationIsRepaired(t *testing.T) {
	t.Parallel()
	for name, operation := range map[string]string{
		"wiped bundle":       wipeBundle,
		"other address":      "{op: replace, path: /webhooks/0/clientConfig/url, value: 'https://127.0.0.1:1'}",
		"a defaulted field":  "{op: replace, path: /webhooks/0/failurePolicy, value: Ignore}",
		"fewer operations":   "{op: remove, path: /webhooks/0/rules/0/operations/0}",
		"an object selector": "{op: add, path: /webhooks/0/objectSelector/matchLabels, value: {a: b}}",
		"a match condition":  "{op: add, path: /webhooks/0/matchConditions, value: [{name: never, expression: 'false'}]}",
		"our namespace term": "{op: replace, path: /webhooks/0/namespaceSelector/matchExpressions/0/operator, value: In}",
		"no namespace terms": "{op: remove, path: /webhooks/0/namespaceSelector}",
		"no webhooks":        "{op: remove, path: /webhooks}",
		"the webhook's name": "{op: replace, path: /webhooks/0/name, value: other.webhook.example}",
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			r := f.start(f.options())
			want := f.hooks()
			f.edit(operation)
			f.eventually(func(c *assert.CollectT) {
				assert.Equal(c, want, f.hooks())
				assert.Contains(c, r.Log.String(), "Repaired the ValidatingWebhookConfiguration")
			})
		})
	}
}

func TestADeletedConfigurationComesBackAndARivalIsBackedOffFrom(t *testing.T) {
	f := newFixture(t)
	r := f.start(f.options())
	require.NoError(t, f.validating.Delete(t.Context(), f.group, metav1.DeleteOptions{}))
	f.eventually(func(c *assert.CollectT) {
		_, err := f.validating.Get(t.Context(), f.group, metav1.GetOptions{})
		assert.NoError(c, err)
	})
	for range 4 {
		f.edit(wipeBundle)
		f.eventually(func(c *assert.CollectT) { assert.NotEmpty(c, f.hooks()[0].ClientConfig.CABundle) })
	}
	assert.Contains(t, r.Log.String(), "repairs are backing off")
	assert.NoError(t, r.Check())
}

func TestARivalThatAddsToTheNamespaceSelectorCausesNoLoop(t *testing.T) {
	f := newFixture(t)
	opts := f.options()
	opts.Addr = webhookrig.FreeAddr(t)
	r := f.start(opts)
	ours := f.hooks()[0].NamespaceSelector
	const term = "{key: control-plane, operator: DoesNotExist}"
	f.edit("{op: add, path: /webhooks/0/namespaceSelector/matchExpressions/0, value: " + term + "}, {op: add, path: /webhooks/0/namespaceSelector/matchLabels, value: {a: b}}")
	want := f.hooks()

	// A restart looks at the configuration, and a repair writes it. Both leave the additions.
	r.Stop()
	r = f.start(opts)
	assert.Empty(t, r.Sent("PATCH"))
	f.edit(wipeBundle)
	f.eventually(func(c *assert.CollectT) { assert.Equal(c, want, f.hooks()) })

	// If the rival's term replaces ours, ours comes back beside it.
	f.edit("{op: replace, path: /webhooks/0/namespaceSelector/matchExpressions, value: [" + term + "]}")
	f.eventually(func(c *assert.CollectT) { assert.Equal(c, want, f.hooks()) })
	r.Stop()
	assert.Len(t, r.Sent("PATCH"), 2)

	// A term that leaves the manifest is not mistaken for a rival's.
	replace(opts, "kube-system", "kube-public")
	f.start(opts)
	ours.MatchExpressions[0].Values = []string{"kube-public"}
	assert.Equal(t, ours, f.hooks()[0].NamespaceSelector)
}

// withSecondWebhook adds a webhook in front of the validating configuration's own.
func withSecondWebhook(f *fixture, opts webhook.ServerOptions) webhook.ServerOptions {
	const head = "kind: ValidatingWebhookConfiguration\nmetadata:\n  name: "
	replace(opts, head+f.group+"\nwebhooks:\n", head+f.group+"\nwebhooks:\n- {name: new.webhook.example, sideEffects: None, admissionReviewVersions: [v1]}\n")
	opts.Admission[0].Handlers["new.webhook.example"] = http.NotFoundHandler()
	return opts
}

func TestAnOlderReplicaKeepsOnlyTheBundlesOfAConfiguration(t *testing.T) {
	f := newFixture(t)
	older, newer := f.options(), withSecondWebhook(f, f.options())
	newer.Admission[0].Revision = 1
	old := f.start(older)
	f.start(newer).Stop()
	want := f.hooks()
	require.Len(t, want, 2)
	assert.Equal(t, "new.webhook.example", want[0].Name)

	f.edit(wipeBundle)
	f.eventually(func(c *assert.CollectT) { assert.Equal(c, want, f.hooks()) })
	old.Stop()
	assert.Contains(t, old.Log.String(), "A later release has replaced")
	assert.Empty(t, f.start(older).Sent("PATCH"))

	// A later release drops the webhook again, though a rival has come to own a field of it.
	f.edit("{op: add, path: /webhooks/0/namespaceSelector/matchLabels, value: {a: b}}")
	older.Admission[0].Revision = 2
	f.start(older)
	assert.Len(t, f.hooks(), 1)
}

func TestARollbackToAReleaseThatLacksARequiredWebhookStalls(t *testing.T) {
	f := newFixture(t)
	older, newer := f.options(), withSecondWebhook(f, f.options())
	newer.Admission[0].Revision = 1
	replace(newer, "{name: new.webhook.example,", "{name: new.webhook.example, rules: [{apiGroups: ["+f.group+"], apiVersions: [v1], operations: [CREATE], resources: [gadgets]}],")
	running := f.start(older)
	f.start(newer).Stop()
	f.eventually(func(c *assert.CollectT) { assert.ErrorContains(c, running.Stats().Err, "new.webhook.example") })
	assert.NoError(t, running.Check(), "a rolling update does not empty the Service")
	running.Stop()

	r := webhookrig.Launch(t, f.cp.Config(), older)
	f.eventually(func(c *assert.CollectT) { assert.ErrorContains(c, r.Check(), "new.webhook.example") })
	f.edit("{op: remove, path: /metadata/annotations/setpoint.example~1revision}") // the way out that the error names
	r.AwaitReady(t)
	assert.Len(t, f.hooks(), 1)
}

func (f *fixture) kubectl(stdin string, args ...string) {
	cmd := f.cp.Kubectl(f.Context(), args...)
	cmd.Stdin = strings.NewReader(stdin)
	out, err := cmd.CombinedOutput()
	require.NoError(f, err, "%s", out)
}

// install applies the manifest as Helm would. No request matches its rules until the
// CRD exists, so the Service that it names is never dialled.
func (f *fixture) install(opts webhook.ServerOptions) {
	f.kubectl(string(opts.Admission[0].Manifest), "apply", "-f", "-")
}

func TestConversionUpkeepKeepsOnlyTheAddresses(t *testing.T) {
	f := newFixture(t)
	opts := f.options()
	opts.Upkeep = webhook.UpkeepConversion
	r := webhookrig.Launch(t, f.cp.Config(), opts)
	f.eventually(func(c *assert.CollectT) { assert.ErrorContains(c, r.Check(), "not installed") })

	installed := f.options()
	replace(installed, "name: validate.", "name: strangers.")
	f.install(installed)
	strangers := f.hooks()[0]
	f.eventually(func(c *assert.CollectT) { assert.ErrorContains(c, r.Check(), "has no webhook validate."+f.group) })

	f.edit("{op: add, path: /webhooks/1, value: {name: validate." + f.group + ", timeoutSeconds: 3, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {service: {namespace: system, name: webhook-service, path: /validate-v1-widget}}}}")
	r.AwaitReady(t)
	hooks := f.hooks()
	assert.Equal(t, strangers, hooks[0])
	assert.EqualValues(t, 3, *hooks[1].TimeoutSeconds)
	assert.Equal(t, "https://"+r.Addr().String()+"/validate/"+f.group+"/validate."+f.group, *hooks[1].ClientConfig.URL)
	assert.NotEmpty(t, hooks[1].ClientConfig.CABundle)
	assert.NotContains(t, f.get(f.validating).GetAnnotations(), "setpoint.example/revision")
}

func TestFullUpkeepTakesOverAConfigurationThatKubectlInstalled(t *testing.T) {
	f := newFixture(t)
	installed := f.options()
	replace(installed, "metadata:\n", "metadata:\n  annotations: {cert-manager.io/inject-ca-from: a/b}\n")
	f.install(installed)

	misspelled := f.options()
	replace(misspelled, "namespaceSelector", "namespaceSelecter")
	r := webhookrig.Launch(t, f.cp.Config(), misspelled)
	f.eventually(func(c *assert.CollectT) { assert.ErrorContains(c, r.Check(), "namespaceSelecter") })
	r.Stop()
	assert.NotEmpty(t, f.hooks()[0].NamespaceSelector.MatchExpressions, "nothing of a refused manifest is written")

	r = f.start(f.options())
	assert.Contains(t, r.Log.String(), "remove the annotation cert-manager.io/inject-ca-from")
	require.Nil(t, f.hooks()[0].ClientConfig.Service)
	require.NotContains(t, f.get(f.mutating).Object["webhooks"].([]any)[0].(map[string]any)["clientConfig"], "service")
	f.installCRD()
	f.awaitAdmission()
}

// The rules and the command come from the manual, so that it cannot fall behind.
func TestTheDocumentedRightsAndUninstallWork(t *testing.T) {
	f := newFixture(t)
	block := func(page, pattern string) string {
		manual, err := os.ReadFile("../../../../docs/" + page)
		require.NoError(t, err)
		match := regexp.MustCompile("(?s)```\\w*\n(" + pattern + ".*?)```").FindSubmatch(manual)
		require.NotNil(t, match, pattern)
		return strings.NewReplacer("shop-webhook-certs", "webhook", "shop-webhook", "secret."+f.group, "shop-admission", f.group).Replace(string(match[1]))
	}
	config := f.cp.Config()
	config.Impersonate.UserName = f.group
	f.kubectl(block("webhook.md", "apiVersion: rbac"), "apply", "-n", f.namespace, "-f", "-")
	f.kubectl("", "create", "rolebinding", f.group, "-n", f.namespace, "--role", "secret."+f.group, "--user", f.group)
	r := webhookrig.Launch(t, config, f.options())
	f.eventually(func(c *assert.CollectT) {
		assert.ErrorContains(c, r.Check(), `cannot get resource "validatingwebhookconfigurations"`)
	})
	r.Stop()

	f.kubectl(block("admission.md", "apiVersion: rbac"), "apply", "-f", "-")
	f.kubectl("", "create", "clusterrolebinding", f.group, "--clusterrole", f.group, "--user", f.group)
	f.installCRD()
	r = webhookrig.Launch(t, config, f.options()).AwaitReady(t)
	f.edit(wipeBundle)
	f.awaitAdmission()
	r.Stop()

	create := func() error {
		_, err := f.widgets("v1").Create(t.Context(), f.widget("v1", "w", "{}"), metav1.CreateOptions{DryRun: dryRun})
		return err
	}
	require.ErrorContains(t, create(), "failed calling webhook")
	_, uninstall, _ := strings.Cut(block("admission.md", "kubectl -n shop delete"), "\nkubectl ")
	f.kubectl("", strings.Fields(uninstall)...)
	f.eventually(func(c *assert.CollectT) { assert.NoError(c, create()) })

	// The order that blocks no write: the binding, the configurations, and the operator last.
	r = webhookrig.Launch(t, config, f.options()).AwaitReady(t)
	f.awaitAdmission()
	f.kubectl("", "delete", "clusterrolebinding", f.group)
	f.eventually(func(c *assert.CollectT) {
		out, _ := f.cp.Kubectl(t.Context(), "auth", "can-i", "patch", "validatingwebhookconfigurations/"+f.group, "--as", f.group).Output()
		assert.Equal(c, "no", strings.TrimSpace(string(out)))
	})
	require.NoError(t, create())
	f.kubectl("", strings.Fields(uninstall)...)
	f.eventually(func(c *assert.CollectT) {
		assert.NoError(t, create())
		assert.ErrorContains(c, r.Stats().Err, "forbidden", "it cannot install them again")
		o, err := f.widgets("v1").Create(t.Context(), f.widget("v1", "w", "size: 101"), metav1.CreateOptions{DryRun: dryRun})
		require.NoError(c, err)
		assert.NotContains(c, o.Object["spec"], "color")
	})
	r.Stop()
	assert.NoError(t, create())
}
