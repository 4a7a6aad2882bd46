//go:build e2e

package core_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/test/e2e"
	"github.com/setpoint/setpoint/reconcile"
)

const finalizer = "core.setpoint.example/cleanup"

func configMap(name string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"ours": "yes"}}}
}

func TestAMissingNamespaceIsNotTakenForAMissingObject(t *testing.T) {
	t.Parallel()
	kube, ns := setUp(t)
	ctx := t.Context()
	_, err := kube.CoreV1().ConfigMaps(ns).Create(ctx, configMap("a"), metav1.CreateOptions{})
	require.NoError(t, err)
	// Removing a namespace's finalizer by hand leaves its objects behind.
	require.NoError(t, kube.CoreV1().Namespaces().Delete(ctx, ns, metav1.DeleteOptions{}))
	namespace, err := kube.CoreV1().Namespaces().Get(ctx, ns, metav1.GetOptions{})
	require.NoError(t, err)
	namespace.Spec.Finalizers = nil
	_, err = kube.CoreV1().Namespaces().Finalize(ctx, namespace, metav1.UpdateOptions{})
	require.NoError(t, err)
	eventually(t, "the server refuses writes", func() bool {
		_, err := kube.CoreV1().ConfigMaps(ns).Patch(ctx, "a", types.MergePatchType, []byte(`{"data":{"a":"b"}}`), metav1.PatchOptions{})
		return apierrors.IsNotFound(err)
	})

	configs := informer.New(kube.CoreV1().ConfigMaps, informer.Options{Namespaces: []string{ns}})
	start(t, configs)
	synced(t, configs)
	nothing := func(context.Context, *reconcile.Request, *corev1.ConfigMap) error { return nil }
	err = reconcile.WithFinalizer(configs, finalizer, nothing, nothing)(ctx, &reconcile.Request{Key: informer.Key{Namespace: ns, Name: "a"}})
	require.ErrorContains(t, err, fmt.Sprintf("namespaces %q not found", ns))
}

func TestAnObjectDeletedRightAfterItsCreationGetsItsCleanup(t *testing.T) {
	t.Parallel()
	kube, ns := setUp(t)
	ctx, client := t.Context(), kube.CoreV1().ConfigMaps(ns)
	configs := informer.New(kube.CoreV1().ConfigMaps, informer.Options{Namespaces: []string{ns}, LabelSelector: "ours"})
	var outside sync.Map
	c, err := reconcile.New("racing", reconcile.WithFinalizer(configs, finalizer,
		func(_ context.Context, _ *reconcile.Request, cm *corev1.ConfigMap) error {
			outside.Store(cm.Name, true)
			return nil
		},
		func(_ context.Context, _ *reconcile.Request, cm *corev1.ConfigMap) error {
			outside.Delete(cm.Name)
			return nil
		},
	), reconcile.Options{Sources: []informer.Source{configs.Changes()}})
	require.NoError(t, err)
	start(t, configs, c)
	synced(t, configs)

	_, err = client.Create(ctx, configMap("leaves"), metav1.CreateOptions{})
	require.NoError(t, err)
	eventually(t, "it is applied", func() bool { _, ok := outside.Load("leaves"); return ok })
	_, err = client.Patch(ctx, "leaves", types.MergePatchType, []byte(`{"metadata":{"labels":null}}`), metav1.PatchOptions{})
	require.NoError(t, err)
	for n := range 300 {
		_, err := client.Create(ctx, configMap(fmt.Sprint(n)), metav1.CreateOptions{})
		require.NoError(t, err)
		time.Sleep(time.Duration(n%10) * 300 * time.Microsecond) // varies where the deletion meets the patch
		require.NoError(t, client.Delete(ctx, fmt.Sprint(n), metav1.DeleteOptions{}))
	}
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		var left []string
		for name := range outside.Range {
			left = append(left, name.(string))
		}
		assert.Zero(t, configs.Stats().Objects)
		assert.Equal(t, []string{"leaves"}, left)
	}, 30*time.Second, 20*time.Millisecond)
}

// installThing installs a kind with no status subresource, in v1 and perhaps v1beta1.
func installThing(t *testing.T, plural string, serveBeta bool) {
	const anySchema = "schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}"
	e2e.InstallCRD(t, e2e.Shared(t), fmt.Appendf(nil, `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[1]s.core.setpoint.example}
spec:
  group: core.setpoint.example
  names: {plural: %[1]s, kind: %[2]s}
  scope: Namespaced
  versions: [{name: v1, served: true, storage: true, %[3]s}, {name: v1beta1, served: %[4]t, storage: false, %[3]s}]
`, plural, strings.ToUpper(plural), anySchema, serveBeta))
}

// oneThing returns a synced informer of a new kind, in v1beta1, and its only object.
func oneThing(t *testing.T, plural string) (*informer.Informer[*unstructured.Unstructured], *unstructured.Unstructured) {
	cp := e2e.Shared(t)
	installThing(t, plural, true)
	version := schema.GroupVersion{Group: "core.setpoint.example", Version: "v1beta1"}
	things := informer.New(dynamic.NewForConfigOrDie(cp.Config()).Resource(version.WithResource(plural)).Namespace, informer.Options{Optional: true, Resource: plural})
	start(t, things)
	synced(t, things)
	thing := &unstructured.Unstructured{Object: map[string]any{"status": map[string]any{"ready": true}}}
	thing.SetGroupVersionKind(version.WithKind(strings.ToUpper(plural)))
	thing.SetNamespace(e2e.Namespace(t, cp))
	thing.SetName("a")
	thing, err := things.Create(t.Context(), thing, metav1.CreateOptions{})
	require.NoError(t, err)
	eventually(t, "the watch reports it", func() bool { return things.Stats().Objects == 1 })
	return things, thing
}

func TestAMissingStatusSubresourceIsNamed(t *testing.T) {
	t.Parallel()
	things, thing := oneThing(t, "plains")
	key := informer.Key{Namespace: thing.GetNamespace(), Name: "a"}
	_, updateErr := things.UpdateStatus(t.Context(), thing, metav1.UpdateOptions{})
	_, patchErr := things.Patch(t.Context(), key, types.MergePatchType, []byte("{}"), metav1.PatchOptions{}, "status")
	for _, err := range []error{updateErr, patchErr} {
		require.ErrorContains(t, err, "status subresource")
		assert.False(t, apierrors.IsNotFound(err))
	}
	require.NoError(t, things.Delete(t.Context(), thing, metav1.DeleteOptions{}))
	_, err := things.UpdateStatus(t.Context(), thing, metav1.UpdateOptions{})
	assert.True(t, apierrors.IsNotFound(err), "%v", err)
}

func TestAVersionThatIsNoLongerServedDeletesNothing(t *testing.T) {
	t.Parallel()
	things, thing := oneThing(t, "movers")
	var deleted atomic.Bool
	c, err := reconcile.New("movers", func(_ context.Context, req *reconcile.Request) error {
		if _, err := things.Get(req.Key); apierrors.IsNotFound(err) {
			deleted.Store(true)
		}
		return nil
	}, reconcile.Options{Sources: []informer.Source{things.Changes()}})
	require.NoError(t, err)
	start(t, c)

	installThing(t, "movers", false)
	eventually(t, "the cause shows", func() bool { return deleted.Load() || strings.Contains(fmt.Sprint(c.Check()), "another version") })
	_, err = things.Get(informer.Key{Namespace: thing.GetNamespace(), Name: "a"})
	require.NoError(t, err)

	installThing(t, "movers", true)
	eventually(t, "the cache follows again", func() bool { return c.Check() == nil })
	assert.False(t, deleted.Load())
}
