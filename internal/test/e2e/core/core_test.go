//go:build e2e

// Package core_test runs informers and controllers on a real API server.
package core_test

import (
	"context"
	"fmt"
	"net/http"
	"runtime"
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
	"k8s.io/apimachinery/pkg/watch"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/test/controlplane"
	"github.com/setpoint/setpoint/internal/test/e2e"
	"github.com/setpoint/setpoint/internal/test/lagging"
	"github.com/setpoint/setpoint/internal/test/mirror"
	"github.com/setpoint/setpoint/reconcile"
)

func TestMain(m *testing.M) { e2e.Main(m) }

func setUp(t *testing.T) (kube *kubernetes.Clientset, namespace string) {
	cp := e2e.Shared(t)
	return kubernetes.NewForConfigOrDie(cp.Config()), e2e.Namespace(t, cp)
}

// start runs the parts until the test ends, or stop is called.
func start(t *testing.T, parts ...reconcile.Runner) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- reconcile.Run(ctx, parts...) }()
	stop = sync.OnceFunc(func() { cancel(); assert.NoError(t, <-done) })
	t.Cleanup(stop)
	return stop
}

func synced(t *testing.T, cache informer.Cache) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	require.NoError(t, cache.WaitForSync(ctx))
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	require.Eventually(t, holds, 90*time.Second, 20*time.Millisecond, what)
}

func TestWholeControllerRunsUnchangedAndLeavesNoGoroutine(t *testing.T) {
	kube, ns := setUp(t)
	ctx := t.Context()
	stop := start(t, reconcile.RunnerFunc(func(ctx context.Context) error { return mirror.Run(ctx, kube) }))
	mirrored := func(want string) func() bool {
		return func() bool {
			secret, err := kube.CoreV1().Secrets(ns).Get(ctx, "web", metav1.GetOptions{})
			return err == nil && string(secret.Data["greeting"]) == want
		}
	}
	for _, greeting := range []string{"hello", "goodbye"} {
		config := corev1apply.ConfigMap("web", ns).WithLabels(map[string]string{"mirror": "true"}).WithData(map[string]string{"greeting": greeting})
		_, err := kube.CoreV1().ConfigMaps(ns).Apply(ctx, config, metav1.ApplyOptions{FieldManager: "test"})
		require.NoError(t, err)
		eventually(t, "the Secret follows", mirrored(greeting))
	}
	require.NoError(t, kube.CoreV1().Secrets(ns).Delete(ctx, "web", metav1.DeleteOptions{}))
	eventually(t, "the Secret is back", mirrored("goodbye"))

	running := func() bool {
		stacks := make([]byte, 1<<22)
		text := string(stacks[:runtime.Stack(stacks, true)])
		return strings.Contains(text, "setpoint/informer") || strings.Contains(text, "setpoint/reconcile") ||
			strings.Contains(text, "client-go/tools/cache") || strings.Contains(text, "StreamWatcher")
	}
	require.True(t, running())
	stop()
	// Run has waited for them all. They may only need a moment to leave the stack.
	require.Eventually(t, func() bool { return !running() }, 2*time.Second, 20*time.Millisecond, "a goroutine is left")
}

type lateSecrets struct {
	corev1client.SecretInterface
	lag time.Duration
}

func (l lateSecrets) Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	w, err := l.SecretInterface.Watch(ctx, opts)
	if err != nil {
		return nil, err
	}
	return lagging.Watch(w, l.lag), nil
}

func TestLateWatchMakesNoDuplicateChildren(t *testing.T) {
	t.Parallel()
	assert.Equal(t, 200, countChildren(t, 200, true))
	assert.Greater(t, countChildren(t, 50, false), 50, "writing past the informer must show the fault, or this test proves nothing")
}

func countChildren(t *testing.T, count int, throughInformer bool) int {
	kube, ns := setUp(t)
	only := informer.Options{Namespaces: []string{ns}}
	parents := informer.New(kube.CoreV1().ConfigMaps, only)
	children := informer.New(func(ns string) lateSecrets { return lateSecrets{kube.CoreV1().Secrets(ns), 100 * time.Millisecond} }, only)
	byOwner := children.NewIndex(func(s *corev1.Secret) []string { return []string{string(metav1.GetControllerOf(s).UID)} })
	create := kube.CoreV1().Secrets(ns).Create
	if throughInformer {
		create = children.Create
	}
	var finished sync.Map
	c, err := reconcile.New("parents", reconcile.For(parents, func(ctx context.Context, req *reconcile.Request, parent *corev1.ConfigMap) error {
		if found, err := byOwner.List(string(parent.UID)); err != nil || len(found) > 0 {
			finished.Store(parent.Name, true)
			return err
		}
		req.RequeueAfter(time.Millisecond) // as a status write would
		_, err := create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{
			Namespace: ns, GenerateName: parent.Name + "-",
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(parent, corev1.SchemeGroupVersion.WithKind("ConfigMap"))},
		}}, metav1.CreateOptions{})
		return err
	}), reconcile.Options{Sources: []informer.Source{parents.Changes(), children.Owners(schema.GroupKind{Kind: "ConfigMap"})}})
	require.NoError(t, err)
	stop := start(t, parents, children, c)
	synced(t, children)

	pace := time.Tick(40 * time.Millisecond)
	for n := range count {
		<-pace
		_, err := kube.CoreV1().ConfigMaps(ns).Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("p", n)}}, metav1.CreateOptions{})
		require.NoError(t, err)
	}
	for n := range count {
		eventually(t, "each parent has a child", func() bool { _, ok := finished.Load(fmt.Sprint("p", n)); return ok })
	}
	eventually(t, "the watch catches up", func() bool { return children.Stats().Overlaid == 0 })
	stop()
	list, err := kube.CoreV1().Secrets(ns).List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	return len(list.Items)
}

func TestOverlayFollowsTheServersReplies(t *testing.T) {
	t.Parallel()
	kube, ns := setUp(t)
	ctx, key := t.Context(), informer.Key{Namespace: ns, Name: "a"}
	secrets := informer.New(func(ns string) deafSecrets { return deafSecrets{kube.CoreV1().Secrets(ns)} }, informer.Options{Namespaces: []string{ns}})
	start(t, secrets)
	synced(t, secrets)
	read := func() *corev1.Secret {
		secret, err := secrets.Get(key)
		require.NoError(t, err)
		return secret
	}

	applied, err := secrets.Write(ctx, func(ctx context.Context) (*corev1.Secret, error) {
		return kube.CoreV1().Secrets(ns).Apply(ctx, corev1apply.Secret("a", ns).WithFinalizers("example.com/hold"), metav1.ApplyOptions{FieldManager: "test"})
	})
	require.NoError(t, err)
	assert.Equal(t, applied, read())
	_, err = secrets.Patch(ctx, key, types.MergePatchType, []byte(`{"stringData":{"a":"b"}}`), metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}})
	require.NoError(t, err)
	assert.Equal(t, applied, read())
	require.NoError(t, secrets.Delete(ctx, applied, metav1.DeleteOptions{}))
	assert.NotNil(t, read().DeletionTimestamp)
	_, err = secrets.Patch(ctx, key, types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{})
	require.NoError(t, err)
	_, err = secrets.Get(key)
	assert.True(t, apierrors.IsNotFound(err), "got %v", err)

	successor, err := secrets.Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: ns, Name: "a"}}, metav1.CreateOptions{})
	require.NoError(t, err)
	assert.True(t, apierrors.IsConflict(secrets.Delete(ctx, applied, metav1.DeleteOptions{})))
	assert.Equal(t, successor, read())
}

// deafSecrets has a watch that never speaks.
type deafSecrets struct{ corev1client.SecretInterface }

func (deafSecrets) IsWatchListSemanticsUnSupported() bool { return true }

func (deafSecrets) Watch(context.Context, metav1.ListOptions) (watch.Interface, error) {
	return watch.NewFake(), nil
}

func TestTerminatingNamespaceStaysReadable(t *testing.T) {
	t.Parallel()
	kube, ns := setUp(t)
	namespaces := informer.NewCluster(metadata.NewForConfigOrDie(e2e.Shared(t).Config()).Resource(corev1.SchemeGroupVersion.WithResource("namespaces")), informer.Options{})
	start(t, namespaces)
	synced(t, namespaces)
	require.NoError(t, kube.CoreV1().Namespaces().Delete(t.Context(), ns, metav1.DeleteOptions{}))
	_, err := namespaces.Patch(t.Context(), informer.Key{Name: ns}, types.MergePatchType, []byte(`{"metadata":{"labels":{"a":"b"}}}`), metav1.PatchOptions{})
	require.NoError(t, err)
	got, err := namespaces.Get(informer.Key{Name: ns})
	require.NoError(t, err)
	assert.NotNil(t, got.DeletionTimestamp)
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func TestStreamingListAndTheListFallback(t *testing.T) {
	for name, cp := range map[string]*controlplane.ControlPlane{
		"streaming": e2e.Own(t, controlplane.Options{APIServerFlags: []string{e2e.StreamingLists}}),
		"fallback":  e2e.Own(t, controlplane.Options{APIServerFlags: []string{"--feature-gates=WatchList=false"}}),
	} {
		t.Run(name, func(t *testing.T) {
			ns, config := e2e.Namespace(t, cp), cp.Config()
			var lists, streams atomic.Int64
			config.Wrap(func(next http.RoundTripper) http.RoundTripper {
				return roundTripper(func(r *http.Request) (*http.Response, error) {
					if query := r.URL.Query(); query.Has("sendInitialEvents") {
						streams.Add(1)
					} else if r.Method == http.MethodGet && !query.Has("watch") {
						assert.Empty(t, query.Get("resourceVersion"))
						lists.Add(1)
					}
					return next.RoundTrip(r)
				})
			})
			kube := kubernetes.NewForConfigOrDie(config)
			create := func(n int) {
				_, err := kube.CoreV1().ConfigMaps(ns).Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("c", n)}}, metav1.CreateOptions{})
				require.NoError(t, err)
			}
			for n := range 501 { // one more than a page
				create(n)
			}
			configs := informer.New(kube.CoreV1().ConfigMaps, informer.Options{Namespaces: []string{ns}})
			start(t, configs)
			synced(t, configs)
			all, err := configs.List(ns, nil)
			require.NoError(t, err)
			assert.Len(t, all, 501)
			create(501)
			eventually(t, "the watch goes on", func() bool { return configs.Stats().Objects == 502 })
			assert.EqualValues(t, 1, streams.Load())
			assert.EqualValues(t, map[string]int{"streaming": 0, "fallback": 2}[name], lists.Load())
		})
	}
}

func TestForbiddenListNamesItsCause(t *testing.T) {
	t.Parallel()
	config := e2e.Shared(t).Config()
	config.Impersonate.UserName = "nobody"
	secrets := informer.New(kubernetes.NewForConfigOrDie(config).CoreV1().Secrets, informer.Options{Namespaces: []string{"default"}, Optional: true})
	start(t, secrets)
	eventually(t, "the cause shows", func() bool {
		return strings.Contains(fmt.Sprint(secrets.Stats().Err), `list Secret in namespace default: secrets is forbidden: User "nobody"`)
	})
}

var gadgetResource = schema.GroupVersionResource{Group: "core.setpoint.example", Version: "v1", Resource: "gadgets"}

const gadgetCRD = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gadgets.core.setpoint.example}
spec:
  group: core.setpoint.example
  names: {plural: gadgets, kind: Gadget}
  scope: Namespaced
  versions:
  - {name: v1, served: true, storage: true, subresources: {status: {}}, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
`

func TestOptionalCRDComesAndGoes(t *testing.T) {
	t.Parallel()
	cp := e2e.Shared(t)
	ns, dyn := e2e.Namespace(t, cp), dynamic.NewForConfigOrDie(cp.Config())
	client := dyn.Resource(gadgetResource)
	gadgets := informer.New(client.Namespace, informer.Options{Optional: true, Resource: "gadgets"})
	var present atomic.Bool
	var runs atomic.Int64
	c, err := reconcile.New("gadgets", func(ctx context.Context, req *reconcile.Request) error {
		gadget, err := gadgets.Get(req.Key)
		if present.Store(err == nil); err != nil {
			return nil
		}
		// The patch differs each time, and names its version, so its event is an echo.
		patch := fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q},"status":{"run":%d}}`, gadget.GetResourceVersion(), runs.Add(1))
		_, err = gadgets.Patch(ctx, req.Key, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
		assert.NoError(t, err)
		return reconcile.Fatal(assert.AnError)
	}, reconcile.Options{Sources: []informer.Source{gadgets.Changes()}})
	require.NoError(t, err)
	start(t, gadgets, c)
	synced(t, gadgets)

	for round := range 2 {
		assert.False(t, gadgets.Installed())
		e2e.InstallCRD(t, cp, []byte(gadgetCRD))
		gadget := &unstructured.Unstructured{}
		gadget.SetGroupVersionKind(schema.GroupVersionKind{Group: "core.setpoint.example", Version: "v1", Kind: "Gadget"})
		gadget.SetName("a")
		_, err := client.Namespace(ns).Create(t.Context(), gadget, metav1.CreateOptions{})
		require.NoError(t, err)
		eventually(t, "the gadget runs, and its echo comes", func() bool { return present.Load() && c.Stats().Fatal == 1 && gadgets.Stats().Overlaid == 0 })
		assert.True(t, gadgets.Installed())
		assert.EqualValues(t, round+1, runs.Load())

		require.NoError(t, cp.Kubectl(t.Context(), "delete", "crd", "gadgets.core.setpoint.example").Run())
		eventually(t, "the kind is gone", func() bool { return !present.Load() && !gadgets.Installed() })
		require.NoError(t, c.Check())
	}
}

func TestScaleReplyIsNotTakenForTheObject(t *testing.T) {
	t.Parallel()
	kube, ns := setUp(t)
	_, err := kube.CoreV1().ReplicationControllers(ns).Create(t.Context(), &corev1.ReplicationController{
		ObjectMeta: metav1.ObjectMeta{Name: "a"},
		Spec: corev1.ReplicationControllerSpec{Template: &corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": "a"}},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "a", Image: "a"}}},
		}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	client := dynamic.NewForConfigOrDie(e2e.Shared(t).Config()).Resource(corev1.SchemeGroupVersion.WithResource("replicationcontrollers"))
	objects := informer.New(func(ns string) deafDynamic { return deafDynamic{client.Namespace(ns)} }, informer.Options{Namespaces: []string{ns}})
	start(t, objects)
	synced(t, objects)

	key := informer.Key{Namespace: ns, Name: "a"}
	reply, err := objects.Patch(t.Context(), key, types.MergePatchType, []byte(`{"spec":{"replicas":2}}`), metav1.PatchOptions{}, "scale")
	require.NoError(t, err)
	assert.Equal(t, "Scale", reply.GetKind())
	got, err := objects.Get(key)
	require.NoError(t, err)
	assert.Equal(t, "ReplicationController", got.GetKind())
}

type deafDynamic struct{ dynamic.ResourceInterface }

func (deafDynamic) IsWatchListSemanticsUnSupported() bool { return true }

func (deafDynamic) Watch(context.Context, metav1.ListOptions) (watch.Interface, error) {
	return watch.NewFake(), nil
}

func TestStartingServerDoesNotMakeAnOptionalKindLookAbsent(t *testing.T) {
	t.Parallel()
	cp := e2e.Own(t, controlplane.Options{})
	e2e.InstallCRD(t, cp, []byte(gadgetCRD))
	client := dynamic.NewForConfigOrDie(cp.Config()).Resource(gadgetResource)
	require.NoError(t, cp.StopAPIServer())

	// One informer's retries would be too sparse to meet the moment before the server
	// has read its CRDs, so a new informer makes each attempt.
	var absent, installed atomic.Int64
	start(t, reconcile.RunnerFunc(func(ctx context.Context) error {
		for ctx = klog.NewContext(ctx, klog.Logger{}); ctx.Err() == nil; {
			gadgets := informer.New(client.Namespace, informer.Options{Optional: true})
			attempt, giveUp := context.WithCancel(ctx)
			var running sync.WaitGroup
			running.Go(func() { assert.NoError(t, gadgets.Run(attempt)) })
			for pace := time.Tick(2 * time.Millisecond); ctx.Err() == nil; <-pace {
				stats := gadgets.Stats()
				if stats.Installed {
					installed.Add(1)
				} else if stats.Synced {
					absent.Add(1)
				}
				if stats.Synced || strings.Contains(stats.Err.Error(), "cache has not synced") {
					break
				}
			}
			giveUp()
			running.Wait()
		}
		return nil
	}))
	require.NoError(t, cp.StartAPIServer(t.Context()))
	eventually(t, "the kind is served", func() bool { return installed.Load() > 0 })
	assert.Zero(t, absent.Load())
}
