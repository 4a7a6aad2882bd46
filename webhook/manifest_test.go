package webhook_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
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
		"holds no object":             "# nothing\n",
		`only ["Namespace shop"]`:     "kind: Namespace\nmetadata: {name: shop}",
		"CRD.Name must match":         plain + "---\n" + strings.ReplaceAll(plain, "widgets", "gadgets"),
		`key "kind" already set`:      plain + plain,
		`duplicate field "kind"`:      `{"kind":"a","kind":"b"}`,
		"document 2: yaml: line 2":    plain + "---\na: b\n\tc: d\n",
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
