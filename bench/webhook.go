package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	kruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	crconversion "sigs.k8s.io/controller-runtime/pkg/webhook/conversion"

	"github.com/setpoint/setpoint/webhook"
)

var _ = register("webhook", 40, func(_ context.Context, t *table) error {
	hub := schema.GroupVersionKind{Group: "bench.example", Version: "v1", Kind: "App"}
	spoke := webhook.Spoke("v1alpha1", webhookUp, webhookDown)
	lossy, err := webhook.NewHandler(hub, webhook.HandlerOptions{Lossy: true}, spoke)
	if err != nil {
		return err
	}
	// A webhook.Server gives a handler with default options such a key and such schemas.
	ours, err := webhook.NewHandler(hub, webhook.HandlerOptions{StatusKey: make([]byte, 32), Manifest: webhookManifest()}, spoke)
	if err != nil {
		return err
	}
	scheme := kruntime.NewScheme()
	scheme.AddKnownTypeWithName(hub, &webhookApp{})
	scheme.AddKnownTypeWithName(hub.GroupKind().WithVersion("v1alpha1"), &webhookOldApp{})
	theirs := crconversion.NewWebhookHandler(scheme, crconversion.NewRegistry())

	one, err := mediansOfEach(15, webhookDirect(ours, 1, 1000), webhookDirect(theirs, 1, 1000), webhookDirect(lossy, 1, 2000))
	if err != nil {
		return err
	}
	back, err := webhookRestore(ours, theirs)
	if err != nil {
		return err
	}
	overTLS, err := medians(7, webhookOverTLS(ours), webhookOverTLS(theirs))
	if err != nil {
		return err
	}
	many, err := mediansOfEach(3, webhookDirect(ours, 10000, 1), webhookDirect(theirs, 10000, 1), webhookDirect(ours, 1000, 10))
	if err != nil {
		return err
	}

	const peer = "controller-runtime"
	const rate, allocations, allocated = 0, 1, 2
	t.add(row{
		Work: "Reviews of one 2 KB object, saving a field that the peer loses", Unit: perSecond, Ours: one[0][rate],
		Peer: peer, Theirs: one[1][rate], Target: timesBetter(1), Headline: "Convert an object between versions",
	})
	t.add(row{Work: "The way back, restoring that field", Unit: perSecond, Ours: back[0], Peer: peer, Theirs: back[1], Target: timesBetter(1)})
	t.add(row{Work: "The first reviews with Lossy", Unit: perSecond, Ours: one[2][rate], Peer: peer, Theirs: one[1][rate], Target: timesBetter(2)})
	t.add(row{Work: "Allocations for one review with default options", Unit: countOf(""), Ours: one[0][allocations], Peer: peer, Theirs: one[1][allocations]})
	t.add(row{Work: "Those reviews over TLS, four clients in the process", Unit: perSecond, Ours: overTLS[0], Peer: peer, Theirs: overTLS[1]})
	t.add(row{Work: "One review of 10,000 objects", Unit: seconds, Ours: 10000 / many[0][rate], Peer: peer, Theirs: 10000 / many[1][rate]})
	t.add(row{Work: "Memory allocated for each of them", Unit: byteSize, Ours: many[0][allocated], Peer: peer, Theirs: many[1][allocated]})
	t.add(row{Work: "Time for each, over that in a review of 1,000", Unit: countOf("times"), Ours: many[2][rate] / many[0][rate], Target: atMost(1.5)})
	t.add(row{Work: "Memory for each, over that in a review of 1,000", Unit: countOf("times"), Ours: many[0][allocated] / many[2][allocated], Target: atMost(1.5)})
	return nil
})

// webhookReview returns a review of n objects, named by their places.
func webhookReview(n int) ([]byte, error) {
	var object bytes.Buffer
	if err := json.Compact(&object, []byte(webhookObject)); err != nil {
		return nil, err
	}
	objects := make([]string, n)
	for i := range objects {
		objects[i] = strings.Replace(object.String(), "NAME", fmt.Sprint("app-", i), 1)
	}
	return webhookReviewOf("v1alpha1", strings.Join(objects, ",")), nil
}

func webhookReviewOf(desiredVersion, objects string) []byte {
	return []byte(`{"kind":"ConversionReview","apiVersion":"apiextensions.k8s.io/v1","request":{"uid":"0c6d1f0e-52b7-4a83-b9c4-7e2f8a1d3b65",` +
		`"desiredAPIVersion":"bench.example/` + desiredVersion + `","objects":[` + objects +
		`]},"response":{"uid":"","convertedObjects":null,"result":{"metadata":{}}}}`)
}

func webhookCheck(answer []byte, n int) error {
	var review struct {
		Response struct{ ConvertedObjects []webhookOldApp }
	}
	if err := json.Unmarshal(answer, &review); err != nil || len(review.Response.ConvertedObjects) != n {
		return errors.Join(err, fmt.Errorf("not %d converted objects: %.300s", n, answer))
	}
	for i, o := range review.Response.ConvertedObjects {
		if o.APIVersion != "bench.example/v1alpha1" || o.Name != fmt.Sprint("app-", i) || len(o.ManagedFields) != 2 ||
			o.Spec.Count != 3 || len(o.Spec.Template.Spec.Containers) != 1 || len(o.Status.Conditions) != 1 {
			return fmt.Errorf("object %d is wrong: %+v", i, o)
		}
	}
	return nil
}

// webhookDirect calls the handler from one goroutine. Its figures are objects a
// second, and the allocations and allocated bytes for each object.
func webhookDirect(h http.Handler, objects, reviews int) func() ([]float64, error) {
	return func() ([]float64, error) {
		body, err := webhookReview(objects)
		if err != nil {
			return nil, err
		}
		var before, after runtime.MemStats
		w := httptest.NewRecorder()
		w.Body.Grow(2 * len(body))
		runtime.ReadMemStats(&before)
		elapsed, n := webhookRepeat(h, w, body, reviews), float64(objects*reviews)
		runtime.ReadMemStats(&after)
		return []float64{n / elapsed.Seconds(), float64(after.Mallocs-before.Mallocs) / n, float64(after.TotalAlloc-before.TotalAlloc) / n},
			webhookCheck(w.Body.Bytes(), objects)
	}
}

// webhookRepeat sends one review again and again, and leaves the last answer in w.
func webhookRepeat(h http.Handler, w *httptest.ResponseRecorder, body []byte, reviews int) time.Duration {
	reader := bytes.NewReader(body)
	request := httptest.NewRequest(http.MethodPost, "/convert", reader)
	request.Header.Set("Content-Type", "application/json")
	start := time.Now()
	for range reviews {
		reader.Reset(body)
		w.Body.Reset()
		h.ServeHTTP(w, request)
	}
	return time.Since(start)
}

// webhookOverTLS gives reviews a second on kept-alive HTTP/1.1 connections, as an
// API server uses to a Service. Both handlers get the same server.
func webhookOverTLS(h http.Handler) func() (float64, error) {
	const clients, each = 4, 750
	return func() (float64, error) {
		body, err := webhookReview(1)
		if err != nil {
			return 0, err
		}
		server := httptest.NewTLSServer(h)
		defer server.Close()
		client := server.Client()
		client.Transport.(*http.Transport).MaxIdleConnsPerHost = clients
		var g errgroup.Group
		start := time.Now()
		for range clients {
			g.Go(func() error {
				var answer bytes.Buffer
				for range each {
					response, err := client.Post(server.URL, "application/json", bytes.NewReader(body))
					if err != nil {
						return err
					}
					answer.Reset()
					_, err = io.Copy(&answer, response.Body)
					if err := errors.Join(err, response.Body.Close()); err != nil {
						return err
					}
				}
				return webhookCheck(answer.Bytes(), 1)
			})
		}
		err = g.Wait()
		return clients * each / time.Since(start).Seconds(), err
	}
}
