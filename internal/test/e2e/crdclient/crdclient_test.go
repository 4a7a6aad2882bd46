//go:build e2e

package crdclient_test

import (
	"context"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/informer/crdclient"
	"github.com/setpoint/setpoint/internal/test/e2e"
)

func TestMain(m *testing.M) { e2e.Main(m, e2e.StreamingLists) }

// The schema is looser than the Go type, as it is after a careless upgrade.
const widgetCRD = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions:
  - name: v1
    served: true
    storage: true
    subresources: {status: {}}
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
`

var widgetResource = schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: "widgets"}

type Widget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              Size `json:"spec"`
	Status            Size `json:"status"`
}

type Size struct {
	Size int64 `json:"size"`
}

func (w *Widget) DeepCopyObject() runtime.Object {
	out := *w
	out.ObjectMeta = *w.ObjectMeta.DeepCopy()
	return &out
}

func newWidgets(t *testing.T) (client *crdclient.Client[*Widget], namespace string) {
	cp := e2e.Shared(t)
	e2e.InstallCRD(t, cp, []byte(widgetCRD))
	client, err := crdclient.New[*Widget](cp.Config(), widgetResource, crdclient.Options{})
	require.NoError(t, err)
	return client, e2e.Namespace(t, cp)
}

func TestACustomResource(t *testing.T) {
	t.Parallel()
	client, ns := newWidgets(t)
	contract(t, client.Namespace(ns), "Widget", func() *Widget { return &Widget{} })
}

func TestABuiltInKindInBothFormats(t *testing.T) {
	t.Parallel()
	cp := e2e.Shared(t)
	for asked, want := range map[string]string{"": runtime.ContentTypeProtobuf, runtime.ContentTypeJSON: runtime.ContentTypeJSON} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			config := cp.Config()
			config.ContentType = asked
			replies := recordReplyTypes(config)
			client, err := crdclient.New[*corev1.ConfigMap](config, corev1.SchemeGroupVersion.WithResource("configmaps"), crdclient.Options{})
			require.NoError(t, err)
			contract(t, client.Namespace(e2e.Namespace(t, cp)), "ConfigMap", func() *corev1.ConfigMap { return &corev1.ConfigMap{} })
			for contentType := range replies.Range {
				assert.Contains(t, contentType, want)
			}
			_, seen := replies.Load(want)
			assert.True(t, seen)
		})
	}
}

// contract takes one kind through every verb, under a streaming list.
func contract[T crdclient.Object](t *testing.T, client crdclient.Interface[T], kind string, newObject func() T) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	create := func(name string) (T, error) {
		obj := newObject()
		obj.SetName(name)
		return client.Create(ctx, obj, metav1.CreateOptions{})
	}
	a, err := create("a")
	require.NoError(t, err)
	assert.Equal(t, kind, a.GetObjectKind().GroupVersionKind().Kind)
	_, err = create("a")
	assert.True(t, apierrors.IsAlreadyExists(err), "%v", err)

	streaming := metav1.ListOptions{SendInitialEvents: new(true), ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan, AllowWatchBookmarks: true}
	w, err := client.Watch(ctx, streaming)
	require.NoError(t, err)
	defer w.Stop()
	next := func(want watch.EventType) T {
		t.Helper()
		e := <-w.ResultChan()
		for e.Type == watch.Bookmark && want != watch.Bookmark {
			e = <-w.ResultChan()
		}
		require.Equal(t, want, e.Type, "%v", e.Object)
		return e.Object.(T)
	}
	assert.Equal(t, a, next(watch.Added))
	assert.Equal(t, "true", next(watch.Bookmark).GetAnnotations()[metav1.InitialEventsAnnotationKey])

	a.SetLabels(map[string]string{"step": "update"})
	updated, err := client.Update(ctx, a, metav1.UpdateOptions{})
	require.NoError(t, err)
	assert.Equal(t, updated, next(watch.Modified))
	_, err = client.Update(ctx, a, metav1.UpdateOptions{})
	assert.True(t, apierrors.IsConflict(err), "%v", err)

	apiVersion := a.GetObjectKind().GroupVersionKind().GroupVersion().String()
	b, err := client.Patch(ctx, "b", types.ApplyPatchType, []byte("{apiVersion: "+apiVersion+", kind: "+kind+", metadata: {name: b, labels: {step: apply}}}"), metav1.PatchOptions{FieldManager: "test"})
	require.NoError(t, err)
	assert.Equal(t, b, next(watch.Added))

	first, err := client.List(ctx, metav1.ListOptions{Limit: 1})
	require.NoError(t, err)
	second, err := client.List(ctx, metav1.ListOptions{Continue: first.Continue})
	require.NoError(t, err)
	assert.Equal(t, [][]T{{updated}, {b}}, [][]T{first.Items, second.Items})

	err = client.Delete(ctx, "a", *metav1.NewPreconditionDeleteOptions("another"))
	assert.True(t, apierrors.IsConflict(err), "%v", err)
	require.NoError(t, client.Delete(ctx, "a", *metav1.NewPreconditionDeleteOptions(string(a.GetUID()))))
	assert.Equal(t, "a", next(watch.Deleted).GetName())
	_, err = client.Get(ctx, "a", metav1.GetOptions{})
	assert.True(t, apierrors.IsNotFound(err), "%v", err)

	require.NoError(t, client.DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: "step=apply"}))
	empty, err := client.List(ctx, metav1.ListOptions{})
	require.NoError(t, err)
	assert.Empty(t, empty.Items)

	streaming.ResourceVersion = "999999999" // the server says so in the stream, not in the reply's code
	ahead, err := client.Watch(ctx, streaming)
	require.NoError(t, err)
	defer ahead.Stop()
	e := <-ahead.ResultChan()
	assert.True(t, apierrors.HasStatusCause(apierrors.FromObject(e.Object), metav1.CauseTypeResourceVersionTooLarge), "%v", e)
}

func TestStatusAndExactIntegers(t *testing.T) {
	t.Parallel()
	all, ns := newWidgets(t)
	client := all.Namespace(ns)
	w, err := client.Create(t.Context(), &Widget{ObjectMeta: metav1.ObjectMeta{Name: "w"}, Spec: Size{1<<53 + 1}}, metav1.CreateOptions{})
	require.NoError(t, err)
	w.Spec, w.Status = Size{0}, Size{2}
	w, err = client.UpdateStatus(t.Context(), w, metav1.UpdateOptions{})
	require.NoError(t, err)
	assert.Equal(t, []Size{{1<<53 + 1}, {2}}, []Size{w.Spec, w.Status})
}

func TestAClusterScopedKind(t *testing.T) {
	client, err := crdclient.New[*corev1.Namespace](e2e.Shared(t).Config(), corev1.SchemeGroupVersion.WithResource("namespaces"), crdclient.Options{})
	require.NoError(t, err)
	ns, err := client.Get(t.Context(), "default", metav1.GetOptions{})
	require.NoError(t, err)
	assert.Equal(t, corev1.NamespaceActive, ns.Status.Phase)

	ns, err = informer.NewCluster(client, informer.Options{}).Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "made-"}}, metav1.CreateOptions{})
	require.NoError(t, err)
	assert.NotEmpty(t, ns.UID)
}

type transportFunc func(*http.Request) (*http.Response, error)

func (f transportFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func recordReplyTypes(config *rest.Config) *sync.Map {
	var seen sync.Map
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return transportFunc(func(r *http.Request) (*http.Response, error) {
			resp, err := next.RoundTrip(r)
			// The read before an update asks for JSON alone, which names the fields that the type lacks.
			if err == nil && (r.Header.Get("Accept") != runtime.ContentTypeJSON || config.ContentType == runtime.ContentTypeJSON) {
				seen.Store(resp.Header.Get("Content-Type"), true)
			}
			return resp, err
		})
	})
	return &seen
}
