package webhooktest

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kjson "sigs.k8s.io/json"

	"github.com/setpoint/setpoint/webhook/internal/preserve"
)

// Convert sends the handler a review of one object, as an API server would, and
// returns the object in the given group/version. The object is anything whose JSON
// has an apiVersion and a kind. A Failure comes back as an error with its message.
func Convert(ctx context.Context, h http.Handler, object any, apiVersion string) (*unstructured.Unstructured, error) {
	body, err := json.Marshal(map[string]any{
		"apiVersion": "apiextensions.k8s.io/v1",
		"kind":       "ConversionReview",
		"request":    map[string]any{"uid": "webhooktest", "desiredAPIVersion": apiVersion, "objects": []any{object}},
	})
	if err != nil {
		return nil, err
	}
	ctx = preserve.WithTrust(ctx, preserve.Trust{Keys: [][]byte{[]byte("webhooktest")}}) // as a webhook.Server would
	request := httptest.NewRequestWithContext(ctx, http.MethodPost, "/", bytes.NewReader(body))
	request.Header.Set("Content-Type", "application/json")
	recorder := httptest.NewRecorder()
	h.ServeHTTP(recorder, request)
	if recorder.Code != http.StatusOK {
		return nil, fmt.Errorf("status %d: %s", recorder.Code, bytes.TrimSpace(recorder.Body.Bytes()))
	}
	var review struct {
		Response struct {
			Result  metav1.Status    `json:"result"`
			Objects []map[string]any `json:"convertedObjects"`
		} `json:"response"`
	}
	if err := kjson.UnmarshalCaseSensitivePreserveInts(recorder.Body.Bytes(), &review); err != nil {
		return nil, fmt.Errorf("decoding the answer: %w", err)
	}
	switch response := review.Response; {
	case response.Result.Status != metav1.StatusSuccess:
		return nil, errors.New(response.Result.Message)
	case len(response.Objects) != 1:
		return nil, fmt.Errorf("the answer holds %d objects, not one", len(response.Objects))
	}
	return &unstructured.Unstructured{Object: review.Response.Objects[0]}, nil
}
