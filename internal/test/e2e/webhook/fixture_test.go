//go:build e2e

package webhook_test

import (
	"bytes"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/klog/v2/ktesting"
	"sigs.k8s.io/yaml"

	"github.com/setpoint/setpoint/internal/test/controlplane"
	"github.com/setpoint/setpoint/internal/test/e2e"
	"github.com/setpoint/setpoint/internal/test/webhookrig"
	"github.com/setpoint/setpoint/internal/test/widget"
	"github.com/setpoint/setpoint/webhook"
	"github.com/setpoint/setpoint/webhook/certs"
)

func TestMain(m *testing.M) { e2e.Main(m) }

const patience, tick = time.Minute, 50 * time.Millisecond

// A fixture is a namespace and a widget CRD in an API group of its own.
type fixture struct {
	*testing.T
	cp                     *controlplane.ControlPlane
	client                 dynamic.Interface
	crds, secrets          dynamic.ResourceInterface
	namespace, group, name string
}

func newFixture(t *testing.T) *fixture {
	return fixtureOn(t, e2e.Shared(t), "g"+strings.ToLower(rand.Text()[:8])+".example")
}

func fixtureOn(t *testing.T, cp *controlplane.ControlPlane, group string) *fixture {
	client := dynamic.NewForConfigOrDie(cp.Config())
	f := &fixture{T: t, cp: cp, client: client, namespace: e2e.Namespace(t, cp), group: group, name: "widgets." + group}
	f.crds = client.Resource(schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"})
	f.secrets = client.Resource(schema.GroupVersionResource{Version: "v1", Resource: "secrets"}).Namespace(f.namespace)
	return f
}

func (f *fixture) options() webhook.ServerOptions {
	h, err := widget.NewHandler(f.group, webhook.HandlerOptions{})
	require.NoError(f, err)
	return webhook.ServerOptions{
		Addr:   "127.0.0.1:0",
		CRDs:   []webhook.CRD{{Manifest: bytes.ReplaceAll(widget.Manifest, []byte(widget.Group), []byte(f.group)), Handler: h}},
		Secret: certs.SecretOptions{Namespace: f.namespace, Name: "webhook"},
	}
}

func (f *fixture) freeAddr() string { return webhookrig.FreeAddr(f.T) }

// A replica is a running server, with its log and its requests to the API server.
type replica struct {
	*webhookrig.Replica
	stop func()
	log  ktesting.Buffer
	sent func(text string) []string
}

func (f *fixture) launch(config *rest.Config, opts webhook.ServerOptions) *replica {
	r := webhookrig.Launch(f.T, config, opts)
	return &replica{r, r.Stop, r.Log, r.Sent}
}

func (f *fixture) start(opts webhook.ServerOptions) *replica {
	r := f.launch(f.cp.Config(), opts)
	f.awaitReady(r)
	return r
}

func (f *fixture) awaitReady(r *replica) { r.AwaitReady(f.T) }

func (f *fixture) awaitReason(r *replica, parts ...string) {
	f.eventually(func(c *assert.CollectT) {
		for _, part := range parts {
			assert.ErrorContains(c, r.Check(), part)
		}
	})
}

func (f *fixture) eventually(check func(*assert.CollectT)) {
	f.Helper()
	require.EventuallyWithT(f, check, patience, tick)
}

func (f *fixture) widgets(version string) dynamic.ResourceInterface {
	return f.client.Resource(schema.GroupVersionResource{Group: f.group, Version: version, Resource: "widgets"}).Namespace(f.namespace)
}

func (f *fixture) parse(text string) *unstructured.Unstructured {
	o := &unstructured.Unstructured{}
	require.NoError(f, yaml.Unmarshal([]byte(text), o))
	return o
}

func (f *fixture) widget(version, name, spec string) *unstructured.Unstructured {
	return f.parse("{apiVersion: " + f.group + "/" + version + ", kind: Widget, metadata: {name: " + name + "}, spec: " + spec + "}")
}

func (f *fixture) create(version, name, spec string) *unstructured.Unstructured {
	o, err := f.widgets(version).Create(f.Context(), f.widget(version, name, spec), metav1.CreateOptions{})
	require.NoError(f, err)
	return o
}

func (f *fixture) get(version, name string) *unstructured.Unstructured {
	o, err := f.widgets(version).Get(f.Context(), name, metav1.GetOptions{})
	require.NoError(f, err)
	return o
}

func (f *fixture) assertSpec(want string, o *unstructured.Unstructured) {
	f.Helper()
	got, err := yaml.Marshal(o.Object["spec"])
	require.NoError(f, err)
	assert.YAMLEq(f, want, string(got))
}

// awaitConversion needs a widget named w.
func (f *fixture) awaitConversion() {
	f.Helper()
	f.eventually(func(c *assert.CollectT) {
		o, err := f.widgets("v1alpha1").Get(f.Context(), "w", metav1.GetOptions{})
		require.NoError(c, err)
		assert.Contains(c, o.Object["spec"], "count")
	})
}

func (f *fixture) crd() *unstructured.Unstructured {
	crd, err := f.crds.Get(f.Context(), f.name, metav1.GetOptions{})
	require.NoError(f, err)
	return crd
}

func (f *fixture) editCRD(how types.PatchType, patch string) {
	_, err := f.crds.Patch(f.Context(), f.name, how, []byte(patch), metav1.PatchOptions{FieldManager: "rival"})
	require.NoError(f, err)
}

const wipeBundle = `{"spec":{"conversion":{"webhook":{"clientConfig":{"caBundle":null}}}}}`

func (f *fixture) clientConfig(field string) string {
	value, _, _ := unstructured.NestedString(f.crd().Object, "spec", "conversion", "webhook", "clientConfig", field)
	return value
}

// bundle returns the CRD's CAs.
func (f *fixture) bundle() []*x509.Certificate {
	data, _ := base64.StdEncoding.DecodeString(f.clientConfig("caBundle"))
	cas, _ := certutil.ParseCertsPEM(data)
	return cas
}
