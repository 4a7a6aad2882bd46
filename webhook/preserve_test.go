package webhook_test

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/setpoint/setpoint/internal/test/widget"
	"github.com/setpoint/setpoint/webhook"
	"github.com/setpoint/setpoint/webhook/webhooktest"
)

var preserving = webhook.HandlerOptions{}

const rich = `{"size":1,"color":"<red>","ports":[{"number":80,"name":"http"}],"tls":{"secret":"s","minVersion":"1.3"}}`

// withSpec returns the object with another spec.
func withSpec(t testing.TB, object, spec string) string {
	var fields map[string]json.RawMessage
	require.NoError(t, json.Unmarshal([]byte(object), &fields))
	fields["spec"] = json.RawMessage(spec)
	data, err := json.Marshal(fields)
	require.NoError(t, err)
	return string(data)
}

func annotated(apiVersion, spec, annotation string) string {
	quoted, _ := json.Marshal(annotation)
	return strings.Replace(item(apiVersion, spec), `"uid":"1"`, `"uid":"1","annotations":{"`+webhook.PreserveAnnotation+`":`+string(quoted)+`}`, 1)
}

// widgetKind is the entry with which saved data names the kind that it belongs to.
const widgetKind = `{"path":["spec","setpoint.example/preserved","kind"],"value":"Widget.test.setpoint.example"}`

// Objects like these are stored in clusters. Never change the files.
func TestTheAnnotationFormatV1StaysReadableAndUnchanged(t *testing.T) {
	h, golden := newHandler(t, preserving), fixture(t, "preserved-v1.json")
	assert.JSONEq(t, item(v1, rich), converted(t, h, v1, golden))

	withKind := fixture(t, "preserved-v1-kind.json")
	assert.JSONEq(t, item(v1, rich), converted(t, h, v1, withKind))
	assert.JSONEq(t, withKind, converted(t, h, v1alpha1, item(v1, rich)))
	assert.Equal(t, golden, strings.Replace(withKind, strings.ReplaceAll(widgetKind, `"`, `\"`)+",", "", 1), "the kind is the only addition")
}

func TestTheFingerprintIsAsDocumented(t *testing.T) {
	type loose struct {
		metav1.TypeMeta   `json:",inline"`
		metav1.ObjectMeta `json:"metadata"`
		Spec              map[string]any `json:"spec"`
	}
	same := func(in, out *loose) error { out.Spec = in.Spec; return nil }
	add := func(in, out *loose) error {
		out.Spec = maps.Clone(in.Spec)
		out.Spec["added"] = []any{map[string]any{"z": int64(9007199254740993), "n": nil, "a": "<"}, nil}
		return nil
	}
	h, err := webhook.NewHandler(widget.Kind, preserving, webhook.Spoke("v1alpha1", same, add))
	require.NoError(t, err)
	sum := sha256.Sum256([]byte(`[{"a":"\u003c","z":9007199254740993},null]`))
	saved := fmt.Sprintf(`{"v1":[{"path":["spec","added"],"if":"%x"}]}`, sum[:8])
	got := converted(t, h, v1, annotated(v1alpha1, `{"added":[{"z":9007199254740993,"n":null,"a":"<"},null],"kept":1}`, saved))
	assert.Contains(t, got, `"spec":{"kept":1}`)
}

func TestEditsThroughTheOldVersionWin(t *testing.T) {
	h := newHandler(t, preserving)
	for name, c := range map[string]struct{ hub, edited, want string }{
		"another field":       {rich, `{"count":2,"ports":[80],"tlsSecret":"s"}`, strings.Replace(rich, ":1,", ":2,", 1)},
		"a list":              {rich, `{"count":1,"ports":[80,81],"tlsSecret":"s"}`, strings.Replace(rich, `"http"}`, `"http"},{"number":81}`, 1)},
		"a sibling":           {rich, `{"count":1,"ports":[80],"tlsSecret":"t"}`, strings.Replace(rich, `"s"`, `"t"`, 1)},
		"everything removed":  {rich, `{}`, `{"color":"<red>"}`},
		"an object made":      {`{"tls":{"minVersion":"1.3"}}`, `{"tlsSecret":"s"}`, `{"tls":{"secret":"s","minVersion":"1.3"}}`},
		"an empty one is set": {`{"tls":{}}`, `{"count":1}`, `{"size":1,"tls":{}}`},
	} {
		old := converted(t, h, v1alpha1, item(v1, c.hub))
		assert.JSONEq(t, item(v1, c.want), converted(t, h, v1, withSpec(t, old, c.edited)), name)
	}
}

func TestTheAnnotationIsPresentOnlyWhenNeeded(t *testing.T) {
	h := newHandler(t, preserving)
	assert.Equal(t, item(v1alpha1, `{"count":1}`), converted(t, h, v1alpha1, item(v1, `{"size":1}`)))
	assert.JSONEq(t, item(v1alpha1, `{"count":1}`), converted(t, h, v1alpha1, annotated(v1, `{"size":1}`, `{"v1":[{"path":["spec","color"],"value":"stale"}]}`)))
	assert.NotContains(t, converted(t, newHandler(t, webhook.HandlerOptions{Lossy: true}), v1alpha1, item(v1, rich)), "annotations")
}

func TestSavedDataRidesThroughOtherVersions(t *testing.T) {
	h := newHandler(t, preserving)
	future := annotated(v1alpha1, `{"count":1,"legacy":"old"}`, `{"v2":[{"path":["spec","x"],"value":9007199254740993}]}`)
	beta := withSpec(t, converted(t, h, v1beta1, future), `{"size":2,"color":"red"}`)
	alpha := converted(t, h, v1alpha1, converted(t, h, v1, beta))
	assert.JSONEq(t, annotated(v1alpha1, `{"count":2,"legacy":"old"}`,
		`{"v1":[{"path":["spec","color"],"value":"red"},`+widgetKind+`],"v2":[{"path":["spec","x"],"value":9007199254740993}]}`), alpha)
}

func TestTooMuchToPreserveIsAClearFailure(t *testing.T) {
	h := newHandler(t, preserving)
	converted(t, h, v1alpha1, item(v1, `{"color":"`+strings.Repeat("<", 250<<10)+`"}`))
	crowded := strings.Replace(item(v1, `{"color":"`+strings.Repeat("x", 60<<10)+`"}`), `"uid":"1"`, `"annotations":{"a":"`+strings.Repeat("x", 200<<10)+`"}`, 1)
	got := failure(t, h, review(v1alpha1, crowded))
	assert.Contains(t, got, "Widget ns/w")
	assert.Contains(t, got, "limit of 256 KiB")
}

func TestAConverterThatCannotGoBackIsAFailure(t *testing.T) {
	h := downBy(t, preserving, func(*widget.V1, *widget.V1alpha1) error { return errors.New("one way") })
	assert.Contains(t, failure(t, h, review(v1, item(v1alpha1, "{}"))), "converting back, to find what to preserve: one way")
}

var corruptAnnotations = []string{
	``, `null`, `[]`, `{"v1":`, `{"v1":{}}`, `{"v1":[null]}`, `{"v1":[{"path":[]}]}`, `{"v1":[{"what":1}]}`,
	`{"v1":[{"path":["metadata","name"],"value":"other"}]}`,
	`{"v1":[{"path":["spec","color"],"value":"red"},{"path":["status"],"value":{"phase":"Forged"}}]}`,
	`{"v1":[{"path":["spec","color"],"value":7}]}`,
	`{"v1":[{"path":["spec","color"],"value":"` + widget.Unconvertible + `"}]}`,
	`{"v1":[{"path":["spec"]},{"path":["spec","color"],"value":"red"}]}`,
	`{"v1":[{"path":["spec","tls"],"value":` + strings.Repeat("[", 20000),
}

func TestACorruptAnnotationIsDroppedAndLogged(t *testing.T) {
	for _, annotation := range corruptAnnotations {
		ctx, log := logged(t)
		got := decode(t, post(ctx, newHandler(t, preserving), review(v1, annotated(v1alpha1, `{"count":1}`, annotation))))
		require.Len(t, got.ConvertedObjects, 1, got.Result.Message)
		assert.JSONEq(t, item(v1, `{"size":1}`), string(got.ConvertedObjects[0]), "%.100s", annotation)
		assert.Contains(t, log.String(), `Dropped corrupt preserved data`, "%.100s", annotation)
		assert.Contains(t, log.String(), `Widget ns/w`)
	}
}

func FuzzPreserveAnnotation(f *testing.F) {
	for _, annotation := range corruptAnnotations[:len(corruptAnnotations)-1] {
		f.Add(annotation)
	}
	var golden unstructured.Unstructured
	require.NoError(f, golden.UnmarshalJSON([]byte(fixture(f, "preserved-v1.json"))))
	f.Add(golden.GetAnnotations()[webhook.PreserveAnnotation])
	golden.Object["status"] = map[string]any{"phase": "Ready"}
	h := newHandler(f, preserving)
	f.Fuzz(func(t *testing.T, annotation string) {
		if len(annotation) > 32<<10 {
			t.Skip("the size limit is a failure by design")
		}
		ctx, _ := logged(t)
		object := golden.DeepCopy()
		object.SetAnnotations(map[string]string{webhook.PreserveAnnotation: annotation, "other": "kept"})
		for _, version := range []string{v1, v1alpha1, v1beta1} {
			var err error
			object, err = webhooktest.Convert(ctx, h, object, version)
			require.NoError(t, err)

			rest := object.DeepCopy()
			delete(rest.Object, "spec")
			unstructured.RemoveNestedField(rest.Object, "metadata", "annotations", webhook.PreserveAnnotation)
			require.Equal(t, map[string]any{
				"apiVersion": version, "kind": "Widget", "status": map[string]any{"phase": "Ready"},
				"metadata": map[string]any{"name": "w", "namespace": "ns", "uid": "1", "annotations": map[string]any{"other": "kept"}},
			}, rest.Object)
		}
	})
}

// During a rolling update the CRD has fields that the older replicas' types lack.
func TestFieldsThatTheGoTypeLacksArePreservedToo(t *testing.T) {
	h := newHandler(t, preserving)
	const newer = `{"size":1,"paused":false,"ports":[{"number":80,"protocol":"UDP"}],"tls":{"secret":"s","ciphers":["a"]}}`
	for _, route := range [][]string{{v1alpha1}, {v1beta1}, {v1alpha1, v1beta1}} {
		object := item(v1, newer)
		for _, version := range route {
			object = converted(t, h, version, object)
		}
		assert.JSONEq(t, item(v1, newer), converted(t, h, v1, object), "by way of %v", route)
	}
	fromNewerReplica := annotated(v1alpha1, `{"count":2}`, `{"v1":[{"path":["spec","paused"],"value":true}]}`)
	assert.JSONEq(t, item(v1, `{"size":2,"paused":true}`), converted(t, h, v1, fromNewerReplica))
}

func TestASavedFieldThatWouldOverrideAnEditIsDiscarded(t *testing.T) {
	// In this v1alpha1, the hub's color takes precedence over its tls.secret.
	h := downBy(t, preserving, func(in *widget.V1, out *widget.V1alpha1) error {
		err := widget.Down(in, out)
		out.Spec.TLSSecret = cmp.Or(in.Spec.Color, out.Spec.TLSSecret)
		return err
	})
	const ports = `"ports":[{"number":80,"name":"http"}]`
	old := converted(t, h, v1alpha1, item(v1, `{"color":"red",`+ports+`}`))
	for edited, want := range map[string]string{
		`{"ports":[80],"tlsSecret":"red","count":2}`: `{"color":"red","size":2,` + ports + `}`,
		`{"ports":[80],"tlsSecret":"mine"}`:          `{"tls":{"secret":"mine"},` + ports + `}`,
		`{"ports":[80]}`:                             `{` + ports + `}`,
	} {
		assert.JSONEq(t, item(v1, want), converted(t, h, v1, withSpec(t, old, edited)), edited)
	}
	// What only the old version holds is no sign of such a clash.
	got := converted(t, h, v1, withSpec(t, old, `{"ports":[80],"tlsSecret":"red","legacy":"x"}`))
	assert.JSONEq(t, annotated(v1, `{"color":"red",`+ports+`}`, `{"v1alpha1":[{"path":["spec","legacy"],"value":"x"},`+widgetKind+`]}`), got)
}
