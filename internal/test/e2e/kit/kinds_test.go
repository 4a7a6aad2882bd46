//go:build e2e

package kit_test

import (
	"context"
	"fmt"
	"maps"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/informer/crdclient"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

type object = unstructured.Unstructured

// kind is a resource, and where its objects keep the one value that the table edits.
type kind struct {
	reconciletest.CRD
	required string // JSON of the fields that validation insists on
	value    []string
}

var (
	example = schema.GroupVersion{Group: "kit.setpoint.example", Version: "v1"}

	configMaps = kind{
		CRD:   reconciletest.CRD{Resource: schema.GroupVersionResource{Version: "v1", Resource: "configmaps"}, Kind: "ConfigMap", NoStatus: true},
		value: []string{"data", "value"},
	}
	replicaSets = kind{
		CRD: reconciletest.CRD{Resource: schema.GroupVersionResource{Group: "apps", Version: "v1", Resource: "replicasets"}, Kind: "ReplicaSet"},
		required: `, "spec": {"selector": {"matchLabels": {"a": "b"}},
			"template": {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "c", "image": "i"}]}}}`,
		value: []string{"spec", "template", "spec", "hostname"},
	}
	widgets = kind{CRD: reconciletest.CRD{Resource: example.WithResource("widgets"), Kind: "Widget"}, value: []string{"spec", "value"}}
	gadgets = kind{
		CRD:   reconciletest.CRD{Resource: example.WithResource("gadgets"), Kind: "Gadget", ClusterScoped: true, NoStatus: true},
		value: []string{"spec", "value"},
	}
)

func (k kind) manifest() []byte {
	scope, subresources := "Namespaced", "{status: {}}"
	if k.ClusterScoped {
		scope = "Cluster"
	}
	if k.NoStatus {
		subresources = "{}"
	}
	return fmt.Appendf(nil, `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %s}
spec:
  group: %s
  scope: %s
  names: {plural: %s, kind: %s}
  versions:
  - name: v1
    served: true
    storage: true
    subresources: %s
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
`, k.Resource.GroupResource(), k.Resource.Group, scope, k.Resource.Resource, k.Kind, subresources)
}

// Widget is the Go type of widgets, for crdclient.
type Widget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Value string `json:"value"`
	} `json:"spec"`
	Status map[string]int64 `json:"status,omitempty"`
}

func (w *Widget) DeepCopyObject() runtime.Object {
	c := *w
	c.ObjectMeta, c.Status = *w.DeepCopy(), maps.Clone(w.Status)
	return &c
}

// side is the clients of the kit, or of the real server.
type side struct {
	kube     kubernetes.Interface
	dynamic  dynamic.Interface
	metadata metadata.Interface
	config   *rest.Config
}

// routes are the ways in which a test can reach the kit.
var routes = []struct {
	name    string
	kind    kind
	connect func(t *testing.T, s side, k kind, namespace string) client
}{
	{"typed configmaps", configMaps, func(_ *testing.T, s side, _ kind, ns string) client { return typed(s.kube.CoreV1().ConfigMaps(ns)) }},
	{"typed replicasets", replicaSets, func(_ *testing.T, s side, _ kind, ns string) client { return typed(s.kube.AppsV1().ReplicaSets(ns)) }},
	{"generated replicasets", replicaSets, func(_ *testing.T, s side, _ kind, ns string) client {
		return typed(kubernetes.NewForConfigOrDie(s.config).AppsV1().ReplicaSets(ns))
	}},
	{"protobuf configmaps", configMaps, func(_ *testing.T, s side, _ kind, ns string) client {
		config := rest.CopyConfig(s.config)
		config.ContentType = runtime.ContentTypeProtobuf
		return typed(kubernetes.NewForConfigOrDie(config).CoreV1().ConfigMaps(ns))
	}},
	{"crdclient widgets", widgets, func(t *testing.T, s side, k kind, ns string) client {
		c, err := crdclient.New[*Widget](s.config, k.Resource, crdclient.Options{})
		require.NoError(t, err)
		return typed(c.Namespace(ns))
	}},
	{"dynamic configmaps", configMaps, untyped},
	{"dynamic widgets", widgets, untyped},
	{"dynamic gadgets", gadgets, untyped},
	{"metadata widgets", widgets, onlyMetadata},
	{"metadata widgets by config", widgets, func(t *testing.T, s side, k kind, ns string) client {
		s.metadata = metadata.NewForConfigOrDie(s.config)
		return onlyMetadata(t, s, k, ns)
	}},
}

func onlyMetadata(t *testing.T, s side, k kind, namespace string) client {
	c, m := untyped(t, s, k, namespace), s.metadata.Resource(k.Resource).Namespace(namespace)
	c.shared = common(m)
	c.delete = func(ctx context.Context, name string, opts metav1.DeleteOptions) error {
		return m.Delete(ctx, name, opts)
	}
	return c
}

// client gives every kind of client one shape.
type client struct {
	get          func(context.Context, string) (runtime.Object, error)
	create       func(context.Context, *object, metav1.CreateOptions) (runtime.Object, error)
	update       func(context.Context, *object) (runtime.Object, error)
	updateStatus func(context.Context, *object) (runtime.Object, error)
	delete       func(context.Context, string, metav1.DeleteOptions) error
	shared
}

// shared is the methods whose signatures all clients agree on.
type shared struct {
	list      func(context.Context, metav1.ListOptions) (runtime.Object, error)
	watch     func(context.Context, metav1.ListOptions) (watch.Interface, error)
	patch     func(context.Context, string, types.PatchType, []byte, metav1.PatchOptions, ...string) (runtime.Object, error)
	deleteAll func(context.Context, metav1.DeleteOptions, metav1.ListOptions) error
}

type anyClient[T, L runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
	Patch(context.Context, string, types.PatchType, []byte, metav1.PatchOptions, ...string) (T, error)
	DeleteCollection(context.Context, metav1.DeleteOptions, metav1.ListOptions) error
}

func common[T, L runtime.Object](c anyClient[T, L]) shared {
	return shared{
		list:  func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) { return c.List(ctx, opts) },
		watch: c.Watch, deleteAll: c.DeleteCollection,
		patch: func(ctx context.Context, name string, pt types.PatchType, data []byte, opts metav1.PatchOptions, sub ...string) (runtime.Object, error) {
			return c.Patch(ctx, name, pt, data, opts, sub...)
		},
	}
}

func untyped(_ *testing.T, s side, k kind, namespace string) client {
	c := s.dynamic.Resource(k.Resource).Namespace(namespace)
	return client{
		shared: common(c),
		get: func(ctx context.Context, name string) (runtime.Object, error) {
			return c.Get(ctx, name, metav1.GetOptions{})
		},
		create: func(ctx context.Context, o *object, opts metav1.CreateOptions) (runtime.Object, error) {
			return c.Create(ctx, o, opts)
		},
		update: func(ctx context.Context, o *object) (runtime.Object, error) {
			return c.Update(ctx, o, metav1.UpdateOptions{})
		},
		updateStatus: func(ctx context.Context, o *object) (runtime.Object, error) {
			return c.UpdateStatus(ctx, o, metav1.UpdateOptions{})
		},
		delete: func(ctx context.Context, name string, opts metav1.DeleteOptions) error {
			return c.Delete(ctx, name, opts)
		},
	}
}

type typedClient[T, L runtime.Object] interface {
	anyClient[T, L]
	Get(context.Context, string, metav1.GetOptions) (T, error)
	Create(context.Context, T, metav1.CreateOptions) (T, error)
	Update(context.Context, T, metav1.UpdateOptions) (T, error)
	Delete(context.Context, string, metav1.DeleteOptions) error
}

func typed[T, L runtime.Object](c typedClient[T, L]) client {
	return client{
		shared: common[T, L](c), delete: c.Delete,
		get: func(ctx context.Context, name string) (runtime.Object, error) {
			return c.Get(ctx, name, metav1.GetOptions{})
		},
		create: func(ctx context.Context, o *object, opts metav1.CreateOptions) (runtime.Object, error) {
			return c.Create(ctx, convert[T](o), opts)
		},
		update: func(ctx context.Context, o *object) (runtime.Object, error) {
			return c.Update(ctx, convert[T](o), metav1.UpdateOptions{})
		},
		updateStatus: func(ctx context.Context, o *object) (runtime.Object, error) {
			return c.(interface {
				UpdateStatus(context.Context, T, metav1.UpdateOptions) (T, error)
			}).UpdateStatus(ctx, convert[T](o), metav1.UpdateOptions{})
		},
	}
}

func convert[T any](from runtime.Object) (to T) {
	data, err := json.Marshal(from)
	if err == nil {
		err = json.Unmarshal(data, &to)
	}
	if err != nil {
		panic(err)
	}
	return to
}
