package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/setpoint/setpoint/webhook"
)

// webhookPreserve returns what saving a field costs, and what restoring it does, each
// as a multiple of the time that the plain handler takes for the same review.
func webhookPreserve(plain, preserving http.Handler) ([]float64, error) {
	down, err := webhookReview(1)
	if err != nil {
		return nil, err
	}
	// compare also returns the object that the preserving handler gave.
	compare := func(review []byte) (ratio float64, object map[string]any, err error) {
		const reviews = 20 // rounds are short and many, so that most are not interrupted
		w := httptest.NewRecorder()
		without := webhookRepeat(plain, w, review, reviews)
		with := webhookRepeat(preserving, w, review, reviews)
		var answer struct {
			Response struct{ ConvertedObjects []map[string]any }
		}
		if err := json.Unmarshal(w.Body.Bytes(), &answer); err != nil || len(answer.Response.ConvertedObjects) != 1 {
			return 0, nil, errors.Join(err, fmt.Errorf("not one converted object: %.300s", w.Body))
		}
		return with.Seconds() / without.Seconds(), answer.Response.ConvertedObjects[0], nil
	}
	figures, err := mediansOfEach(301, func() ([]float64, error) {
		saving, old, err := compare(down)
		if err != nil {
			return nil, err
		}
		stored, err := json.Marshal(old) // with sorted keys, as an API server sends it
		if err != nil {
			return nil, err
		}
		restoring, hub, err := compare(webhookReviewOf("v1", string(stored)))
		limit, _, _ := unstructured.NestedFloat64(hub, "spec", "historyLimit")
		_, left, _ := unstructured.NestedString(hub, "metadata", "annotations", webhook.PreserveAnnotation)
		if err == nil && (limit != 5 || left) {
			err = fmt.Errorf("the field was not restored: %v", hub)
		}
		return []float64{saving, restoring}, err
	})
	if err != nil {
		return nil, err
	}
	return figures[0], nil
}
