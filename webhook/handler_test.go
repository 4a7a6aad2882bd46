package webhook_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/ktesting"

	"github.com/setpoint/setpoint/internal/test/widget"
	"github.com/setpoint/setpoint/webhook"
	"github.com/setpoint/setpoint/webhook/internal/wire"
)

const v1, v1beta1, v1alpha1 = widget.Group + "/v1", widget.Group + "/v1beta1", widget.Group + "/v1alpha1"

func newHandler(t testing.TB, opts webhook.HandlerOptions) *webhook.Handler {
	h, err := widget.NewHandler(widget.Group, opts)
	require.NoError(t, err)
	return h
}

// downBy returns a handler with another converter to v1alpha1.
func downBy(t testing.TB, opts webhook.HandlerOptions, down func(*widget.V1, *widget.V1alpha1) error) *webhook.Handler {
	h, err := webhook.NewHandler(widget.Kind, opts, webhook.Spoke("v1alpha1", widget.Up, down))
	require.NoError(t, err)
	return h
}

func fixture(t testing.TB, name string) string {
	data, err := os.ReadFile("../testdata/webhook/" + name)
	require.NoError(t, err)
	return string(data)
}

func logged(t testing.TB) (context.Context, ktesting.Buffer) {
	logger := ktesting.NewLogger(ktesting.NopTL{}, ktesting.NewConfig(ktesting.BufferLogs(true)))
	return klog.NewContext(t.Context(), logger), logger.GetSink().(ktesting.Underlier).GetBuffer()
}

func item(apiVersion, spec string) string {
	return `{"apiVersion":"` + apiVersion + `","kind":"Widget","metadata":{"name":"w","namespace":"ns","uid":"1"},"spec":` + spec + `}`
}

func review(desired string, objects ...string) string {
	return `{"apiVersion":"apiextensions.k8s.io/v1","kind":"ConversionReview","request":{"uid":"u","desiredAPIVersion":"` +
		desired + `","objects":[` + strings.Join(objects, ",") + `]}}`
}

func post(ctx context.Context, h http.Handler, body string) *httptest.ResponseRecorder {
	r := httptest.NewRequestWithContext(ctx, http.MethodPost, "/", strings.NewReader(body))
	r.Header.Set("Content-Type", "application/json")
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w
}

type response struct {
	UID              string
	Result           metav1.Status
	ConvertedObjects []json.RawMessage
}

func decode(t testing.TB, w *httptest.ResponseRecorder) response {
	t.Helper()
	require.Equal(t, http.StatusOK, w.Code, "%.300s", w.Body)
	var answer struct {
		metav1.TypeMeta
		Response response
	}
	require.NoError(t, json.Unmarshal(w.Body.Bytes(), &answer))
	require.Equal(t, metav1.TypeMeta{APIVersion: "apiextensions.k8s.io/v1", Kind: "ConversionReview"}, answer.TypeMeta)
	return answer.Response
}

func converted(t testing.TB, h http.Handler, desired, object string) string {
	t.Helper()
	got := decode(t, post(t.Context(), h, review(desired, object)))
	require.Equal(t, "Success", got.Result.Status, got.Result.Message)
	require.Len(t, got.ConvertedObjects, 1)
	return string(got.ConvertedObjects[0])
}

func failure(t testing.TB, h http.Handler, body string) string {
	t.Helper()
	ctx, _ := logged(t)
	got := decode(t, post(ctx, h, body))
	assert.Equal(t, "u", got.UID)
	assert.Equal(t, "Failure", got.Result.Status)
	assert.Empty(t, got.ConvertedObjects)
	return got.Result.Message
}

func TestTheGoldenReviewConvertsWithItsMetadataUntouched(t *testing.T) {
	golden := fixture(t, "review.json")
	var sent struct {
		Request struct {
			UID     string
			Objects []struct{ Metadata json.RawMessage }
		}
	}
	require.NoError(t, json.Unmarshal([]byte(golden), &sent))
	metadata := string(sent.Request.Objects[0].Metadata)
	require.Contains(t, metadata, "managedFields")

	const spec = `"spec":{"count":9007199254740993,"ports":[80],"tlsSecret":"s"}`
	h := newHandler(t, webhook.HandlerOptions{Lossy: true})
	require.Less(t, len(golden), wire.SmallBody)
	for _, body := range []string{golden, golden + padding} {
		got := decode(t, post(t.Context(), h, body))
		assert.Equal(t, sent.Request.UID, got.UID)
		assert.JSONEq(t, `{"apiVersion":"`+v1alpha1+`","kind":"Widget","metadata":`+metadata+`,`+spec+`}`, string(got.ConvertedObjects[0]))
		assert.Contains(t, string(got.ConvertedObjects[0]), spec, "digit for digit")
	}
}

// padding makes a review too long to be read into a reused buffer.
var padding = strings.Repeat(" ", wire.SmallBody)

func TestALongReviewGetsTheSameAnswerAsAShortOne(t *testing.T) {
	h := newHandler(t, webhook.HandlerOptions{})
	ctx, _ := logged(t)
	good := item(v1, `{"size":1},"status":{"phase":"Ready"}`)
	for _, body := range []string{
		review(v1alpha1, good),
		review(v1alpha1, item(v1beta1, rich)),
		review(widget.Group+"/v9", good),
		review(v1, good),
		review(v1alpha1, good, good),
		review(v1alpha1, good, "null"),
		review(v1alpha1, item(v1, "null")),
		review(v1alpha1, item(v1, `{},"data":{}`)),
		review(v1alpha1, strings.Replace(good, `"uid":"1"`, `"future":1`, 1)),
		review(v1beta1, `{"metadata":{"ownerReferences":[{"apiVersion":"`+v1+`"}]},"apiVersion":"`+v1alpha1+`","kind":"Widget","spec":{"size":1}}`),
	} {
		assert.JSONEq(t, post(ctx, h, body+padding).Body.String(), post(ctx, h, body).Body.String(), body)
	}
}

type selfDecoding struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              widget.Spec `json:"spec"`
}

func (*selfDecoding) UnmarshalJSON([]byte) error { panic("decoded by its own method") }

func TestATypesOwnDecoderIsUsedAndItsPanicCaught(t *testing.T) {
	h, err := webhook.NewHandler(widget.Kind, webhook.HandlerOptions{},
		webhook.Spoke("v1alpha1", func(*selfDecoding, *widget.V1) error { return nil }, func(*widget.V1, *selfDecoding) error { return nil }))
	require.NoError(t, err)
	assert.Contains(t, failure(t, h, review(v1, item(v1alpha1, "{}"))), "panicked: decoded by its own method")
}

func TestConcurrentReviewsKeepToThemselves(t *testing.T) {
	h := newHandler(t, webhook.HandlerOptions{})
	var wg sync.WaitGroup
	for client := range 8 {
		wg.Go(func() {
			for i := range 200 {
				n := fmt.Sprint(1 + client*1000 + i)
				assert.Contains(t, post(t.Context(), h, review(v1alpha1, item(v1, `{"size":`+n+`}`))).Body.String(), item(v1alpha1, `{"count":`+n+`}`))
			}
		})
	}
	wg.Wait()
}

func TestAnyVersionConvertsToAnyOther(t *testing.T) {
	h := newHandler(t, webhook.HandlerOptions{})
	specs := map[string]string{v1: `{"size":3}`, v1beta1: `{"size":3}`, v1alpha1: `{"count":3}`}
	for to, want := range specs {
		var mixed []string
		for from, spec := range specs {
			mixed = append(mixed, item(from, spec))
		}
		got := decode(t, post(t.Context(), h, review(to, mixed...)))
		require.Len(t, got.ConvertedObjects, 3)
		for _, object := range got.ConvertedObjects {
			assert.Equal(t, item(to, want), string(object))
		}
	}
}

func TestTheSpellingOfTheJSONDoesNotMatter(t *testing.T) {
	var indented bytes.Buffer
	require.NoError(t, json.Indent(&indented, []byte(`{"response":{},"request":{"objects":[{"sp\u0065c":{"size":3,"Size":4},"metadata":{"name":"é\"","future":[1]},
		"kind":"Widget","apiVersion":"`+v1+`"}],"desiredAPIVersion":"`+v1alpha1+`","uid":"\u0001<é"},"kind":"ConversionReview","apiVersion":"apiextensions.k8s.io/v1"}`), "\r", "\t"))
	ctx, log := logged(t)
	got := decode(t, post(ctx, newHandler(t, webhook.HandlerOptions{Lossy: true}), indented.String()+"\n"))
	assert.Equal(t, "\x01<é", got.UID)
	assert.JSONEq(t, `{"apiVersion":"`+v1alpha1+`","kind":"Widget","metadata":{"name":"é\"","future":[1]},"spec":{"count":3}}`, string(got.ConvertedObjects[0]))
	assert.Contains(t, log.String(), `unknown field \"spec.Size\"`, "a dropped field is not silent")
}

func TestPartialObjectsConvert(t *testing.T) {
	for _, preserve := range []bool{false, true} {
		h := newHandler(t, webhook.HandlerOptions{Lossy: !preserve})
		for _, rest := range []string{``, `,"metadata":null`, `,"metadata":{},"spec":null`, `,"spec":{}`} {
			assert.Equal(t, `{"apiVersion":"`+v1alpha1+`","kind":"Widget","metadata":{}}`, converted(t, h, v1alpha1, `{"apiVersion":"`+v1+`","kind":"Widget"`+rest+`}`))
		}
		assert.Equal(t, "Success", decode(t, post(t.Context(), h, review(v1))).Result.Status)
	}
}

func TestIntegersStayExactInUntypedFields(t *testing.T) {
	type loose struct {
		metav1.TypeMeta   `json:",inline"`
		metav1.ObjectMeta `json:"metadata,omitzero"`
		Spec              any `json:"spec"`
	}
	same := func(in, out *loose) error { out.Spec = in.Spec; return nil }
	h, err := webhook.NewHandler(widget.Kind, webhook.HandlerOptions{}, webhook.Spoke("v1alpha1", same, same))
	require.NoError(t, err)
	const spec = `{"n":[9223372036854775807,-9007199254740993,0.5]}`
	assert.Equal(t, item(v1, spec), converted(t, h, v1, item(v1alpha1, spec)))
}

func TestAConverterMayEditOnlyLabelsAndAnnotations(t *testing.T) {
	h := downBy(t, webhook.HandlerOptions{}, func(in *widget.V1, out *widget.V1alpha1) error {
		in.Annotations["not"] = "on out"
		out.Labels, out.Annotations["from"], out.Finalizers = nil, in.Name, nil
		return nil
	})
	assert.JSONEq(t, `{"apiVersion":"`+v1alpha1+`","kind":"Widget","metadata":{"name":"w","annotations":{"a":"b","from":"w"},"finalizers":["f"],"managedFields":[{}]}}`,
		converted(t, h, v1alpha1, `{"apiVersion":"`+v1+`","kind":"Widget","metadata":{"name":"w","labels":{"a":"b"},"annotations":{"a":"b"},"finalizers":["f"],"managedFields":[{}]}}`))
}

func TestAConvertersFaultNamesTheObjectAndBothVersions(t *testing.T) {
	for want, fault := range map[string]func(*widget.V1alpha1) error{
		"no way":                             func(*widget.V1alpha1) error { return errors.New("no way") },
		"panicked: oops":                     func(*widget.V1alpha1) error { panic("oops") },
		`metadata.name from "w" to "x"`:      func(o *widget.V1alpha1) error { o.Name = "x"; return nil },
		`metadata.namespace from "ns" to ""`: func(o *widget.V1alpha1) error { o.Namespace = ""; return nil },
		`metadata.uid from "1" to "2"`:       func(o *widget.V1alpha1) error { o.UID = "2"; return nil },
		"metadata.labels: Invalid value":     func(o *widget.V1alpha1) error { o.Labels = map[string]string{"a b": ""}; return nil },
		"metadata.annotations: Invalid":      func(o *widget.V1alpha1) error { o.Annotations = map[string]string{"a b": ""}; return nil },
	} {
		for _, preserve := range []bool{false, true} {
			h := downBy(t, webhook.HandlerOptions{Lossy: !preserve}, func(in *widget.V1, out *widget.V1alpha1) error {
				if in.Name != "w" {
					return nil
				}
				return fault(out)
			})
			fine := strings.Replace(item(v1, "{}"), `"w"`, `"fine"`, 1)
			got := failure(t, h, review(v1alpha1, fine, item(v1, "{}")))
			assert.Contains(t, got, "cannot convert Widget ns/w from "+v1+" to "+v1alpha1+": ")
			assert.Contains(t, got, want)
			converted(t, h, v1alpha1, fine)
		}
	}
}

func TestBadObjectsGetAFailure(t *testing.T) {
	h, good := newHandler(t, webhook.HandlerOptions{}), item(v1, "{}")
	for want, body := range map[string]string{
		`unknown version "` + widget.Group + `/v9"; this handler has ` + v1:       review(widget.Group+"/v9", good),
		`Widget ns/w from ` + widget.Group + `/v0 to ` + v1 + `: unknown version`: review(v1, item(widget.Group+"/v0", "{}")),
		"Gadget ns/w from":                          review(v1alpha1, strings.Replace(good, "Widget", "Gadget", 1)),
		"converts only Widget." + widget.Group:      review("other.example/v1", good),
		"request.objects[1] is not an object: null": review(v1alpha1, good, "null", good, "3"),
		"request.objects[0] is not an object: [1]":  review(v1alpha1, "[1]"),
		"has no apiVersion or no kind":              review(v1alpha1, "{}"),
		"has an invalid metadata":                   review(v1alpha1, strings.Replace(good, `"uid":"1"`, `"labels":{"a":1}`, 1)),
		"has an invalid kind":                       review(v1alpha1, `{"kind":7}`),
		"spec.size of type int64":                   review(v1alpha1, item(v1, `{"size":"big"}`)),
		"Widget ns/w-* from":                        review(v1alpha1, strings.Replace(item(v1, "3"), `"name":"w"`, `"generateName":"w-"`, 1)),
		"xxxxxxxx":                                  review(strings.Repeat("x", 1<<20), good),
	} {
		got := failure(t, h, body)
		assert.Contains(t, got, want)
		assert.LessOrEqual(t, len(got), 2000)
	}
}

func TestWhatIsNoReviewGetsA400(t *testing.T) {
	h, good := newHandler(t, webhook.HandlerOptions{}), review(v1alpha1, item(v1, `{"ports":[{"number":1}]}`))
	ctx, log := logged(t)
	for want, body := range map[string]string{
		"the body is empty":              "",
		"invalid character 'h'":          "hello",
		"the body is not a JSON object":  "[]",
		`got apiVersion "" and kind ""`:  "{}",
		`"apiextensions.k8s.io/v1beta1"`: strings.Replace(good, "k8s.io/v1", "k8s.io/v1beta1", 1),
		"request is not a JSON object":   `{"request":null}`,
		"objects is not a JSON array":    `{"request":{"objects":{}}}`,
		"request.uid: ":                  `{"request":{"uid":1}}`,
		"are required":                   review(""),
		"more data after":                good + "{}",
		"exceeded max depth":             review(v1alpha1, item(v1, strings.Repeat("[", 1<<20))),
		"expecting ':'":                  review(v1alpha1, `{"spec" 1}`),
	} {
		w := post(ctx, h, body)
		assert.Equal(t, http.StatusBadRequest, w.Code, want)
		assert.Contains(t, w.Body.String(), want)
		assert.Equal(t, "text/plain; charset=utf-8", w.Header().Get("Content-Type"))
	}
	for n := 1; n < len(good); n++ {
		w := post(ctx, h, good[:n])
		require.Equal(t, http.StatusBadRequest, w.Code, good[:n])
		require.Contains(t, w.Body.String(), "cut short", good[:n])
	}
	assert.Less(t, len(log.Data()), 20, "a client cannot flood the log")
}

func TestTheRequestIsCheckedBeforeItsBody(t *testing.T) {
	h := newHandler(t, webhook.HandlerOptions{MaxBodyBytes: 1000})
	unread := iotest.ErrReader(errors.New("was read"))
	ctx, _ := logged(t)
	for _, c := range []struct {
		method, contentType string
		length              int64
		body                io.Reader
		code                int
		want                string
	}{
		{"GET", "application/json", 1, unread, 405, "must be POST"},
		{"POST", "application/yaml", 1, unread, 415, `not "application/yaml"`},
		{"POST", "application/json", 1001, unread, 413, "limit of 1000 bytes"},
		{"POST", "application/json", -1, io.MultiReader(strings.NewReader(strings.Repeat(" ", 2000)), unread), 413, "limit of 1000 bytes"},
		{"POST", "application/json", 10, iotest.ErrReader(os.ErrDeadlineExceeded), 408, "timed out"},
		{"POST", "Application/JSON; charset=utf-8", -1, strings.NewReader(review(v1)), 200, "Success"},
	} {
		r, w := httptest.NewRequestWithContext(ctx, c.method, "/", c.body), httptest.NewRecorder()
		r.ContentLength = c.length
		r.Header.Set("Content-Type", c.contentType)
		h.ServeHTTP(w, r)
		assert.Equal(t, c.code, w.Code)
		assert.Contains(t, w.Body.String(), c.want)
	}
}

func TestALargeReviewConvertsInOrderAndInLinearMemory(t *testing.T) {
	h := newHandler(t, webhook.HandlerOptions{})
	allocatedEach := func(n int) float64 {
		objects := make([]string, n)
		for i := range objects {
			objects[i] = item(v1, fmt.Sprintf(`{"size":%d}`, 10000+i))
		}
		body := review(v1alpha1, objects...)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		w := post(t.Context(), h, body)
		runtime.ReadMemStats(&after)
		got := decode(t, w).ConvertedObjects
		require.Len(t, got, n)
		for i := range got {
			require.Equal(t, item(v1alpha1, fmt.Sprintf(`{"count":%d}`, 10000+i)), string(got[i]))
		}
		return float64(after.TotalAlloc-before.TotalAlloc) / float64(n)
	}
	assert.Less(t, allocatedEach(10000), 1.5*allocatedEach(500))
}

func TestOnReviewHearsOfEveryRequest(t *testing.T) {
	var got []webhook.Result
	h := downBy(t, webhook.HandlerOptions{Lossy: true, OnReview: func(r webhook.Result) { got = append(got, r) }},
		func(in *widget.V1, _ *widget.V1alpha1) error { _ = in.Spec.TLS.Secret; return nil })
	ctx, log := logged(t)
	for _, body := range []string{review(v1, item(v1alpha1, "{}"), item(v1, "{}")), review(v1alpha1, item(v1, "{}")), "{"} {
		post(ctx, h, body)
	}
	var lines []string
	for _, r := range got {
		lines = append(lines, fmt.Sprint(r.Kind.Kind, " ", r.Objects, r.Code, r.Err != nil, r.Panicked, r.Duration > 0))
	}
	assert.Equal(t, []string{"Widget 2 200 false false true", "Widget 1 200 true true true", "Widget 0 400 true false true"}, lines)
	assert.Contains(t, log.String(), "TestOnReviewHearsOfEveryRequest", "the panic's stack is logged")
}

func TestNewHandlerNamesABadArgument(t *testing.T) {
	type indirect struct {
		metav1.TypeMeta
		*metav1.ObjectMeta
	}
	type versions = []webhook.Version[*widget.V1]
	good := webhook.Spoke("v1alpha1", widget.Up, widget.Down)
	for want, spokes := range map[string]versions{
		"given twice":          {good, good},
		`version "v1" of`:      {webhook.Spoke("v1", widget.Up, widget.Down)},
		"not a version's name": {webhook.Spoke(v1alpha1, widget.Up, widget.Down)},
		"function is nil":      {webhook.Spoke("v2", widget.Up, nil)},
		"embeds TypeMeta and":  {webhook.Spoke("v2", func(*indirect, *widget.V1) error { return nil }, func(*widget.V1, *indirect) error { return nil })},
	} {
		_, err := webhook.NewHandler(widget.Kind, webhook.HandlerOptions{}, spokes...)
		assert.ErrorContains(t, err, want)
	}
	_, err := widget.NewHandler("", webhook.HandlerOptions{})
	assert.ErrorContains(t, err, "needs a group")
	_, err = widget.NewHandler(widget.Group, webhook.HandlerOptions{MaxBodyBytes: -1})
	assert.ErrorContains(t, err, "MaxBodyBytes")
}

func FuzzHandler(f *testing.F) {
	f.Add(fixture(f, "review.json"))
	f.Add(review(v1, fixture(f, "preserved-v1.json"), item(v1beta1, `{"tls":{}}`)))
	f.Add(review(v1beta1, "null", `{"metadata":3}`))
	f.Add(review(v1beta1, item(v1alpha1, `{"ports":[1],"legacy":"\ud800"}`))[:150])
	handlers := []http.Handler{newHandler(f, webhook.HandlerOptions{}), newHandler(f, webhook.HandlerOptions{}), reviewBy(f, relabel)}
	f.Fuzz(func(t *testing.T, body string) {
		ctx, _ := logged(t)
		for _, h := range handlers {
			w := post(ctx, h, body)
			if w.Code == http.StatusBadRequest {
				require.NotEmpty(t, w.Body.String())
				continue
			}
			require.True(t, json.Valid([]byte(body)), "accepted what is not JSON")
			got := decode(t, w)
			require.NotEmpty(t, got.UID)
			require.NotContains(t, got.Result.Message, "converter panicked")
			require.Equal(t, got.Result.Status == "Success", got.Result.Message == "")
			for _, object := range got.ConvertedObjects {
				require.Regexp(t, `^{"apiVersion":"`+widget.Group+`/.+?","kind":"Widget","metadata":{`, string(object))
			}
		}
	})
}
