package webhooktest

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"reflect"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	admissionv1 "k8s.io/api/admission/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	kjson "sigs.k8s.io/json"

	"github.com/setpoint/setpoint/webhook/admission"
)

// Admitted is the outcome of [Admit].
type Admitted[T any] struct {
	// Object is a new copy of the request's object, with the patch applied. It is nil
	// after a delete or a denial.
	Object T
	// Patch is the handler's JSON Patch, or nil if it changed nothing.
	Patch []byte
	// Warnings are set for a denial too.
	Warnings []string
}

// Admit sends an admission handler one request, as an API server would, and applies
// the patch that it answers with. A denial comes back as an *apierrors.StatusError.
//
// Most tests set only req.Object. The default Operation is Create with only an Object,
// Delete with only an Old, and Update with both. Kind, Namespace and Name default to the
// object's, and the kind's name else to the Go type's. T need not be the handler's type: send an unstructured object to see what
// becomes of fields that the handler's type lacks.
func Admit[T any](ctx context.Context, h http.Handler, req admission.Request[T]) (Admitted[T], error) {
	var result Admitted[T]
	request, err := admissionRequest(&req)
	if err != nil {
		return result, err
	}
	response, err := sendAdmission(ctx, h, request)
	if err != nil {
		return result, err
	}
	result.Warnings = response.Warnings
	if !response.Allowed {
		status := *cmp.Or(response.Result, &metav1.Status{})
		status.Status, status.Code = metav1.StatusFailure, max(status.Code, http.StatusBadRequest) // as an API server does
		return result, &apierrors.StatusError{ErrStatus: status}
	}
	object := request.Object.Raw
	if result.Patch = response.Patch; len(result.Patch) > 0 {
		patch, err := jsonpatch.DecodePatch(result.Patch)
		if err == nil {
			object, err = patch.Apply(object)
		}
		if err != nil {
			return result, fmt.Errorf("applying the patch %s: %w", result.Patch, err)
		}
	}
	if len(object) == 0 {
		return result, nil
	}
	if err := kjson.UnmarshalCaseSensitivePreserveInts(object, &result.Object); err != nil {
		return result, fmt.Errorf("decoding the admitted object: %w", err)
	}
	return result, nil
}

func admissionRequest[T any](req *admission.Request[T]) (*admissionv1.AdmissionRequest, error) {
	var objects [2]runtime.RawExtension // the new one and the old one
	var identity metav1.PartialObjectMetadata
	for i, object := range [...]T{req.Object, req.Old} {
		data, err := json.Marshal(object)
		if err != nil {
			return nil, fmt.Errorf("encoding the object: %w", err)
		}
		if string(data) != "null" {
			objects[i].Raw = data
			_ = json.Unmarshal(data, &identity) // an object with bad metadata is the handler's to judge
		}
	}
	if t := reflect.TypeFor[T](); identity.Kind == "" && t.Kind() == reflect.Pointer {
		identity.Kind = t.Elem().Name() // a Go literal seldom fills in its TypeMeta
	}
	operation := admissionv1.Update
	switch {
	case objects[0].Raw == nil && objects[1].Raw == nil:
		return nil, errors.New("the request has neither an Object nor an Old")
	case objects[1].Raw == nil:
		operation = admissionv1.Create
	case objects[0].Raw == nil:
		operation = admissionv1.Delete
	}
	return &admissionv1.AdmissionRequest{
		UID: "webhooktest", Operation: cmp.Or(req.Operation, operation), Object: objects[0], OldObject: objects[1],
		Kind:      metav1.GroupVersionKind(cmp.Or(req.Kind, identity.GroupVersionKind())),
		Namespace: cmp.Or(req.Namespace, identity.Namespace), Name: cmp.Or(req.Name, identity.Name),
		SubResource: req.Subresource, UserInfo: req.User, DryRun: &req.DryRun,
	}, nil
}

func sendAdmission(ctx context.Context, h http.Handler, request *admissionv1.AdmissionRequest) (*admissionv1.AdmissionResponse, error) {
	review := admissionv1.AdmissionReview{Request: request}
	review.SetGroupVersionKind(admissionv1.SchemeGroupVersion.WithKind("AdmissionReview"))
	body, err := json.Marshal(review)
	if err != nil {
		return nil, err
	}
	r := httptest.NewRequestWithContext(ctx, http.MethodPost, "/", bytes.NewReader(body))
	r.Header.Set("Content-Type", "application/json")
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	if w.Code != http.StatusOK {
		return nil, fmt.Errorf("status %d: %s", w.Code, bytes.TrimSpace(w.Body.Bytes()))
	}
	var answer admissionv1.AdmissionReview
	if err := kjson.UnmarshalCaseSensitivePreserveInts(w.Body.Bytes(), &answer); err != nil {
		return nil, fmt.Errorf("decoding the answer: %w", err)
	}
	if answer.TypeMeta != review.TypeMeta || answer.Response == nil || answer.Response.UID != request.UID {
		return nil, fmt.Errorf("the answer is not an AdmissionReview with the request's uid: %.200s", w.Body.Bytes())
	}
	return answer.Response, nil
}
