//go:build e2e

package core_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/informer/crdclient"
	"github.com/setpoint/setpoint/internal/test/controlplane"
	"github.com/setpoint/setpoint/internal/test/e2e"
)

// sized knows two fields of a kind's spec, which may have more.
type sized struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Color string            `json:"color,omitempty"`
		Size  resource.Quantity `json:"size,omitzero"`
	} `json:"spec"`
}

func (s *sized) DeepCopyObject() runtime.Object {
	out := *s
	out.ObjectMeta, out.Spec.Size = *s.ObjectMeta.DeepCopy(), s.Spec.Size.DeepCopy()
	return &out
}

func resourceIn(version, plural string) schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: "core.setpoint.example", Version: version, Resource: plural}
}

// createThing stores an object named a, and returns its key.
func createThing(t *testing.T, plural string, spec map[string]any) informer.Key {
	cp := e2e.Shared(t)
	key := informer.Key{Namespace: e2e.Namespace(t, cp), Name: "a"}
	thing := &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "core.setpoint.example/v1", "kind": strings.ToUpper(plural), "metadata": map[string]any{"name": key.Name}, "spec": spec,
	}}
	_, err := dynamic.NewForConfigOrDie(cp.Config()).Resource(resourceIn("v1", plural)).Namespace(key.Namespace).Create(t.Context(), thing, metav1.CreateOptions{})
	require.NoError(t, err)
	return key
}

func watchSized(t *testing.T, resource schema.GroupVersionResource, opts informer.Options) *informer.Informer[*sized] {
	client, err := crdclient.New[*sized](e2e.Shared(t).Config(), resource, crdclient.Options{Kind: strings.ToUpper(resource.Resource)})
	require.NoError(t, err)
	objects := informer.New(client.Namespace, opts)
	start(t, objects)
	return objects
}

func TestADefaultThatACRDGainsReachesTheCache(t *testing.T) {
	t.Parallel()
	install := func(color string) {
		e2e.InstallCRD(t, e2e.Shared(t), fmt.Appendf(nil, `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: paints.core.setpoint.example}
spec:
  group: core.setpoint.example
  names: {plural: paints, kind: PAINTS}
  scope: Namespaced
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, properties: {color: %s}}}}}}
`, color))
	}
	install("{type: string}")
	key := createThing(t, "paints", map[string]any{})
	paints := watchSized(t, resourceIn("v1", "paints"), informer.Options{})
	synced(t, paints)
	install("{type: string, default: red}")
	eventually(t, "the cache shows it", func() bool { paint, err := paints.Get(key); return err == nil && paint.Spec.Color == "red" })
}

func TestAnOptionalKindThatIsInstalledInAnotherVersionIsAnError(t *testing.T) {
	t.Parallel()
	installThing(t, "laters", false)
	key := createThing(t, "laters", map[string]any{})
	laters := watchSized(t, resourceIn("v1beta1", "laters"), informer.Options{Optional: true})
	eventually(t, "the cause shows", func() bool { return strings.Contains(fmt.Sprint(laters.Stats().Err), "watch version v1") })
	_, err := laters.Get(key)
	require.Error(t, err)
	assert.False(t, apierrors.IsNotFound(err))

	absent := watchSized(t, resourceIn("v1beta1", "absents"), informer.Options{Optional: true})
	synced(t, absent)
	assert.False(t, absent.Installed())
}

func TestAGeneratedClientTellsAnUnservedVersionFromAnAbsentKind(t *testing.T) {
	t.Parallel()
	kube, _ := setUp(t)
	jobs := informer.New(kube.BatchV1beta1().CronJobs, informer.Options{Optional: true})
	policies := informer.New(kube.ExtensionsV1beta1().NetworkPolicies, informer.Options{Optional: true})
	start(t, jobs, policies)
	eventually(t, "it has asked", func() bool {
		stats := jobs.Stats()
		return stats.Synced || strings.Contains(fmt.Sprint(stats.Err), "watch version v1")
	})
	assert.False(t, jobs.Stats().Synced, "the kind reads as absent")
	synced(t, policies) // the server has nothing of this group
	assert.False(t, policies.Installed())
}

func TestAnExtremeQuantityMakesOnlyItsObjectUndecodable(t *testing.T) {
	t.Parallel()
	installThing(t, "tinies", false)
	listed, good := createThing(t, "tinies", map[string]any{"size": "1e-15000000"}), createThing(t, "tinies", map[string]any{"size": "1e3"})
	tinies := watchSized(t, resourceIn("v1", "tinies"), informer.Options{})
	synced(t, tinies)
	watched := createThing(t, "tinies", map[string]any{"size": "1e-15000000"})
	eventually(t, "the watch reports it", func() bool { return tinies.Stats().Objects == 3 })
	for _, key := range []informer.Key{listed, watched} {
		_, err := tinies.Get(key)
		assert.ErrorContains(t, err, "cannot be decoded")
	}
	_, err := tinies.Get(good)
	assert.NoError(t, err)
}

func TestAnUpdateKeepsAStoredFieldThatTheTypeLacks(t *testing.T) {
	t.Parallel()
	installThing(t, "newers", false)
	key := createThing(t, "newers", map[string]any{"color": "red", "shape": "round"})
	newers := watchSized(t, resourceIn("v1", "newers"), informer.Options{})
	synced(t, newers)
	thing, err := newers.Get(key)
	require.NoError(t, err)
	thing.Spec.Color = "blue"
	_, err = newers.Update(t.Context(), thing, metav1.UpdateOptions{})
	require.NoError(t, err)
	stored, err := dynamic.NewForConfigOrDie(e2e.Shared(t).Config()).Resource(resourceIn("v1", "newers")).Namespace(key.Namespace).Get(t.Context(), key.Name, metav1.GetOptions{})
	require.NoError(t, err)
	assert.Equal(t, map[string]any{"color": "blue", "shape": "round"}, stored.Object["spec"])
}

// Orphaning would hold the Job with a finalizer, since no garbage collector runs here.
func TestDeletingAJobDoesNotOrphanItsPods(t *testing.T) {
	t.Parallel()
	kube, ns := setUp(t)
	jobs, job := informer.New(kube.BatchV1().Jobs, informer.Options{}), &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: ns, Name: "a"}}
	job.Spec.Template.Spec = corev1.PodSpec{RestartPolicy: corev1.RestartPolicyNever, Containers: []corev1.Container{{Name: "a", Image: "a"}}}
	job, err := jobs.Create(t.Context(), job, metav1.CreateOptions{})
	require.NoError(t, err)
	require.NoError(t, jobs.Delete(t.Context(), job, metav1.DeleteOptions{}))
	_, err = kube.BatchV1().Jobs(ns).Get(t.Context(), "a", metav1.GetOptions{})
	assert.True(t, apierrors.IsNotFound(err), "%v", err)
}

func TestACacheFollowsEtcdBackToASnapshot(t *testing.T) {
	t.Parallel()
	cp := e2e.Own(t, controlplane.Options{})
	ctx, kube := context.Background(), kubernetes.NewForConfigOrDie(cp.Config())
	opts := informer.Options{Namespaces: []string{"default"}, LabelSelector: "ours"}
	// The requests of these caches wait while their lock is held, so they never see one fail. That
	// also happens by chance, when client-go repeats a request and a starting server lets it wait.
	heldBy := func(lock *sync.RWMutex) *informer.Informer[*corev1.ConfigMap] {
		config := rest.CopyConfig(cp.Config())
		config.Wrap(func(next http.RoundTripper) http.RoundTripper { return heldTransport{lock, next} })
		return informer.New(kubernetes.NewForConfigOrDie(config).CoreV1().ConfigMaps, opts)
	}
	var untilRestored, untilOvertaken sync.RWMutex
	configs, unaware, overtaken := informer.New(kube.CoreV1().ConfigMaps, opts), heldBy(&untilRestored), heldBy(&untilOvertaken)
	create := func(name string) {
		_, err := kube.CoreV1().ConfigMaps("default").Create(ctx, configMap(name), metav1.CreateOptions{})
		require.NoError(t, err)
	}
	create("saved")
	start(t, configs, unaware, overtaken)
	require.NoError(t, cp.Snapshot())
	// These take the version further than the server's own writes will after the restore.
	const lost = 200
	for n := range lost {
		create(fmt.Sprint("lost-", n))
	}
	for _, cache := range []informer.Cache{configs, unaware, overtaken} {
		eventually(t, "the watch reports them", func() bool { return cache.Stats().Objects == 1+lost })
	}
	matches := func(cache *informer.Informer[*corev1.ConfigMap]) func() bool {
		return func() bool {
			all, err := cache.List("", nil)
			return err == nil && len(all) == 2 && all[0].Name == "new" && cache.Stats().Err == nil
		}
	}

	untilOvertaken.Lock()
	release := sync.OnceFunc(untilOvertaken.Unlock)
	defer release()
	untilRestored.Lock()
	err := cp.Restore(ctx)
	untilRestored.Unlock()
	require.NoError(t, err)
	create("new")
	eventually(t, "the cache has what the server has", matches(configs))
	eventually(t, "so has one that saw no request fail", matches(unaware))

	for n := range lost + 50 {
		_, err := kube.CoreV1().Secrets("default").Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("other-", n)}}, metav1.CreateOptions{})
		require.NoError(t, err)
	}
	release()
	eventually(t, "so has one whose version the server has passed again", matches(overtaken))
}

type heldTransport struct {
	lock *sync.RWMutex
	next http.RoundTripper
}

func (h heldTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	h.lock.RLock()
	next := h.next
	h.lock.RUnlock()
	return next.RoundTrip(r)
}

// A watcher tells a kind without a watch cache from one whose watch cache is stuck by this answer.
func TestAKindWithoutAWatchCacheAnswersAListOfAnyVersionWithOneCurrentItem(t *testing.T) {
	t.Parallel()
	kube, ns := setUp(t)
	events := kube.CoreV1().Events(ns)
	for _, name := range []string{"a", "b"} {
		_, err := events.Create(t.Context(), &corev1.Event{ObjectMeta: metav1.ObjectMeta{Name: name}, InvolvedObject: corev1.ObjectReference{Namespace: ns}}, metav1.CreateOptions{})
		require.NoError(t, err)
	}
	other, err := kube.CoreV1().ConfigMaps(ns).Create(t.Context(), configMap("other"), metav1.CreateOptions{})
	require.NoError(t, err)
	list, err := events.List(t.Context(), metav1.ListOptions{ResourceVersion: "0", Limit: 1})
	require.NoError(t, err)
	assert.Len(t, list.Items, 1)
	order, err := resourceversion.CompareResourceVersion(list.ResourceVersion, other.ResourceVersion)
	require.NoError(t, err)
	assert.GreaterOrEqual(t, order, 0)
}
