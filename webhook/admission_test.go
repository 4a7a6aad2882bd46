package webhook_test

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	clienttesting "k8s.io/client-go/testing"
	certutil "k8s.io/client-go/util/cert"
	"sigs.k8s.io/yaml"

	"github.com/setpoint/setpoint/internal/test/widget"
	"github.com/setpoint/setpoint/webhook"
	"github.com/setpoint/setpoint/webhook/admission"
)

const (
	mutatePath   = "/mutate/" + widget.Group + "/default." + widget.Group
	validatePath = "/validate/" + widget.Group + "/validate." + widget.Group
)

func admissionOptions(t *testing.T, mode webhook.Upkeep) webhook.ServerOptions {
	opts := serverOptions(t, mode)
	opts.CRDs, opts.Admission = nil, []webhook.Admission{widget.Admission(widget.Group)}
	return opts
}

// admit sends a widget with the spec, trusting only what Bundle returns.
func admit(t *testing.T, s *webhook.Server, path, spec string) string {
	bundle, err := s.Bundle(t.Context())
	require.NoError(t, err)
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM(bundle)
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}
	answer, err := client.Post("https://"+s.Addr().String()+path, "application/json", strings.NewReader(
		`{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","request":{"uid":"u","operation":"CREATE","object":{"spec":`+spec+`}}}`))
	require.NoError(t, err)
	defer answer.Body.Close()
	body, err := io.ReadAll(answer.Body)
	require.NoError(t, err)
	return answer.Status + " " + string(body)
}

func TestTheServerReportsEveryReviewAndSurvivesAPanicInThat(t *testing.T) {
	var mu sync.Mutex
	var results []webhook.Result
	opts := serverOptions(t, webhook.UpkeepOff)
	a := widget.Admission(widget.Group)
	inner := a.Handlers["default."+widget.Group]
	a.Handlers["default."+widget.Group] = http.HandlerFunc(inner.ServeHTTP) // as middleware would hide it
	opts.Admission = []webhook.Admission{a}
	opts.OnReview = func(r webhook.Result) {
		mu.Lock()
		defer mu.Unlock()
		assert.Positive(t, r.Duration)
		r.Duration, r.Err = 0, nil
		results = append(results, r)
		panic("in OnReview")
	}
	client := cluster(t, nil)
	s, stop := run(t, client, opts)
	awaitReady(t, s)

	assert.Contains(t, admit(t, s, mutatePath, "{}"), "JSONPatch")
	assert.Contains(t, admit(t, s, "/validate-v1-widget", `{"size":101}`), "at most 100", "with upkeep off, the manifest's own path serves")
	assert.Contains(t, admit(t, s, validatePath, "{}"), `"allowed":true`)
	assert.Contains(t, admit(t, s, validatePath, `{`), "400 Bad Request")
	assert.Contains(t, send(t, s, trust(t, client), "/convert/"+crdName), `"Success"`)
	stop()
	assert.Equal(t, []webhook.Result{
		{Webhook: "default." + widget.Group, Code: 200, Objects: 1, Patched: true},
		{Webhook: "validate." + widget.Group, Code: 200, Objects: 1, Denied: true},
		{Webhook: "validate." + widget.Group, Code: 200, Objects: 1},
		{Webhook: "validate." + widget.Group, Code: 400},
		{Kind: widget.Kind.GroupKind(), Code: 200, Objects: 1},
	}, results)
}

// applies returns a fake that answers each apply with its body, and those bodies by resource.
func applies(t *testing.T) (*dynamicfake.FakeDynamicClient, *sync.Map) {
	client, bodies := fakeClient(), new(sync.Map)
	client.PrependReactor("patch", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
		body := action.(clienttesting.PatchAction).GetPatch()
		bodies.Store(action.GetResource().Resource, body)
		object := &unstructured.Unstructured{}
		assert.NoError(t, json.Unmarshal(body, object))
		object.Object["status"] = map[string]any{"conditions": []any{map[string]any{"type": "Established", "status": "True"}}}
		return true, object, nil
	})
	return client, bodies
}

func applied(t *testing.T, bodies *sync.Map, resource string) string {
	body, ok := bodies.Load(resource)
	require.True(t, ok, resource)
	return string(body.([]byte))
}

// Replicas of different releases must agree on the path, the annotations and the digest.
// A fake stands in here, since a test's API server must never dial a Service.
func TestTheStoredFormOfAConfigurationStaysUnchanged(t *testing.T) {
	client, bodies := applies(t)
	opts := admissionOptions(t, webhook.UpkeepFull)
	opts.Service, opts.Admission[0].Revision = webhook.Service{Namespace: "shop", Name: "hook"}, 3
	s, _ := run(t, client, opts)
	awaitReady(t, s)
	bundle, err := s.Bundle(t.Context())
	require.NoError(t, err)
	want, err := yaml.YAMLToJSON([]byte(`
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: test.setpoint.example
  annotations: {setpoint.example/revision: "3", setpoint.example/manifest-digest: 12fdc8f405961008, setpoint.example/installation: shop/certs}
webhooks:
- name: default.test.setpoint.example
  clientConfig:
    service: {namespace: shop, name: hook, port: 443, path: /mutate/test.setpoint.example/default.test.setpoint.example}
    caBundle: ` + base64.StdEncoding.EncodeToString(bundle) + `
  rules: [{apiGroups: [test.setpoint.example], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [widgets], scope: "*"}]
  admissionReviewVersions: [v1]
  sideEffects: None
  failurePolicy: Fail
  matchPolicy: Equivalent
  reinvocationPolicy: Never
  timeoutSeconds: 10
  namespaceSelector: {}
  objectSelector: {}
`))
	require.NoError(t, err)
	assert.JSONEq(t, string(want), applied(t, bodies, "mutatingwebhookconfigurations"))
	assert.Contains(t, applied(t, bodies, "validatingwebhookconfigurations"), `"path":"/validate/test.setpoint.example/validate.test.setpoint.example"`)
}

func TestAnInjectorsAnnotationIsKeptOnlyWithCertificatesFromFiles(t *testing.T) {
	for _, name := range []string{"cert-manager.io/inject-ca-from", "cert-manager.io/inject-ca-from-secret", "service.beta.openshift.io/inject-cabundle"} {
		for _, fromFiles := range []bool{false, true} {
			annotate := func(manifest []byte) []byte {
				return bytes.ReplaceAll(manifest, []byte("\nmetadata:\n"), []byte("\nmetadata:\n  annotations: {mine: kept, "+name+": shop/cert}\n"))
			}
			opts := serverOptions(t, webhook.UpkeepFull)
			opts.Admission = []webhook.Admission{widget.Admission(widget.Group)}
			opts.CRDs[0].Manifest, opts.Admission[0].Manifest = annotate(widget.Manifest), annotate(widget.Webhooks)
			if fromFiles {
				opts.CertDir = certDir(t)
			}
			client, bodies := applies(t)
			s, stop := run(t, client, opts)
			awaitReady(t, s)
			stop()
			for _, resource := range []string{"customresourcedefinitions", "validatingwebhookconfigurations"} {
				assert.Contains(t, applied(t, bodies, resource), `"mine":"kept"`)
				assert.Equal(t, fromFiles, strings.Contains(applied(t, bodies, resource), name), name)
			}
		}
	}
}

var selfSigned = sync.OnceValue(func() (files [2][]byte) {
	files[0], files[1], _ = certutil.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	return files
})

func certDir(t *testing.T) string {
	dir := t.TempDir()
	for i, name := range []string{"tls.crt", "tls.key"} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), selfSigned()[i], 0o600))
	}
	return dir
}

func TestARuleThatCouldLockTheOperatorOutIsRefusedWithItsCure(t *testing.T) {
	const (
		pods    = `rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]`
		all     = `rules: [{apiGroups: ["*"], apiVersions: ["*"], operations: ["*"], resources: ["*"]}]`
		notShop = `, namespaceSelector: {matchExpressions: [{key: kubernetes.io/metadata.name, operator: NotIn, values: [shop]}]}`
		cure    = "add {key: kubernetes.io/metadata.name, operator: NotIn, values: [shop]} to the webhook's namespaceSelector"
	)
	for hook, want := range map[string]string{
		pods: "ValidatingWebhookConfiguration c, webhook a.b.c: rules[0] ([CREATE] on [pods]) covers the operator's own Pods, which could then not be written while no replica serves; " + cure,
		pods + strings.Replace(notShop, "shop", "other", 1):                                          cure,
		strings.Replace(pods, "pods", "pods/*", 1):                                                   "own Pods,",
		strings.Replace(pods, "pods", "pods/binding", 1):                                             "own Pods,",
		strings.Replace(pods, "pods", "secrets", 1):                                                  "own certificate Secret,",
		`rules: [{}, {apiGroups: [coordination.k8s.io], operations: [UPDATE], resources: [leases]}]`: "rules[1] ([UPDATE] on [leases]) covers the operator's own Leases,",
		all:           "own Pods, Leases, certificate Secret, EndpointSlices, CRDs,",
		all + notShop: "own CRDs, which could then not be written while no replica serves; give the rule scope: Namespaced",

		pods + notShop:                   "",
		pods + ", failurePolicy: Ignore": "",
		pods + ", namespaceSelector: {matchLabels: {mesh: 'on'}}":      "",
		pods + ", objectSelector: {matchLabels: {mesh: 'on'}}":         "",
		strings.Replace(pods, "pods", "pods/exec", 1):                  "",
		strings.Replace(pods, "pods", "configmaps", 1):                 "",
		strings.Replace(pods, "CREATE", "DELETE", 1):                   "",
		strings.Replace(pods, `""`, "metrics.k8s.io", 1):               "",
		strings.Replace(pods, "}", ", scope: Cluster}", 1):             "",
		strings.Replace(all, "}", ", scope: Namespaced}", 1) + notShop: "",
	} {
		opts := serverOptions(t, webhook.UpkeepConversion)
		opts.Admission = []webhook.Admission{{
			Manifest: []byte("{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: c}, webhooks: [{name: a.b.c, " + hook + "}]}"),
			Handlers: map[string]http.Handler{"a.b.c": http.NotFoundHandler()},
		}}
		_, err := webhook.NewServer(cluster(t, nil), opts)
		if want == "" {
			assert.NoError(t, err, hook)
		} else {
			assert.ErrorContains(t, err, want, hook)
		}
		opts.Admission[0].AllowLockout = true
		_, err = webhook.NewServer(cluster(t, nil), opts)
		assert.NoError(t, err, hook)
	}
}

func TestNewServerNamesABadAdmission(t *testing.T) {
	replace := func(old, with string) func(*webhook.Admission) {
		return func(a *webhook.Admission) { a.Manifest = bytes.ReplaceAll(a.Manifest, []byte(old), []byte(with)) }
	}
	for want, spoil := range map[string]func(*webhook.Admission){
		"holds no object":                  func(a *webhook.Admission) { a.Manifest = nil },
		`only ["CustomResourceDefinition`:  func(a *webhook.Admission) { a.Manifest = widget.Manifest },
		"none for the webhook default.":    func(a *webhook.Admission) { delete(a.Handlers, "default."+widget.Group) },
		`one for "typo", but`:              func(a *webhook.Admission) { a.Handlers["typo"] = http.NotFoundHandler() },
		"is an admission.Default":          func(a *webhook.Admission) { a.Handlers["validate."+widget.Group] = admission.Default(widget.Default) },
		"Revision is negative":             func(a *webhook.Admission) { a.Revision = -1 },
		widget.Group + ": given twice":     func(a *webhook.Admission) { a.Manifest = bytes.Repeat(a.Manifest, 2) },
		`.example": given twice`:           replace("webhooks:\n", "webhooks:\n- name: default."+widget.Group+"\n"),
		"admissionregistration.k8s.io/v1b": replace("k8s.io/v1", "k8s.io/v1beta1"),
		"at least three parts":             replace("default."+widget.Group, "default"),
		"DNS name in lower case":           replace("name: "+widget.Group, "name: A B"),
		"at least one webhook":             replace("webhooks:", "hooks:"),
		"timeoutSeconds":                   replace("failurePolicy: Fail", "timeoutSeconds: 10s"),
		"it is a template":                 replace("name: "+widget.Group, "name: x-{{ .Release.Name }}"),
	} {
		opts := admissionOptions(t, "")
		spoil(&opts.Admission[0])
		_, err := webhook.NewServer(cluster(t, nil), opts)
		assert.ErrorContains(t, err, want)
	}
}
