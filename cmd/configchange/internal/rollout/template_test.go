package rollout

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"reflect"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/randfill"
	"sigs.k8s.io/yaml"

	v1 "github.com/setpoint/setpoint/cmd/configchange/internal/api/v1"
)

// These stand in clusters. If a test of them fails, mend the code, not the constant.
const (
	pinnedTemplate = `
metadata: {labels: {app: web}}
spec:
  automountServiceAccountToken: false
  containers:
  - name: web
    image: web:1
    env: [{name: B, value: "<2>"}, {name: A}]
    readinessProbe: {httpGet: {port: http}}
    resources: {limits: {cpu: "0.5", memory: 1Ki}}
  - {name: bare, image: bare:1}
  volumes: [{name: tmp, emptyDir: {}}]`

	pinnedCanonical = `{"metadata":{"labels":{"app":"web"}},"spec":{"automountServiceAccountToken":false,"containers":[` +
		`{"env":[{"name":"B","value":"\u003c2\u003e"},{"name":"A"}],"image":"web:1","name":"web",` +
		`"readinessProbe":{"httpGet":{"port":"http"}},"resources":{"limits":{"cpu":"500e-3","memory":"1024"}}},` +
		`{"image":"bare:1","name":"bare"}],"volumes":[{"emptyDir":{},"name":"tmp"}]}}`

	pinnedHash = "3daef22888da27c5b19a5a3b5d58b41a"

	// As an older k8s.io/api spells it, with a null creationTimestamp.
	pinnedAnnotation = `{"metadata":{"creationTimestamp":null,"labels":{"app":"web"}},"spec":{"volumes":[{"name":"tmp","emptyDir":{}}],"containers":[` +
		`{"name":"web","image":"web:1","env":[{"name":"B","value":"\u003c2\u003e"},{"name":"A"}],` +
		`"resources":{"limits":{"cpu":"500m","memory":"1Ki"}},"readinessProbe":{"httpGet":{"port":"http"}}},` +
		`{"name":"bare","image":"bare:1","resources":{}}],"automountServiceAccountToken":false}}`
)

func parseTemplate(t *testing.T, text string) *corev1.PodTemplateSpec {
	t.Helper()
	var template corev1.PodTemplateSpec
	require.NoError(t, yaml.UnmarshalStrict([]byte(text), &template))
	return &template
}

func mustHash(t *testing.T, template *corev1.PodTemplateSpec) string {
	t.Helper()
	hash, err := hashTemplate(template)
	require.NoError(t, err)
	return hash
}

func annotated(text string) *appsv1.ReplicaSet {
	return &appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{Name: "web-1", Annotations: map[string]string{"apps.setpoint.example/template": text}}}
}

func TestStoredFormatsArePinned(t *testing.T) {
	template := parseTemplate(t, pinnedTemplate)

	text, err := json.Marshal(canonical(reflect.ValueOf(template)))
	require.NoError(t, err)
	assert.Equal(t, pinnedCanonical, string(text))
	assert.Equal(t, pinnedHash, fmt.Sprintf("%x", sha256.Sum256([]byte(pinnedCanonical)))[:32])
	assert.Equal(t, pinnedHash, mustHash(t, template))

	same, err := madeFrom(annotated(pinnedAnnotation), template)
	require.NoError(t, err)
	assert.True(t, same)

	rs, err := newReplicaSet(&v1.DeploymentConfig{
		ObjectMeta: metav1.ObjectMeta{Name: "web"},
		Spec:       v1.Spec{Template: *template},
		Status:     v1.Status{LatestVersion: 7},
	})
	require.NoError(t, err)
	assert.Equal(t, "web-7", rs.Name)
	assert.Equal(t, map[string]string{"apps.setpoint.example/name": "web", "apps.setpoint.example/version": "7"}, rs.Spec.Selector.MatchLabels)
	assert.Equal(t, pinnedHash, mustHash(t, parseTemplate(t, rs.Annotations["apps.setpoint.example/template"])))
}

func TestHashFollowsMeaning(t *testing.T) {
	for name, c := range map[string]struct {
		a, b string
		same bool
	}{
		"empty and absent list":   {`{spec: {volumes: []}}`, `{}`, true},
		"empty and absent struct": {`{spec: {containers: [{resources: {limits: {}}}]}}`, `{spec: {containers: [{}]}}`, true},
		"spellings of a quantity": {`{spec: {overhead: {memory: 1Gi, cpu: 1000m}}}`, `{spec: {overhead: {memory: "1073741824", cpu: "1"}}}`, true},
		"spellings of zero":       {`{spec: {overhead: {cpu: 0m}}}`, `{spec: {overhead: {cpu: "0"}}}`, true},
		"two quantities":          {`{spec: {overhead: {memory: 1Gi}}}`, `{spec: {overhead: {memory: 1G}}}`, false},
		"false and absent":        {`{spec: {hostUsers: false}}`, `{}`, false},
		"empty and absent source": {`{spec: {volumes: [{emptyDir: {}}]}}`, `{spec: {volumes: [{}]}}`, false},
		"empty and absent label":  {`{metadata: {labels: {a: ""}}}`, `{}`, false},
		"order of a list":         {`{spec: {containers: [{args: [a, b]}]}}`, `{spec: {containers: [{args: [b, a]}]}}`, false},
	} {
		t.Run(name, func(t *testing.T) {
			a, b := parseTemplate(t, c.a), parseTemplate(t, c.b)
			assert.Equal(t, c.same, mustHash(t, a) == mustHash(t, b), "hash")
			text, err := json.Marshal(a)
			require.NoError(t, err)
			same, err := madeFrom(annotated(string(text)), b)
			require.NoError(t, err)
			assert.Equal(t, c.same, same, "annotation")
		})
	}
}

// A new k8s.io/api may bring a shape of field that canonical has not met.
func TestHashCoversEveryField(t *testing.T) {
	for seed := range int64(20) {
		var template, decoded corev1.PodTemplateSpec
		randfill.NewWithSeed(seed).NilChance(0.1).NumElements(1, 2).Funcs(
			func(m *metav1.ObjectMeta, c randfill.Continue) { c.Fill(&m.Labels) },
			func(q *resource.Quantity, c randfill.Continue) {
				q.SetMilli(c.Int63n(1e9))
				q.Format = resource.DecimalSI
			},
		).Fill(&template)
		text, err := json.Marshal(canonical(reflect.ValueOf(&template)))
		require.NoError(t, err)
		require.NoError(t, json.Unmarshal(text, &decoded))
		want, err := json.Marshal(&template)
		require.NoError(t, err)
		same, err := madeFrom(annotated(string(want)), &decoded)
		require.NoError(t, err)
		assert.True(t, same, "seed %d: the canonical form lost something", seed)
	}
}

func TestTemplateAlwaysMatchesItsOwnRecord(t *testing.T) {
	dc := &v1.DeploymentConfig{Spec: v1.Spec{Template: *parseTemplate(t, `{spec: {overhead: {memory: "1000000000000000000000"}}}`)}}
	rs, err := newReplicaSet(dc)
	require.NoError(t, err)
	same, err := madeFrom(rs, &dc.Spec.Template)
	require.NoError(t, err)
	assert.True(t, same)
}

func TestUndecodableAnnotationIsNamed(t *testing.T) {
	for _, text := range []string{"", "{", `"text"`, `{"spec":{"containers":3}}`} {
		_, err := madeFrom(annotated(text), &corev1.PodTemplateSpec{})
		assert.ErrorContains(t, err, "apps.setpoint.example/template of ReplicaSet web-1 cannot be decoded", "%q", text)
	}
}
