package webhook_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/setpoint/setpoint/internal/test/widget"
	"github.com/setpoint/setpoint/webhook"
)

const crdName = "widgets." + widget.Group

func TestManifestsLoadAsPeopleSaveThem(t *testing.T) {
	plain := string(widget.Manifest)
	want, err := webhook.LoadCRD(widget.Manifest, "")
	require.NoError(t, err)
	require.Equal(t, crdName, want.GetName())
	compact, err := yaml.YAMLToJSON(widget.Manifest)
	require.NoError(t, err)
	var tabbed bytes.Buffer
	require.NoError(t, json.Indent(&tabbed, compact, "", "\t"))
	wide := func(order binary.AppendByteOrder) string {
		var data []byte
		for _, unit := range utf16.Encode([]rune("\ufeff" + plain)) {
			data = order.AppendUint16(data, unit)
		}
		return string(data)
	}
	const namespace = `{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}}`

	for name, manifest := range map[string]string{
		"CRLF and a mark":   "\ufeff" + strings.ReplaceAll(plain, "\n", "\r\n"),
		"UTF-16 LE":         wide(binary.LittleEndian),
		"UTF-16 BE":         wide(binary.BigEndian),
		"comments":          "# Generated\n---\n# Source: chart\n" + plain + "--- # the end\n\n...\n",
		"a directive":       "%YAML 1.1\n---\n" + plain,
		"other documents":   namespace + "\n---\n\ufeff" + plain + "---\n" + namespace,
		"JSON":              "\ufeff" + tabbed.String(),
		"escaped slashes":   strings.ReplaceAll(string(compact), "/", `\/`),
		"a JSON stream":     namespace + "\n" + string(compact),
		"a JSON array":      "[" + namespace + "," + string(compact) + "]",
		"a List":            `{"apiVersion":"v1","kind":"List","items":[` + string(compact) + `]}`,
		"a merge key":       strings.Replace(strings.Replace(plain, "  - name: v1\n", "  - &first\n    name: v1\n", 1), "  - name: v1beta1\n", "  - <<: *first\n    deprecated: false\n    name: v1beta1\n", 1),
		"kubectl get's own": strings.Replace(plain, "spec:\n", "  uid: x\n  resourceVersion: '7'\n  annotations: {setpoint.example/revision: '9'}\nstatus: {}\nspec:\n  conversion: {strategy: None}\n", 1),
	} {
		got, err := webhook.LoadCRD([]byte(manifest), "")
		if assert.NoError(t, err, name) {
			if name == "a merge key" {
				delete(got.Object["spec"].(map[string]any)["versions"].([]any)[1].(map[string]any), "deprecated")
			}
			assert.Equal(t, want, got, name)
		}
	}
}

func TestABadManifestNamesTheCause(t *testing.T) {
	plain := string(widget.Manifest)
	for want, manifest := range map[string]string{
		"non-breaking space":          strings.Replace(plain, "kind: ", "kind:\u00a0", 1),
		"a // comment":                "// generated\n{\n\"kind\": \"a\"}",
		"holds no object":             "# nothing\n",
		`only ["Namespace shop"]`:     "kind: Namespace\nmetadata: {name: shop}",
		"CRD.Name must match":         plain + "---\n" + strings.ReplaceAll(plain, "widgets", "gadgets"),
		`"apiVersion" is given twice`: plain + plain,
		`"kind" is given twice`:       `{"kind":"a","kind":"b"}`,
		"line 2: found a tab":         plain + "---\na: b\n\tc: d\n",
		"not a Kubernetes object":     "config/crd/widgets.yaml",
		"apiextensions.k8s.io/v1beta": strings.Replace(plain, "k8s.io/v1", "k8s.io/v1beta1", 1),
		"spec.group make":             strings.Replace(plain, "plural: widgets", "plural: widget", 1),
		"spec.versions must":          strings.Split(plain, "  - name: v1")[0],
		"must be quoted strings":      strings.Replace(plain, "metadata:\n", "metadata:\n  labels: {tier: 1}\n", 1),
		"save it as UTF-8":            plain + "# caf\xe9\n",
	} {
		_, err := webhook.LoadCRD([]byte(manifest), "")
		assert.ErrorContains(t, err, want)
	}
}

func TestManifestsThatKubectlTakesLoadToo(t *testing.T) {
	plain := string(widget.Manifest)
	want, err := webhook.LoadCRD(widget.Manifest, "")
	require.NoError(t, err)
	compact, err := yaml.YAMLToJSON(widget.Manifest)
	require.NoError(t, err)
	bare := strings.Replace(string(compact), `"apiVersion":"apiextensions.k8s.io/v1","kind":"CustomResourceDefinition",`, "", 1)
	require.NotEqual(t, string(compact), bare)
	list := `{"apiVersion":"apiextensions.k8s.io/v1","kind":"CustomResourceDefinitionList","items":[` + bare + `]}`
	const repeated = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  labels:\n    kind: a\n    kind: b\n---\n"

	for name, manifest := range map[string]string{
		"a label repeated in another object": repeated + plain,
		"a key repeated in the CRD":          strings.Replace(plain, "  scope: Namespaced\n", "  scope: Cluster\n  scope: Namespaced\n", 1),
		"a key repeated in JSON":             strings.Replace(string(compact), `"scope":`, `"scope":"Cluster","scope":`, 1),
		"a list whose items have no kind":    list,
		"that list in a List":                `{"kind":"List","items":[` + list + `]}`,
		"an empty list beside it":            "kind: List\nitems: null\n---\n" + plain,
		"an object with a field named items": "kind: Basket\nitems: [apple]\n---\n" + plain,
		"braces in another object's text":    "kind: ConfigMap\ndata:\n  page: |\n    {{ .Title }}\n---\n" + plain,
		"JSON and then a comment":            string(compact) + "\n# the end\n",
	} {
		got, err := webhook.LoadCRD([]byte(manifest), "")
		if assert.NoError(t, err, name) {
			assert.Equal(t, want, got, name)
		}
	}
}

func TestATemplateIsCalledATemplate(t *testing.T) {
	plain := string(widget.Manifest)
	under := func(line string) string { return strings.Replace(plain, "metadata:\n", "metadata:\n"+line+"\n", 1) }
	for _, manifest := range []string{
		"{{- if .Values.crds.install }}\n" + plain + "{{- end }}\n",
		"{{/* `crds` */}}\n" + plain,
		under("  labels:\n    {{- include \"chart.labels\" . | nindent 4 }}"),
		under("  labels:\n    app: {{ .Chart.Name }}"),
		under("  labels:\n    app: \"{{ .Chart.Name }}\""),
		strings.Replace(plain, "name: widgets.", "name: widgets.{{ .Values.group }}", 1),
	} {
		for _, name := range []string{"", crdName} {
			_, err := webhook.LoadCRD([]byte(manifest), name)
			if assert.ErrorContains(t, err, "it is a template", manifest[:200]) {
				assert.NotContains(t, err.Error(), "a tab")
			}
		}
	}
}

// Allocations stand in for time, since parsing makes nearly all of them.
func TestAManifestWithTenCRDsIsParsedOnce(t *testing.T) {
	var manifest []byte
	var all []webhook.CRD
	for i := range 10 {
		plural := fmt.Sprint("widgets", i)
		manifest = append(append(manifest, "---\n"...), bytes.ReplaceAll(widget.Manifest, []byte("widgets"), []byte(plural))...)
		all = append(all, webhook.CRD{Name: plural + "." + widget.Group, Handler: http.NotFoundHandler()})
	}
	for i := range all {
		all[i].Manifest = bytes.Clone(manifest)
	}
	opts, client := serverOptions(t, webhook.UpkeepFull), cluster(t, nil)
	allocations := func(crds []webhook.CRD) float64 {
		opts.CRDs = crds
		return testing.AllocsPerRun(1, func() {
			_, err := webhook.NewServer(client, opts)
			require.NoError(t, err)
		})
	}
	assert.Less(t, allocations(all), 1.5*allocations(all[:1]))
}
