package children_test

import (
	"context"
	"os"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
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

// A recorder is a client of an empty server, which keeps the last patch and refuses it.
type recorder[T informer.Object] struct {
	body []byte
	opts metav1.PatchOptions
}

func (*recorder[T]) List(context.Context, metav1.ListOptions) (*crdclient.List[T], error) {
	return &crdclient.List[T]{}, nil
}

func (*recorder[T]) Watch(context.Context, metav1.ListOptions) (watch.Interface, error) {
	return watch.NewFake(), nil
}

func (*recorder[T]) IsWatchListSemanticsUnSupported() bool { return true }

func (r *recorder[T]) Patch(_ context.Context, _ string, _ types.PatchType, body []byte, opts metav1.PatchOptions, _ ...string) (none T, _ error) {
	r.body, r.opts = body, opts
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
	require.NoError(t, yaml.Unmarshal(sent(t, kind, obj).body, &content))
	for _, name := range []string{"apiVersion", "kind", "metadata"} {
		delete(content, name)
	}
	got, err := yaml.Marshal(content)
	require.NoError(t, err)
	assert.YAMLEq(t, want, string(got))
}

// The fixture is a child as the first release stored it. It must never be edited.
func TestTheStoredFormatIsPinned(t *testing.T) {
	fixture, err := os.ReadFile("../../testdata/children/secret-v1.yaml")
	require.NoError(t, err)
	var stored, body corev1.Secret
	require.NoError(t, yaml.UnmarshalStrict(fixture, &stored))

	live := stored.DeepCopy() // what the server sets is ignored, so an object that was read can be wanted
	request := sent(t, secretKind, live)
	assert.Equal(t, metav1.PatchOptions{FieldManager: stored.ManagedFields[0].Manager, Force: new(true)}, request.opts)
	require.NoError(t, yaml.UnmarshalStrict(request.body, &body))
	stored.UID, stored.ResourceVersion, stored.CreationTimestamp, stored.ManagedFields = "", "1", metav1.Time{}, nil
	assert.Equal(t, stored, body)
}

func TestOnlyWhatTheAuthorSetIsSent(t *testing.T) {
	d := &appsv1.Deployment{Status: appsv1.DeploymentStatus{Replicas: 3}}
	d.Spec.Replicas = new(int32(0))
	d.Spec.Template.Spec.Volumes = []corev1.Volume{{Name: "tmp", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}}
	d.Spec.Template.Spec.Tolerations = []corev1.Toleration{{}}
	d.Spec.Template.Spec.Containers = []corev1.Container{
		{Name: "a", Env: []corev1.EnvVar{{Name: "A", ValueFrom: &corev1.EnvVarSource{ResourceFieldRef: &corev1.ResourceFieldSelector{Resource: "limits.cpu"}}}}},
		{Name: "b", Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{"cpu": resource.Quantity{}}}},
	}
	assertContent(t, appsv1.SchemeGroupVersion.WithKind("Deployment"), d, `
spec:
  replicas: 0
  template:
    spec:
      volumes: [{name: tmp, emptyDir: {}}]
      tolerations: [{}]
      containers:
      - {name: a, env: [{name: A, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}]}
      - {name: b, resources: {limits: {cpu: "0"}}}`)

	assertContent(t, corev1.SchemeGroupVersion.WithKind("Service"),
		&corev1.Service{Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80}}}}, `spec: {ports: [{port: 80}]}`)
	assertContent(t, corev1.SchemeGroupVersion.WithKind("Service"), &corev1.Service{}, `{}`)
	assertContent(t, site.PageKind, &site.Page{}, `spec: {width: 0}`)
	assertContent(t, site.PageKind, &site.Page{Spec: site.PageSpec{Tags: []string{}, Print: &site.Layout{}}}, `spec: {width: 0, tags: [], print: {}}`)
	assertContent(t, appsv1.SchemeGroupVersion.WithKind("ControllerRevision"),
		&appsv1.ControllerRevision{Data: runtime.RawExtension{Raw: []byte(`{"opaque":null}`)}}, `{revision: 0, data: {opaque: null}}`)
	assertContent(t, site.PageKind, &unstructured.Unstructured{Object: map[string]any{
		"spec": map[string]any{"gone": nil, "empty": map[string]any{}, "list": []any{map[string]any{"gone": nil}}}, "status": map[string]any{"views": 1},
	}}, `spec: {empty: {}, list: [{}]}`)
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

func TestAFieldThatShadowsAnEmbeddedOneIsSent(t *testing.T) {
	page := &shadowing{}
	page.Spec.Layout = []string{"wide"}
	assertContent(t, site.PageKind, page, `spec: {width: 0, layout: [wide]}`)
}
