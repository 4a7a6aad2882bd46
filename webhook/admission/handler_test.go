package admission_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/ktesting"
	kjson "sigs.k8s.io/json"

	"github.com/setpoint/setpoint/webhook/admission"
)

type podRequest = admission.Request[*corev1.Pod]

const aPod = `{"apiVersion":"v1","kind":"Pod","metadata":{"name":"till"}}`

func review(operation, object, old string) string {
	return `{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","request":{"uid":"u1","kind":{"version":"v1","kind":"Pod"},` +
		`"namespace":"shop","name":"till","operation":"` + operation + `","object": ` + object + `,"oldObject":` + old + `,"dryRun":false}}`
}

func post(ctx context.Context, h http.Handler, body string) *httptest.ResponseRecorder {
	r := httptest.NewRequestWithContext(ctx, http.MethodPost, "/", strings.NewReader(body))
	r.Header.Set("Content-Type", "application/json")
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w
}

func answerOf(t testing.TB, w *httptest.ResponseRecorder) *admissionv1.AdmissionResponse {
	t.Helper()
	require.Equal(t, http.StatusOK, w.Code, "%.300s", w.Body)
	var answer admissionv1.AdmissionReview
	require.NoError(t, json.Unmarshal(w.Body.Bytes(), &answer))
	require.NotNil(t, answer.Response)
	return answer.Response
}

func logged(t testing.TB) (context.Context, ktesting.Buffer) {
	logger := ktesting.NewLogger(ktesting.NopTL{}, ktesting.NewConfig(ktesting.BufferLogs(true)))
	return klog.NewContext(t.Context(), logger), logger.GetSink().(ktesting.Underlier).GetBuffer()
}

func validator(fn func(*podRequest) error) http.Handler {
	return admission.Validate(func(_ context.Context, req *podRequest) error { return fn(req) })
}

func defaulter(fn func(*podRequest) error) http.Handler {
	return admission.Default(func(_ context.Context, req *podRequest) error { return fn(req) })
}

func rename(req *podRequest) error { req.Object.Name = "other"; return nil }

func TestTheFunctionSeesTheWholeRequest(t *testing.T) {
	var got podRequest
	h := validator(func(req *podRequest) error { got = *req; return nil })
	pod := func(name string) *corev1.Pod { return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}} }

	post(t.Context(), h, `{"kind":"AdmissionReview","apiVersion":"admission.k8s.io/v1","request":{"oldObject":{"metadata":{"name":"old"}},
		"uid":"u","kind":{"group":"","version":"v1","kind":"Pod"},"subResource":"status","name":"till","namespace":"shop","operation":"UPDATE",
		"userInfo":{"username":"ann","groups":["staff"]},"object":{"metadata":{"name":"new"}},"dryRun":true,"options":{}}}`)
	assert.Equal(t, podRequest{
		Object: pod("new"), Old: pod("old"), Operation: admissionv1.Update, Kind: schema.GroupVersionKind{Version: "v1", Kind: "Pod"},
		Namespace: "shop", Name: "till", Subresource: "status", User: authenticationv1.UserInfo{Username: "ann", Groups: []string{"staff"}}, DryRun: true,
	}, got)

	post(t.Context(), h, review("CREATE", aPod, "null"))
	assert.Nil(t, got.Old)
	post(t.Context(), h, strings.Replace(review("DELETE", "null", aPod), `"name":"till",`, "", 1))
	assert.Nil(t, got.Object)
	assert.Equal(t, "till", got.Name, "a delete of a collection names no object")
}

func TestTheAnswerFollowsTheProtocol(t *testing.T) {
	const allowed = `{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{"uid":"u1","allowed":true}}`
	create := review("CREATE", aPod, "null")
	assert.JSONEq(t, allowed, post(t.Context(), validator(rename), create).Body.String(), "a validator never patches")
	assert.JSONEq(t, allowed, post(t.Context(), defaulter(func(*podRequest) error { return nil }), create).Body.String())
	assert.JSONEq(t, allowed, post(t.Context(), defaulter(rename), review("DELETE", "null", aPod)).Body.String())
	beta := strings.NewReplacer("k8s.io/v1", "k8s.io/v1beta1")
	assert.JSONEq(t, beta.Replace(allowed), post(t.Context(), validator(rename), beta.Replace(create)).Body.String())

	answer := answerOf(t, post(t.Context(), defaulter(func(req *podRequest) error {
		req.Object = req.Object.DeepCopy() // the function may replace the object
		return rename(req)
	}), create))
	assert.Equal(t, new(admissionv1.PatchTypeJSONPatch), answer.PatchType)
	assert.JSONEq(t, `[{"op":"add","path":"/metadata/name","value":"other"}]`, string(answer.Patch))
}

func TestAnErrorDeniesAndAStatusKeepsItsCodeAndCauses(t *testing.T) {
	invalid := apierrors.NewInvalid(schema.GroupKind{Kind: "Pod"}, "till", field.ErrorList{field.Required(field.NewPath("spec", "a"), "")})
	wrapped := invalid.Status()
	wrapped.Message = "checking: " + wrapped.Message
	for _, tc := range []struct {
		err  error
		want metav1.Status
	}{
		{errors.New("no \"<pods>\"\n"), metav1.Status{Status: "Failure", Code: 403, Reason: "Forbidden", Message: "no \"<pods>\"\n"}}, //nolint:revive // the newline is the point
		{invalid, invalid.Status()},
		{fmt.Errorf("checking: %w", invalid), wrapped},
	} {
		ctx, log := logged(t)
		answer := answerOf(t, post(ctx, defaulter(func(req *podRequest) error {
			req.Warn("two\r\nlines")
			req.Warn("\n")
			_ = rename(req)
			return tc.err
		}), review("CREATE", aPod, "null")))
		assert.Equal(t, &admissionv1.AdmissionResponse{UID: "u1", Result: &tc.want, Warnings: []string{"two lines"}}, answer)
		assert.Empty(t, log.String(), "a denial is no failure")
	}
}

type brokenJSON struct{}

func (*brokenJSON) MarshalJSON() ([]byte, error) { panic("in MarshalJSON") }

func TestAFailureDeniesNamesTheObjectAndIsLogged(t *testing.T) {
	create, ok := review("CREATE", aPod, "null"), validator(func(*podRequest) error { return nil })
	for want, tc := range map[string]struct {
		handler http.Handler
		body    string
		code    int32
	}{
		"panicked: oops":           {validator(func(*podRequest) error { panic("oops") }), create, 500},
		"nil pointer":              {validator(func(*podRequest) error { return (*apierrors.StatusError)(nil) }), create, 500},
		"invalid memory address":   {admission.Validate[*corev1.Pod](nil), create, 500},
		"in MarshalJSON":           {admission.Default(func(context.Context, *admission.Request[*brokenJSON]) error { return nil }), create, 500},
		"JSON object, not as null": {defaulter(func(req *podRequest) error { req.Object = nil; return nil }), create, 500},

		"the object does not fit *v1.Pod":     {ok, review("CREATE", `{"spec":{"containers":7}}`, "null"), 400},
		"the old object does not fit *v1.Pod": {ok, review("UPDATE", aPod, `[]`), 400},
		"limit for one object is 8 MiB":       {ok, review("CREATE", `{"x":"`+strings.Repeat("x", 8<<20)+`"}`, "null"), 400},
		"more ownerReferences than":           {ok, review("DELETE", "null", `{"metadata":{"ownerReferences":[`+strings.Repeat("{},", 1<<16)+`{}]}}`), 400},
	} {
		ctx, log := logged(t)
		answer := answerOf(t, post(ctx, tc.handler, tc.body))
		require.False(t, answer.Allowed, want)
		assert.Equal(t, tc.code, answer.Result.Code, want)
		assert.Contains(t, answer.Result.Message, "cannot admit Pod shop/till: ")
		assert.Contains(t, answer.Result.Message, want)
		assert.NotContains(t, answer.Result.Message, "goroutine")
		assert.Contains(t, log.String(), want)
		assert.Equal(t, strings.Contains(answer.Result.Message, "panicked"), strings.Contains(log.String(), "goroutine"), "the log has a panic's stack")
	}
}

func TestWhatIsNoReviewGetsA4xxThatSaysWhy(t *testing.T) {
	h := validator(func(*podRequest) error { t.Error("the function was called"); return nil })
	create := review("CREATE", aPod, "null")
	for want, body := range map[string]string{
		"the body is empty":          "",
		"cut short":                  create[:len(create)-30],
		"more data after":            create + create,
		"invalid character '['":      "[]",
		`kind "ConversionReview"`:    strings.Replace(create, "AdmissionReview", "ConversionReview", 1),
		`"admission.k8s.io/v2"`:      strings.Replace(create, "k8s.io/v1", "k8s.io/v2", 1),
		"request.uid is required":    `{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","request":null}`,
		"request.dryRun":             strings.Replace(create, "false", `"no"`, 1),
		`operation "PATCH" is not`:   review("PATCH", aPod, "null"),
		"request.object is required": review("UPDATE", "null", aPod),
		"an object twice":            review("CREATE", aPod+`,"object":`+aPod, "null"),
		"max depth":                  review("CREATE", strings.Repeat("[", 10_001), "null"),
	} {
		w := post(t.Context(), h, body)
		assert.Equal(t, http.StatusBadRequest, w.Code, want)
		assert.Contains(t, w.Body.String(), want)
	}
	for want, spoil := range map[int]func(*http.Request){
		http.StatusMethodNotAllowed:      func(r *http.Request) { r.Method = http.MethodGet },
		http.StatusUnsupportedMediaType:  func(r *http.Request) { r.Header.Set("Content-Type", "text/plain") },
		http.StatusRequestEntityTooLarge: func(r *http.Request) { r.ContentLength = 17<<20 + 1 },
	} {
		r, w := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(create)), httptest.NewRecorder()
		r.Header.Set("Content-Type", "application/json")
		spoil(r)
		h.ServeHTTP(w, r)
		assert.Equal(t, want, w.Code)
	}
}

func TestAClientCannotFloodTheLog(t *testing.T) {
	ctx, log := logged(t)
	h := validator(rename)
	for range 200 {
		post(ctx, h, "{")
	}
	assert.InDelta(t, 12, strings.Count(log.String(), "Admission request failed"), 2)
}

// The oracle is the API's own type, decoded by encoding/json's rules.
func FuzzReview(f *testing.F) {
	f.Add(review("CREATE", aPod, "null"))
	f.Add(review("UPDATE", `{"spec":7}`, aPod))
	f.Add(review("DELETE", "null", aPod))
	h := defaulter(rename)
	f.Fuzz(func(t *testing.T, body string) {
		ctx, _ := logged(t)
		w := post(ctx, h, body)
		if w.Code != http.StatusOK {
			require.Equal(t, http.StatusBadRequest, w.Code)
			return
		}
		require.True(t, json.Valid([]byte(body)))
		var sent admissionv1.AdmissionReview
		_ = kjson.UnmarshalCaseSensitivePreserveInts([]byte(body), &sent) // the handler ignores some fields, whatever their type
		answer := answerOf(t, w)
		if sent.Request != nil {
			require.Equal(t, sent.Request.UID, answer.UID)
		}
		require.Equal(t, answer.Allowed, answer.Result == nil)
	})
}
