//go:build e2e

package compact_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/informer/compact"
	"github.com/setpoint/setpoint/internal/test/cluster"
	"github.com/setpoint/setpoint/internal/test/e2e"
)

func TestMain(m *testing.M) { e2e.Main(m) }

// follow runs an informer on each store. The function that it returns waits until both hold
// the same objects, at least that many, and all packed.
func follow[T informer.Object](t *testing.T, build func(informer.Options) *informer.Informer[T]) (requireSame func(atLeast int)) {
	plain, packed := build(informer.Options{}), build(informer.Options{Store: compact.Store()})
	for _, objects := range []*informer.Informer[T]{plain, packed} {
		stopped := make(chan error)
		go func() { stopped <- objects.Run(t.Context()) }()
		t.Cleanup(func() { assert.NoError(t, <-stopped) })
	}
	return func(atLeast int) {
		require.EventuallyWithT(t, func(t *assert.CollectT) {
			want, err := plain.List("", nil)
			require.NoError(t, err)
			got, err := packed.List("", nil)
			require.NoError(t, err)
			require.GreaterOrEqual(t, len(got), atLeast)
			require.Equal(t, want, got)
			require.Zero(t, packed.Stats().Unpacked)
		}, time.Minute, 50*time.Millisecond)
	}
}

func TestBothStoresHoldTheSamePodsThroughEveryClient(t *testing.T) {
	config, c := e2e.Shared(t).Config(), cluster.New(1)
	kube, resource := kubernetes.NewForConfigOrDie(config), corev1.SchemeGroupVersion.WithResource("pods")
	checks := []func(int){
		follow(t, func(o informer.Options) *informer.Informer[*corev1.Pod] { return informer.New(kube.CoreV1().Pods, o) }),
		follow(t, func(o informer.Options) *informer.Informer[*unstructured.Unstructured] {
			return informer.New(dynamic.NewForConfigOrDie(config).Resource(resource).Namespace, o)
		}),
		follow(t, func(o informer.Options) *informer.Informer[*metav1.PartialObjectMetadata] {
			return informer.New(metadata.NewForConfigOrDie(config).Resource(resource).Namespace, o)
		}),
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

func TestBothStoresHoldTheSameOfAllThatANewServerHas(t *testing.T) {
	config := e2e.Shared(t).Config()
	config.WarningHandler = rest.NoWarnings{}
	lists, err := discovery.NewDiscoveryClientForConfigOrDie(config).ServerPreferredResources()
	require.NoError(t, err)
	resources, err := discovery.GroupVersionResources(discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "watch"}}, lists))
	require.NoError(t, err)
	require.Contains(t, resources, schema.GroupVersionResource{Group: "rbac.authorization.k8s.io", Version: "v1", Resource: "clusterroles"})
	var checks []func(int)
	for resource := range resources {
		checks = append(checks, follow(t, func(o informer.Options) *informer.Informer[*unstructured.Unstructured] {
			return informer.New(dynamic.NewForConfigOrDie(config).Resource(resource).Namespace, o)
		}))
	}
	for _, requireSame := range checks {
		requireSame(0)
	}
}

// The benchmarks' figures rest on this.
func TestInventedPodsHaveTheManagedFieldsThatTheServerWrites(t *testing.T) {
	kube := kubernetes.NewForConfigOrDie(e2e.Shared(t).Config())
	server, err := kube.Discovery().ServerVersion()
	require.NoError(t, err)
	if version.MustParse(server.GitVersion).LessThan(version.MajorMinor(1, 34)) {
		t.Skip("the invented Pods have status.observedGeneration, which this server drops")
	}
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
