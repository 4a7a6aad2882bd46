package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	kruntime "k8s.io/apimachinery/pkg/runtime"
	cradmission "sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/setpoint/setpoint/webhook/admission"
)

var _ = register("admission", 45, func(_ context.Context, t *table) error {
	scheme := kruntime.NewScheme()
	if err := corev1.AddToScheme(scheme); err != nil {
		return err
	}
	type request = admission.Request[*corev1.Pod]
	defaulter := func(d admissionDefaulter) [2]http.Handler {
		return [2]http.Handler{
			admission.Default(func(ctx context.Context, req *request) error { return d.Default(ctx, req.Object) }),
			cradmission.WithDefaulter[*corev1.Pod](scheme, d),
		}
	}
	validator := [2]http.Handler{
		admission.Validate(func(_ context.Context, req *request) error { return admissionCheckImages(req.Object) }),
		cradmission.WithValidator[*corev1.Pod](scheme, admissionValidator{}),
	}

	const peer = "controller-runtime"
	const rate, allocations = 0, 1
	for _, c := range []struct {
		work, headline string
		handlers       [2]http.Handler
		operations     int // in the patch
		target         target
	}{
		{"Default a 5 KB Pod: a label and two limits", "Default a Pod", defaulter(admissionSetLimits), 3, timesBetter(2)},
		{"Default that Pod, with nothing to change", "", defaulter(func(*corev1.Pod) {}), 0, timesBetter(2)},
		{"Validate that Pod", "", validator, 0, timesBetter(2)},
	} {
		m, err := mediansOfEach(15, admissionDirect(c.handlers[0], c.operations), admissionDirect(c.handlers[1], c.operations))
		if err != nil {
			return fmt.Errorf("%s: %w", c.work, err)
		}
		t.add(row{Work: c.work, Unit: perSecond, Ours: m[0][rate], Peer: peer, Theirs: m[1][rate], Target: c.target, Headline: c.headline})
		if c.operations > 0 {
			t.add(row{Work: "Allocations for one such review", Unit: countOf(""), Ours: m[0][allocations], Peer: peer, Theirs: m[1][allocations]})
		}
	}
	return nil
})

// admissionSetLimits labels the Pod, and gives each container a CPU limit.
func admissionSetLimits(pod *corev1.Pod) {
	pod.Labels["shop.example/limited"] = "true"
	for i := range pod.Spec.Containers {
		resources := &pod.Spec.Containers[i].Resources
		if resources.Limits == nil {
			resources.Limits = corev1.ResourceList{}
		}
		resources.Limits[corev1.ResourceCPU] = resource.MustParse("2")
	}
}

func admissionCheckImages(pod *corev1.Pod) error {
	if len(pod.Spec.Containers) != 2 {
		return errors.New("the Pod was not decoded")
	}
	for _, c := range pod.Spec.Containers {
		if !strings.HasPrefix(c.Image, "registry.example/") {
			return errors.New("an image is from another registry")
		}
	}
	return nil
}

// admissionDefaulter and admissionValidator give the same functions the peer's interfaces.
type admissionDefaulter func(*corev1.Pod)

func (d admissionDefaulter) Default(_ context.Context, pod *corev1.Pod) error { d(pod); return nil }

type admissionValidator struct {
	cradmission.Validator[*corev1.Pod] // only creates are sent
}

func (admissionValidator) ValidateCreate(_ context.Context, pod *corev1.Pod) (cradmission.Warnings, error) {
	return nil, admissionCheckImages(pod)
}

const admissionReview = `{"kind":"AdmissionReview","apiVersion":"admission.k8s.io/v1","request":{"uid":"0c6d1f0e-52b7-4a83-b9c4-7e2f8a1d3b65",
"kind":{"group":"","version":"v1","kind":"Pod"},"resource":{"group":"","version":"v1","resource":"pods"},
"requestKind":{"group":"","version":"v1","kind":"Pod"},"requestResource":{"group":"","version":"v1","resource":"pods"},"namespace":"shop","operation":"CREATE",
"userInfo":{"username":"system:serviceaccount:kube-system:replicaset-controller","uid":"7e2f8a1d-52b7-4a83-b9c4-3b650c6d1f0e",
"groups":["system:serviceaccounts","system:serviceaccounts:kube-system","system:authenticated"]},
"object":` + admissionPod + `,"oldObject":null,"dryRun":false,"options":{"kind":"CreateOptions","apiVersion":"meta.k8s.io/v1"}}}`

// admissionDirect calls the handler from one goroutine. Its figures are reviews a
// second, and the allocations for each.
func admissionDirect(h http.Handler, operations int) func() ([]float64, error) {
	return func() ([]float64, error) {
		var body bytes.Buffer
		if err := json.Compact(&body, []byte(admissionReview)); err != nil {
			return nil, err
		}
		const reviews = 400
		figures, answer := admissionTime(h, body.Bytes(), reviews)
		var review admissionv1.AdmissionReview
		var patch []json.RawMessage
		if json.Unmarshal(answer, &review) != nil || review.Response == nil || !review.Response.Allowed {
			return nil, fmt.Errorf("not allowed: %.300s", answer)
		}
		_ = json.Unmarshal(review.Response.Patch, &patch) // the count below shows a failure
		if len(patch) != operations {
			return nil, fmt.Errorf("the patch does not have %d operations: %s", operations, review.Response.Patch)
		}
		return figures, nil
	}
}

// admissionTime returns reviews a second, the allocations for each, and the last answer.
func admissionTime(h http.Handler, body []byte, reviews int) (figures []float64, answer []byte) {
	reader, w := bytes.NewReader(body), httptest.NewRecorder()
	request := httptest.NewRequest(http.MethodPost, "/admit", reader)
	request.Header.Set("Content-Type", "application/json")
	mallocs := func() float64 {
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return float64(stats.Mallocs)
	}
	before, start := mallocs(), time.Now()
	for range reviews {
		reader.Reset(body)
		w.Body.Reset()
		h.ServeHTTP(w, request)
	}
	elapsed := time.Since(start)
	return []float64{float64(reviews) / elapsed.Seconds(), (mallocs() - before) / float64(reviews)}, w.Body.Bytes()
}
