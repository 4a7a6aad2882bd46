package crdclient_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/informer/crdclient"
	"github.com/setpoint/setpoint/internal/trace"
	"github.com/setpoint/setpoint/internal/undecodable"
)

const (
	good = `{"metadata":{"namespace":"ns","name":"good"},"spec":{"size":9007199254740993}}`
	bad  = `{"metadata":{"namespace":"ns","name":"bad","uid":"u","resourceVersion":"7","labels":{"a":"b"}},"spec":{"size":"x"}}`
)

func serve(t *testing.T, handler http.HandlerFunc) *rest.Config {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return &rest.Config{Host: server.URL, QPS: -1}
}

func replying(body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, body)
	}
}

func widgets(t *testing.T, handler http.HandlerFunc) *crdclient.Client[*Widget] {
	client, err := crdclient.New[*Widget](serve(t, handler), widgetResource, crdclient.Options{})
	require.NoError(t, err)
	return client
}

func listOf(items ...string) string {
	return `{"metadata":{"resourceVersion":"9","continue":"next"},"items":[` + strings.Join(items, ",") + `]}`
}

func errorOf[V any](_ V, err error) error { return err }

func TestRequestsAreThoseOfAGeneratedClient(t *testing.T) {
	requests := make(chan string, 2)
	cluster := widgets(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		requests <- strings.TrimSpace(fmt.Sprintln(r.Method, strings.TrimPrefix(r.RequestURI, "/apis/example.com/v1"), r.Header.Get("Content-Type"), string(body)))
		replying(`{"metadata":{"name":"w","resourceVersion":"1"}}`)(w, r)
	})
	ctx, client := t.Context(), cluster.Namespace("ns")
	w := &Widget{ObjectMeta: metav1.ObjectMeta{Name: "w"}}
	const body = ` application/json {"kind":"Widget","apiVersion":"example.com/v1","metadata":{"name":"w"},"spec":{"size":0}}`
	const sorted = ` application/json {"apiVersion":"example.com/v1","kind":"Widget","metadata":{"name":"w"},"spec":{"size":0}}`
	const read = "GET /namespaces/ns/widgets/w"
	sent := func(err error, want ...string) {
		t.Helper()
		require.NoError(t, err)
		require.Len(t, requests, len(want))
		for _, request := range want {
			assert.Equal(t, request, <-requests)
		}
	}

	sent(errorOf(cluster.Get(ctx, "w", metav1.GetOptions{ResourceVersion: "0"})), "GET /widgets/w?resourceVersion=0")
	sent(errorOf(cluster.Namespace("").List(ctx, metav1.ListOptions{Limit: 5})), "GET /widgets?limit=5")
	sent(errorOf(client.List(ctx, metav1.ListOptions{TimeoutSeconds: new(int64(60))})), "GET /namespaces/ns/widgets?timeout=1m0s&timeoutSeconds=60")
	sent(errorOf(client.Create(ctx, w, metav1.CreateOptions{DryRun: []string{"All"}})), "POST /namespaces/ns/widgets?dryRun=All"+body)
	sent(errorOf(client.Update(ctx, w, metav1.UpdateOptions{FieldManager: "me"})), read, "PUT /namespaces/ns/widgets/w?fieldManager=me"+sorted)
	sent(errorOf(client.UpdateStatus(ctx, w, metav1.UpdateOptions{})), read, "PUT /namespaces/ns/widgets/w/status"+sorted)
	sent(errorOf(client.Patch(ctx, "w", types.ApplyPatchType, []byte("{}"), metav1.PatchOptions{Force: new(true)}, "status")),
		"PATCH /namespaces/ns/widgets/w/status?force=true application/apply-patch+yaml {}")
	sent(client.Delete(ctx, "w", *metav1.NewPreconditionDeleteOptions("u")), `DELETE /namespaces/ns/widgets/w application/json {"preconditions":{"uid":"u"}}`)
	sent(client.DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: "a"}), "DELETE /namespaces/ns/widgets?labelSelector=a application/json {}")
	assert.Empty(t, w.Kind, "the argument was modified")
}

func TestABadNameIsRefusedWithoutARequest(t *testing.T) {
	cluster := widgets(t, func(_ http.ResponseWriter, r *http.Request) { t.Errorf("%s %s was sent", r.Method, r.URL) })
	ctx := t.Context()
	assert.ErrorContains(t, cluster.Namespace("ns").Delete(ctx, "", metav1.DeleteOptions{}), "name may not be empty")
	assert.ErrorContains(t, errorOf(cluster.Get(ctx, "a/b", metav1.GetOptions{})), "invalid resource name")
	assert.ErrorContains(t, errorOf(cluster.Namespace("").Get(ctx, "w", metav1.GetOptions{})), "empty namespace")
}

func TestNewNamesWhatIsWrong(t *testing.T) {
	config := &rest.Config{Host: "http://127.0.0.1:1"}
	assert.ErrorContains(t, errorOf(crdclient.New[*Widget](nil, widgetResource, crdclient.Options{})), "config is nil")
	assert.ErrorContains(t, errorOf(crdclient.New[*Widget](config, schema.GroupVersionResource{Resource: "widgets"}, crdclient.Options{})), "needs a Version")
	assert.ErrorContains(t, errorOf(crdclient.New[*unstructured.Unstructured](config, widgetResource, crdclient.Options{})), "use the dynamic client")
}

func TestAPIErrorsKeepTheServersStatus(t *testing.T) {
	client := widgets(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusConflict)
		fmt.Fprint(w, `{"kind":"Status","apiVersion":"v1","status":"Failure","reason":"AlreadyExists","message":"taken","code":409}`)
	})
	for _, err := range []error{
		errorOf(client.Create(t.Context(), &Widget{}, metav1.CreateOptions{})),
		errorOf(client.List(t.Context(), metav1.ListOptions{})),
		errorOf(client.Watch(t.Context(), metav1.ListOptions{})),
		client.Delete(t.Context(), "w", metav1.DeleteOptions{}),
	} {
		assert.True(t, apierrors.IsAlreadyExists(err), "%v", err)
		assert.EqualError(t, err, "taken")
	}
}

func TestListNamesWhatItLeavesOut(t *testing.T) {
	list, err := widgets(t, replying(listOf(bad, good))).List(t.Context(), metav1.ListOptions{})
	require.ErrorIs(t, err, crdclient.ErrUndecodable)
	assert.ErrorContains(t, err, `"ns/bad"`)
	assert.ErrorContains(t, err, "spec.size")
	require.Len(t, list.Items, 1)
	assert.Equal(t, int64(9007199254740993), list.Items[0].Spec.Size)
	assert.Equal(t, metav1.ListMeta{ResourceVersion: "9", Continue: "next"}, list.ListMeta)

	_, err = widgets(t, replying(listOf(strings.Repeat(bad+",", 24)+bad))).List(t.Context(), metav1.ListOptions{})
	assert.ErrorContains(t, err, "and 15 more")
}

func TestListGivesAnInformerPlaceholders(t *testing.T) {
	list, err := widgets(t, replying(listOf(bad, good))).List(trace.With(t.Context(), &trace.Client{WantsPlaceholders: true}), metav1.ListOptions{})
	require.NoError(t, err)
	items, err := meta.ExtractListWithAlloc(list.DeepCopyObject())
	require.NoError(t, err)
	require.Len(t, items, 2)

	placeholder := items[0].(*Widget)
	assert.ErrorContains(t, undecodable.Cause(placeholder), "spec.size")
	placeholder.Annotations = nil
	assert.Equal(t, metav1.ObjectMeta{Namespace: "ns", Name: "bad", UID: "u", ResourceVersion: "7", Labels: map[string]string{"a": "b"}}, placeholder.ObjectMeta)
	assert.NoError(t, undecodable.Cause(items[1].(*Widget)))
}

func TestASingleReplyIsNeverAPlaceholder(t *testing.T) {
	client := widgets(t, replying(bad))
	for _, ctx := range []context.Context{t.Context(), trace.With(t.Context(), &trace.Client{WantsPlaceholders: true})} {
		obj, err := client.Get(ctx, "bad", metav1.GetOptions{})
		assert.Nil(t, obj)
		assert.ErrorIs(t, err, crdclient.ErrUndecodable)
		assert.False(t, apierrors.IsNotFound(err))
	}
}

func TestNonsenseIsNotAnEmptyList(t *testing.T) {
	for _, body := range []string{"", "{}", "null", "<html>", listOf(good)[:60], listOf("null"), listOf("{}"), listOf("7")} {
		list, err := widgets(t, replying(body)).List(trace.With(t.Context(), &trace.Client{WantsPlaceholders: true}), metav1.ListOptions{})
		assert.ErrorContains(t, err, "decoding a list of widgets.example.com", "body %q", body)
		assert.Nil(t, list)
	}
}
