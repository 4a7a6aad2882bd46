package children_test

import (
	"context"
	"maps"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/yaml"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/informer/crdclient"
	"github.com/setpoint/setpoint/internal/test/site"
	"github.com/setpoint/setpoint/reconcile/children"
)

// A recorder is a client of an empty server, which keeps the last object to be created and refuses it.
type recorder[T informer.Object] struct {
	created T
	opts    metav1.CreateOptions
}

func (*recorder[T]) List(context.Context, metav1.ListOptions) (*crdclient.List[T], error) {
	return &crdclient.List[T]{}, nil
}

func (*recorder[T]) Watch(context.Context, metav1.ListOptions) (watch.Interface, error) {
	return watch.NewFake(), nil
}

func (*recorder[T]) IsWatchListSemanticsUnSupported() bool { return true }

func (*recorder[T]) Patch(context.Context, string, types.PatchType, []byte, metav1.PatchOptions, ...string) (none T, _ error) {
	return none, assert.AnError
}

func (r *recorder[T]) Create(_ context.Context, obj T, opts metav1.CreateOptions) (none T, _ error) {
	r.created, r.opts = obj, opts
	return none, assert.AnError
}

// sent returns what is sent to create want for the Site shop/web.
func sent[T informer.Object](t *testing.T, kind schema.GroupVersionKind, want T) *recorder[T] {
	client := &recorder[T]{}
	synctest.Test(t, func(t *testing.T) {
		objects := informer.New(func(string) *recorder[T] { return client }, informer.Options{})
		set, err := children.New(objects, children.Options{Kind: kind, Owner: site.Kind})
		require.NoError(t, err)
		go func() { assert.NoError(t, objects.Run(t.Context())) }()
		owner := &metav1.ObjectMeta{Namespace: "shop", Name: "web", UID: "5f0c", ResourceVersion: "7"}
		require.ErrorIs(t, set.Sync(t.Context(), owner, want), assert.AnError)
	})
	return client
}

// assertContent compares all but the type and the metadata of what is sent.
func assertContent[T informer.Object](t *testing.T, kind schema.GroupVersionKind, obj T, want string) {
	t.Helper()
	obj.SetName("a")
	content := map[string]any{}
	body, err := yaml.Marshal(sent(t, kind, obj).created)
	require.NoError(t, err)
	require.NoError(t, yaml.Unmarshal(body, &content))
	for _, name := range []string{"apiVersion", "kind", "metadata"} {
		delete(content, name)
	}
	got, err := yaml.Marshal(content)
	require.NoError(t, err)
	assert.YAMLEq(t, want, string(got))
}

func TestACreateSendsWhatTheAuthorSet(t *testing.T) {
	assertContent(t, site.PageKind, &unstructured.Unstructured{Object: map[string]any{
		"spec": map[string]any{"gone": nil, "empty": map[string]any{}, "list": []any{map[string]any{"gone": nil}}}, "status": map[string]any{"views": 1},
	}}, `spec: {empty: {}, list: [{}]}`)

	read := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: "a", UID: "old", ResourceVersion: "3"}, Status: appsv1.DeploymentStatus{Replicas: 3}}
	created := sent(t, appsv1.SchemeGroupVersion.WithKind("Deployment"), read).created
	assert.Zero(t, created.Status)
	assert.Empty(t, string(created.UID)+created.ResourceVersion)
}

func TestAnOwnersOwnAnnotationsAreNotCopied(t *testing.T) {
	copied := map[string]string{"team": "shop", "setpoint.example/preserved.v1": "{}", "setpoint.example/preserved.v2": "{}"}
	want := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: "a", Annotations: copied}}
	want.Spec.Template.Annotations = copied
	created := sent(t, appsv1.SchemeGroupVersion.WithKind("Deployment"), want).created
	assert.ElementsMatch(t, []string{"team", mark}, slices.Collect(maps.Keys(created.Annotations)))
	assert.Equal(t, map[string]string{"team": "shop"}, created.Spec.Template.Annotations)
	assert.Len(t, copied, 3)
}

func TestStringDataIsFoldedIntoData(t *testing.T) {
	assertContent(t, secretKind, &corev1.Secret{
		Data: map[string][]byte{"both": []byte("data"), "nil": nil}, StringData: map[string]string{"both": "text", "text": "1"},
	}, `data: {both: dGV4dA==, nil: "", text: MQ==}`)
	assertContent(t, secretKind, &unstructured.Unstructured{Object: map[string]any{"stringData": map[string]string{"text": "1"}}}, `data: {text: MQ==}`)
}

// A shadowing type replaces a field of the struct that it embeds.
type shadowing struct {
	site.Page `json:",inline"`
	Spec      struct {
		site.PageSpec `json:",inline"`
		Layout        []string `json:"layout"`
	} `json:"spec"`
}

func (s *shadowing) DeepCopyObject() runtime.Object { return new(*s) }

func TestAFieldThatShadowsAnEmbeddedOneIsSent(t *testing.T) {
	page := &shadowing{}
	page.Spec.Layout = []string{"wide"}
	assertContent(t, site.PageKind, page, `spec: {width: 0, layout: [wide], tags: null, headers: null, print: null}`)
}
