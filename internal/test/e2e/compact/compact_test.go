//go:build e2e

package compact_test

import (
	"context"
	"fmt"
	goruntime "runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/informer/compact"
	"github.com/setpoint/setpoint/internal/test/cluster"
	"github.com/setpoint/setpoint/internal/test/e2e"
)

func TestMain(m *testing.M) { e2e.Main(m) }

type client[L runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

func listWatch[L runtime.Object](c client[L]) *cache.ListWatch {
	return &cache.ListWatch{
		ListWithContextFunc:  func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) { return c.List(ctx, opts) },
		WatchFuncWithContext: c.Watch,
	}
}

// follow runs client-go's informer and the packed one, which packs however few objects there
// are. The function that it returns waits until both hold the same objects, at least that many.
func follow(t *testing.T, lw cache.ListerWatcher, example runtime.Object) (requireSame func(atLeast int)) {
	stock, packed := cache.NewSharedIndexInformer(lw, example, 0, nil), compact.NewSharedIndexInformer(lw, example, 0, nil)
	go stock.RunWithContext(t.Context())
	go packed.RunWithContext(t.Context())
	return func(atLeast int) {
		require.True(t, cache.WaitFor(t.Context(), "", stock.HasSyncedChecker(), packed.HasSyncedChecker()))
		require.EventuallyWithT(t, func(t *assert.CollectT) {
			goruntime.GC() // or the packed informer would give the objects that it was sent
			keys := stock.GetStore().ListKeys()
			require.GreaterOrEqual(t, len(keys), atLeast)
			require.Len(t, packed.GetStore().ListKeys(), len(keys))
			for _, key := range keys {
				want, _, _ := stock.GetStore().GetByKey(key)
				got, _, _ := packed.GetStore().GetByKey(key)
				require.Equal(t, want, got)
			}
		}, time.Minute, 50*time.Millisecond)
	}
}

func TestPackedPodsComeBackEqualThroughEveryClient(t *testing.T) {
	config, c := e2e.Shared(t).Config(), cluster.New(1)
	kube, resource := kubernetes.NewForConfigOrDie(config), corev1.SchemeGroupVersion.WithResource("pods")
	checks := []func(int){
		follow(t, listWatch(kube.CoreV1().Pods("")), &corev1.Pod{}),
		follow(t, listWatch(dynamic.NewForConfigOrDie(config).Resource(resource)), &unstructured.Unstructured{}),
		follow(t, listWatch(metadata.NewForConfigOrDie(config).Resource(resource)), &metav1.PartialObjectMetadata{}),
	}
	pods := kube.CoreV1().Pods(metav1.NamespaceDefault)
	for pod := range c.Pods(40, 4) {
		pod.Namespace = metav1.NamespaceDefault
		stored, err := cluster.Load(t.Context(), pods, pod)
		require.NoError(t, err)
		stored.Status = c.Restart(pod).Status
		_, err = pods.UpdateStatus(t.Context(), stored, metav1.UpdateOptions{})
		require.NoError(t, err)
	}
	for _, requireSame := range checks {
		requireSame(40)
	}
}

func TestAllThatANewServerHasComesBackEqual(t *testing.T) {
	config := e2e.Shared(t).Config()
	config.WarningHandler = rest.NoWarnings{}
	lists, err := discovery.NewDiscoveryClientForConfigOrDie(config).ServerPreferredResources()
	require.NoError(t, err)
	resources, err := discovery.GroupVersionResources(discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "watch"}}, lists))
	require.NoError(t, err)
	require.Contains(t, resources, schema.GroupVersionResource{Group: "rbac.authorization.k8s.io", Version: "v1", Resource: "clusterroles"})
	var checks []func(int)
	for resource := range resources {
		checks = append(checks, follow(t, listWatch(dynamic.NewForConfigOrDie(config).Resource(resource)), &unstructured.Unstructured{}))
	}
	for _, requireSame := range checks {
		requireSame(0)
	}
}

type noStreaming struct{ *cache.ListWatch }

func (noStreaming) IsWatchListSemanticsUnSupported() bool { return true }

func TestACacheOfMoreThanAThousandObjects(t *testing.T) {
	const count = 1100
	core := kubernetes.NewForConfigOrDie(e2e.Shared(t).Config()).CoreV1()
	configs := core.ConfigMaps(metav1.NamespaceDefault)
	var group errgroup.Group
	group.SetLimit(8)
	for n := range count {
		group.Go(func() error {
			_, err := configs.Create(t.Context(), &corev1.ConfigMap{
				ObjectMeta: metav1.ObjectMeta{GenerateName: "many-"}, Data: map[string]string{"number": fmt.Sprint(n)},
			}, metav1.CreateOptions{})
			return err
		})
	}
	require.NoError(t, group.Wait())

	t.Run("the packed informer lists in pages where it cannot stream", func(t *testing.T) {
		var pages atomic.Int32
		lw := listWatch(configs)
		lw.ListWithContextFunc = func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
			list, err := configs.List(ctx, opts)
			if err == nil && opts.ResourceVersion == "" && assert.LessOrEqual(t, len(list.Items), 500) { // client-go's asks for version 0
				pages.Add(1)
			}
			return list, err
		}
		follow(t, noStreaming{lw}, &corev1.ConfigMap{})(count)
		assert.GreaterOrEqual(t, pages.Load(), int32(3))
	})

	t.Run("the compact store holds what the server has", func(t *testing.T) {
		objects := informer.New(core.ConfigMaps, informer.Options{Store: compact.Store()})
		stopped := make(chan error)
		go func() { stopped <- objects.Run(t.Context()) }()
		t.Cleanup(func() { assert.NoError(t, <-stopped) })
		require.NoError(t, objects.WaitForSync(t.Context()))
		want, err := configs.List(t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		for _, cm := range want.Items {
			got, err := objects.Get(cache.MetaObjectToName(&cm))
			require.NoError(t, err)
			require.Equal(t, &cm, got)
		}
		assert.Zero(t, objects.Stats().Unpacked)
	})
}

// The benchmarks' figures rest on this.
func TestInventedPodsHaveTheManagedFieldsThatTheServerWrites(t *testing.T) {
	kube := kubernetes.NewForConfigOrDie(e2e.Shared(t).Config())
	e2e.SkipBefore(t, e2e.Shared(t), "1.34", "the invented Pods have status.observedGeneration, which this server drops")
	pods, c := kube.CoreV1().Pods(metav1.NamespaceDefault), cluster.New(2)
	for range 30 {
		w := c.Workload()
		invented := c.Start(w, c.Pending(w))
		// What admission and the scheduler add has no manager, so it is not sent.
		sent := invented.DeepCopy()
		sent.Namespace, sent.Spec = metav1.NamespaceDefault, w.Template.Spec
		stored, err := cluster.Load(t.Context(), pods, sent)
		require.NoError(t, err)
		require.Len(t, stored.ManagedFields, len(invented.ManagedFields))
		for _, got := range invented.ManagedFields {
			at := slices.IndexFunc(stored.ManagedFields, func(e metav1.ManagedFieldsEntry) bool { return e.Manager == got.Manager })
			require.JSONEq(t, stored.ManagedFields[at].FieldsV1.GetRawString(), got.FieldsV1.GetRawString())
		}
	}
}
