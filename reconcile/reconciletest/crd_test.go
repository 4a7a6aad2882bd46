package reconciletest_test

import (
	_ "embed"
	"encoding/binary"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

//go:embed testdata/widgets.yaml
var widgetManifest []byte

func TestAManifestPrunesDefaultsAndValidates(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		h.Install(reconciletest.CRD{Manifest: widgetManifest})

		_, err := rawWidgets(h).Create(t.Context(), rawWidget(t, `spec: {size: -1}`), metav1.CreateOptions{})
		assert.True(t, apierrors.IsInvalid(err))
		assert.ErrorContains(t, err, "spec.size in body should be greater than or equal to 0")

		w, err := rawWidgets(h).Create(t.Context(), rawWidget(t, `spec: {undeclared: 1}`), metav1.CreateOptions{})
		require.NoError(t, err)
		assert.Equal(t, map[string]any{"size": int64(1)}, w.Object["spec"])
	})
}

func TestAManifestIsReadAsPeopleSaveIt(t *testing.T) {
	clean := string(widgetManifest)
	asJSON, err := yaml.YAMLToJSON(widgetManifest)
	require.NoError(t, err)
	inUTF16, err := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\uFEFF"+clean)))
	require.NoError(t, err)
	gadgets := strings.NewReplacer("widget", "gadget", "Widget", "Gadget").Replace(clean)
	for name, crd := range map[string]reconciletest.CRD{
		"a header":              {Manifest: []byte("# Generated.\n---\n" + clean + "---\n")},
		"from Windows":          {Manifest: []byte("\uFEFF---\r\n" + strings.ReplaceAll(clean, "\n", "\r\n"))},
		"JSON":                  {Manifest: asJSON},
		"JSON with escapes":     {Manifest: []byte(strings.Replace(string(asJSON), `k8s.io/v1"`, `k8s.io\/v1", "note": "\ud83d\ude00"`, 1))},
		"UTF-16":                {Manifest: inUTF16},
		"a List":                {Manifest: []byte(`{"kind": "List", "items": [` + string(asJSON) + `]}`)},
		"among other objects":   {Manifest: []byte("{kind: Other, items: 1, spec: {versions: 1}}\n---\n" + clean)},
		"chosen by kind":        {Manifest: []byte(gadgets + "---\n" + clean), Kind: "Widget"},
		"chosen by resource":    {Manifest: []byte(clean + "---\n" + gadgets), Resource: widgetCRD.Resource},
		"with all fields given": {Manifest: widgetManifest, Resource: widgetCRD.Resource, Kind: "Widget"},
	} {
		t.Run(name, with(func(t *testing.T, h *harness) {
			h.Install(crd)
			assert.Equal(t, map[string]any{"size": int64(1)}, applyWidget(t, h, "us", `spec: {}`).Object["spec"])
		}))
	}
}

func TestAManifestDecidesScopeAndStatusForEachVersion(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *harness) {
		beta := schema.GroupVersionResource{Group: "shop.example", Version: "v1beta1", Resource: "widgets"}
		h.Install(reconciletest.CRD{Manifest: []byte(strings.Replace(string(widgetManifest), "Namespaced", "Cluster", 1)), Resource: beta})
		w := rawWidget(t, `status: {anything: true}`)
		w.SetAPIVersion("shop.example/v1beta1")
		w.SetNamespace("")
		created, err := h.Dynamic.Resource(beta).Create(t.Context(), w, metav1.CreateOptions{})
		require.NoError(t, err)
		assert.Equal(t, w.Object["status"], created.Object["status"])
	})
}

func TestAddTakesTheZeroStatusOfAGoTypeForNone(t *testing.T) {
	manifest := strings.Replace(string(widgetManifest), "done: {type: boolean}",
		"done: {type: boolean}\n              phase: {type: string, enum: [New]}\n            default: {phase: New}", 1)
	for added, want := range map[string]map[string]any{
		`{}`:            {"phase": "New"},
		`{phase: ""}`:   {"phase": "New"},
		`{done: false}`: {"done": false},
	} {
		reconciletest.Test(t, func(t *testing.T, h *harness) {
			h.Install(reconciletest.CRD{Manifest: []byte(manifest)})
			h.Add(rawWidget(t, "status: "+added))
			w, err := rawWidgets(h).Get(t.Context(), "web", metav1.GetOptions{})
			require.NoError(t, err)
			assert.Equal(t, want, w.Object["status"], added)
		})
	}
}

func TestAnUnusableManifestIsNamed(t *testing.T) {
	installing := func(crd reconciletest.CRD) func(*testing.T) {
		return with(func(_ *testing.T, h *harness) { h.Install(crd) })
	}
	edited := func(from, to string) func(*testing.T) {
		return installing(reconciletest.CRD{Manifest: []byte(strings.Replace(string(widgetManifest), from, to, 1))})
	}
	const size = "{type: integer, minimum: 0, default: 1}"
	cases := map[string]func(*testing.T){
		"it holds no CustomResourceDefinition":               installing(reconciletest.CRD{Manifest: []byte{}}),
		"document 1":                                         installing(reconciletest.CRD{Manifest: []byte("testdata/widgets.yaml")}),
		`which does not match Resource "" and Kind "Gadget"`: installing(reconciletest.CRD{Manifest: widgetManifest, Kind: "Gadget"}),
		"choose one with Resource or Kind":                   edited("", string(widgetManifest)+"---\n"),
		"version v2 is not served":                           installing(reconciletest.CRD{Manifest: widgetManifest, Resource: schema.GroupVersionResource{Version: "v2"}}),
		"its scope is Namespaced, but ClusterScoped is set":  installing(reconciletest.CRD{Manifest: widgetManifest, ClusterScoped: true}),
		"has the status subresource, but NoStatus is set":    installing(reconciletest.CRD{Manifest: widgetManifest, NoStatus: true}),
		"servers take only apiextensions.k8s.io/v1":          edited("k8s.io/v1", "k8s.io/v1beta1"),
		"must be Namespaced or Cluster":                      edited("Namespaced", "namespaced"),
		"spec.names.plural and spec.names.kind are required": edited("plural: widgets", ""),
		"spec.size: a CustomResourceDefinition cannot use":   edited(size, "{$ref: '#/a'}"),
		"spec.size: error parsing regexp":                    edited(size, "{type: string, pattern: '('}"),
		"unrecognized type: 'int'":                           edited(size, "{type: int}"),
	}
	out := outputOfFailing(t, func(t *testing.T) { // one child process for all
		for _, test := range cases {
			t.Run("case", test)
		}
	})
	assert.Equal(t, len(cases), strings.Count(out, "Install cannot use the Manifest"))
	for words := range cases {
		assert.Contains(t, out, words)
	}
}
