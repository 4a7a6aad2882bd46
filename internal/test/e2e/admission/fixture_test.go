//go:build e2e

package admission_test

import (
	"bytes"
	"crypto/rand"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/yaml"

	"github.com/setpoint/setpoint/internal/test/controlplane"
	"github.com/setpoint/setpoint/internal/test/e2e"
	"github.com/setpoint/setpoint/internal/test/webhookrig"
	"github.com/setpoint/setpoint/internal/test/widget"
	"github.com/setpoint/setpoint/webhook"
	"github.com/setpoint/setpoint/webhook/certs"
)

func TestMain(m *testing.M) { e2e.Main(m) }

// A fixture is a namespace, and an API group that also names the two configurations.
type fixture struct {
	*testing.T
	cp                   *controlplane.ControlPlane
	client               dynamic.Interface
	mutating, validating dynamic.ResourceInterface
	namespace, group     string
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	cp := e2e.Shared(t)
	f := &fixture{T: t, cp: cp, client: dynamic.NewForConfigOrDie(cp.Config()), namespace: e2e.Namespace(t, cp)}
	f.group = "a" + strings.ToLower(rand.Text()[:8]) + ".example"
	f.mutating = f.client.Resource(admissionv1.SchemeGroupVersion.WithResource("mutatingwebhookconfigurations"))
	f.validating = f.client.Resource(admissionv1.SchemeGroupVersion.WithResource("validatingwebhookconfigurations"))
	return f
}

// options has the widget's admission webhooks, and no CRD.
func (f *fixture) options() webhook.ServerOptions {
	return webhook.ServerOptions{
		Addr: "127.0.0.1:0", Admission: []webhook.Admission{widget.Admission(f.group)},
		Secret: certs.SecretOptions{Namespace: f.namespace, Name: "webhook"},
	}
}

// crd is the widget's, with all its versions and their conversion.
func (f *fixture) crd() webhook.CRD {
	h, err := widget.NewHandler(f.group, webhook.HandlerOptions{})
	require.NoError(f, err)
	return webhook.CRD{Manifest: bytes.ReplaceAll(widget.Manifest, []byte(widget.Group), []byte(f.group)), Handler: h}
}

// installCRD installs the version v1 alone, with a field in each port that the Go type lacks.
func (f *fixture) installCRD() {
	manifest, _, _ := bytes.Cut(f.crd().Manifest, []byte("  - name: v1beta1"))
	const number = "                    number: {type: integer}\n"
	e2e.InstallCRD(f, f.cp, bytes.Replace(manifest, []byte(number), []byte(number+strings.Replace(number, "number", "future", 1)), 1))
}

func (f *fixture) start(opts webhook.ServerOptions) *webhookrig.Replica {
	return webhookrig.Launch(f.T, f.cp.Config(), opts).AwaitReady(f.T)
}

func (f *fixture) eventually(check func(*assert.CollectT)) {
	f.Helper()
	require.EventuallyWithT(f, check, time.Minute, 50*time.Millisecond)
}

func (f *fixture) widgets(version string) dynamic.ResourceInterface {
	return f.client.Resource(schema.GroupVersionResource{Group: f.group, Version: version, Resource: "widgets"}).Namespace(f.namespace)
}

func (f *fixture) parse(text string) map[string]any {
	var o map[string]any
	require.NoError(f, utilyaml.Unmarshal([]byte(text), &o))
	return o
}

func (f *fixture) widget(version, name, spec string) *unstructured.Unstructured {
	o := &unstructured.Unstructured{Object: map[string]any{"apiVersion": f.group + "/" + version, "kind": "Widget", "spec": f.parse(spec)}}
	o.SetName(name)
	return o
}

var dryRun = []string{metav1.DryRunAll}

// awaitAdmission waits until the API server calls both webhooks. It learns of a
// configuration a moment after that has been written.
func (f *fixture) awaitAdmission() {
	f.Helper()
	f.eventually(func(c *assert.CollectT) {
		o, err := f.widgets("v1").Create(f.Context(), f.widget("v1", "probe", "{}"), metav1.CreateOptions{DryRun: dryRun})
		require.NoError(c, err)
		assert.Equal(c, map[string]any{"color": "grey"}, o.Object["spec"])
		_, err = f.widgets("v1").Create(f.Context(), f.widget("v1", "probe", "size: 101"), metav1.CreateOptions{DryRun: dryRun})
		assert.ErrorContains(c, err, "at most 100")
	})
}

func (f *fixture) get(configurations dynamic.ResourceInterface) *unstructured.Unstructured {
	o, err := configurations.Get(f.Context(), f.group, metav1.GetOptions{})
	require.NoError(f, err)
	return o
}

// hooks returns the webhooks of the validating configuration.
func (f *fixture) hooks() []admissionv1.ValidatingWebhook {
	var c admissionv1.ValidatingWebhookConfiguration
	require.NoError(f, runtime.DefaultUnstructuredConverter.FromUnstructured(f.get(f.validating).Object, &c))
	return c.Webhooks
}

// edit changes the validating configuration as a rival would, with one JSON Patch operation in YAML.
func (f *fixture) edit(operation string) {
	patch, err := yaml.YAMLToJSON([]byte("[" + operation + "]"))
	require.NoError(f, err)
	_, err = f.validating.Patch(f.Context(), f.group, types.JSONPatchType, patch, metav1.PatchOptions{FieldManager: "rival"})
	require.NoError(f, err)
}

const wipeBundle = "{op: remove, path: /webhooks/0/clientConfig/caBundle}"

// replace edits the manifest of the options.
func replace(opts webhook.ServerOptions, old, with string) {
	opts.Admission[0].Manifest = bytes.ReplaceAll(opts.Admission[0].Manifest, []byte(old), []byte(with))
}
