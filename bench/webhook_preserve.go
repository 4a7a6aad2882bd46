package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/setpoint/setpoint/webhook"
	"github.com/setpoint/setpoint/webhook/webhooktest"
)

// webhookRestore returns the reviews a second in which each handler takes its own
// answer back to the hub. Ours has a saved field to restore.
func webhookRestore(ours, theirs http.Handler) ([]float64, error) {
	back := func(h http.Handler, wantLimit float64) func() (float64, error) {
		return func() (float64, error) {
			old, err := webhooktest.Convert(context.Background(), h, json.RawMessage(webhookObject), "bench.example/v1alpha1")
			if err != nil {
				return 0, err
			}
			stored, err := json.Marshal(old) // with sorted keys, as an API server sends it
			if err != nil {
				return 0, err
			}
			const reviews = 500
			w := httptest.NewRecorder()
			elapsed := webhookRepeat(h, w, webhookReviewOf("v1", string(stored)), reviews)
			var answer struct {
				Response struct{ ConvertedObjects []map[string]any }
			}
			if err := json.Unmarshal(w.Body.Bytes(), &answer); err != nil || len(answer.Response.ConvertedObjects) != 1 {
				return 0, errors.Join(err, fmt.Errorf("not one converted object: %.300s", w.Body))
			}
			hub := answer.Response.ConvertedObjects[0]
			limit, _, _ := unstructured.NestedFloat64(hub, "spec", "historyLimit")
			if _, left, _ := unstructured.NestedString(hub, "metadata", "annotations", webhook.PreserveAnnotation); limit != wantLimit || left {
				return 0, fmt.Errorf("the historyLimit should be %v: %v", wantLimit, hub)
			}
			return reviews / elapsed.Seconds(), nil
		}
	}
	return medians(15, back(ours, 5), back(theirs, 0))
}

// webhookManifest returns a CRD whose schemas have every field of webhookObject.
func webhookManifest() []byte {
	var object any
	_ = json.Unmarshal([]byte(webhookObject), &object) // it is a constant
	hub, _ := json.Marshal(webhookSchemaOf(object))
	old := strings.NewReplacer(`"replicas"`, `"count"`, `"historyLimit"`, `"unused"`).Replace(string(hub))
	const version = `{"name":%q,"subresources":{"status":{}},"schema":{"openAPIV3Schema":%s}}`
	return fmt.Appendf(nil, `{"apiVersion":"apiextensions.k8s.io/v1","kind":"CustomResourceDefinition","metadata":{"name":"apps.bench.example"},
		"spec":{"group":"bench.example","names":{"kind":"App"},"versions":[`+version+`,`+version+`]}}`, "v1", hub, "v1alpha1", old)
}

func webhookSchemaOf(value any) map[string]any {
	switch value := value.(type) {
	case map[string]any:
		properties := map[string]any{}
		for name, member := range value {
			properties[name] = webhookSchemaOf(member)
		}
		return map[string]any{"type": "object", "properties": properties}
	case []any:
		return map[string]any{"type": "array", "items": webhookSchemaOf(value[0])}
	case float64:
		return map[string]any{"type": "integer"}
	}
	return map[string]any{"type": "string"}
}
