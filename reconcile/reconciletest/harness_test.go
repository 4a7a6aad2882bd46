package reconciletest_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2/ktesting"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

var errBroken = errors.New("the shop is closed")

// touch edits the Widget shop/web.
func touch(t *testing.T, h *reconciletest.Harness) {
	patch := fmt.Appendf(nil, `{"metadata": {"annotations": {"touched": %q}}}`, time.Now())
	_, err := widgetsOf(t, h).Patch(t.Context(), "web", types.MergePatchType, patch, metav1.PatchOptions{})
	require.NoError(t, err)
}

func TestSettleTakesNoTimeWhenAllGoesWell(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		began := time.Now()
		startWith(h, childThenDone)
		h.Settle()
		assert.Zero(t, time.Since(began))
		assert.Equal(t, "[create secrets shop/web update widgets/status shop/web]", fmt.Sprint(h.Writes()))
		assert.Equal(t, "widgets", h.Runs()[0].Controller)
	})
}

func TestSettleWaitsOutFailures(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		h.Install(widgetCRD)
		h.FailNext("create", "secrets", errBroken)
		h.FailNext("create", "secrets", errBroken)
		h.FailNext("update", "widgets/status", apierrors.NewServiceUnavailable("later"))
		h.Start(controller(childThenDone))
		h.Add(&Widget{ObjectMeta: named("web")})
		h.Settle()

		writes := h.Writes()
		require.Len(t, writes, 5)
		assert.ErrorIs(t, writes[1].Err, errBroken)
		assert.NoError(t, writes[2].Err)
		assert.True(t, apierrors.IsServiceUnavailable(writes[3].Err))
		assert.NoError(t, writes[4].Err)
	})
}

func TestSettleWaitsForASlowRun(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		startWith(h, func(ctx context.Context, a *app, req *reconcile.Request, w *Widget) error {
			time.Sleep(3 * time.Second)
			return fixedName(ctx, a, req, w)
		})
		require.Empty(t, secretsOf(t, h))
		h.Settle()
		assert.Len(t, secretsOf(t, h), 1)
	})
}

func TestAFatalKeyIsSettled(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		startWith(h, func(context.Context, *app, *reconcile.Request, *Widget) error { return reconcile.Fatal(errBroken) })
		h.Settle()
		require.Len(t, h.Runs(), 1)
		assert.ErrorIs(t, h.Runs()[0].Err, errBroken)
	})
}

func TestOnlyAdvanceWaitsForARequeue(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		startWith(h, func(_ context.Context, _ *app, req *reconcile.Request, _ *Widget) error {
			req.RequeueAfter(time.Second)
			return nil
		})
		h.Settle()
		require.Len(t, h.Runs(), 1)
		h.Advance(time.Hour - 1) // more runs than a loop without pauses may make
		require.Len(t, h.Runs(), 3600)
		h.Advance(1)
		assert.Len(t, h.Runs(), 3601)
	})
}

func TestADelayedWatchLeavesTheCacheStale(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		startWith(h, idle)
		h.DelayWatch("widgets", time.Minute)
		began := time.Now()
		touch(t, h)
		h.Advance(time.Minute - 1)
		require.Len(t, h.Runs(), 1)
		h.Settle()
		assert.Len(t, h.Runs(), 2)
		assert.Equal(t, time.Minute, time.Since(began))
	})
}

func TestRestartKeepsTheServerAndLosesTheMemory(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		var lives []*app
		startWith(h, func(_ context.Context, a *app, _ *reconcile.Request, _ *Widget) error {
			lives = append(lives, a)
			return nil
		})
		h.Stop()
		touch(t, h)
		h.Advance(time.Hour)
		require.Len(t, lives, 1)
		h.Restart()
		h.Restart()
		require.Len(t, lives, 3)
		assert.NotSame(t, lives[1], lives[2])

		_, err := lives[1].clients.Kube.CoreV1().Secrets("shop").Create(t.Context(), &corev1.Secret{ObjectMeta: named("late")}, metav1.CreateOptions{})
		assert.ErrorContains(t, err, "this process has ended")
		assert.Empty(t, secretsOf(t, h))
	})
}

func TestABurstReachesTheController(t *testing.T) {
	if testing.Short() {
		t.Skip("it makes 10,000 objects")
	}
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		h.Start(newMirror)
		h.DelayWatch("configmaps", time.Second) // so that none is read until all are written
		for i := range 10_000 {
			_, err := h.Kube.CoreV1().ConfigMaps("shop").Create(t.Context(), &corev1.ConfigMap{ObjectMeta: named(strconv.Itoa(i))}, metav1.CreateOptions{})
			require.NoError(t, err)
		}
		h.Settle()
		assert.Len(t, secretsOf(t, h), 10_000)
	})
}

func TestAKindCanBeInstalledUnderARunningController(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		var clients reconciletest.Clients
		h.Start(func(c reconciletest.Clients) ([]reconcile.Runner, error) {
			clients = c
			whole := informer.New(c.Dynamic.Resource(widgetCRD.Resource).Namespace, informer.Options{Optional: true})
			partial := informer.New(c.Metadata.Resource(widgetCRD.Resource).Namespace, informer.Options{Optional: true})
			nothing := func(context.Context, *reconcile.Request) error { return nil }
			first, err1 := reconcile.New("dynamic", nothing, reconcile.Options{Sources: []informer.Source{whole.Changes()}})
			second, err2 := reconcile.New("metadata", nothing, reconcile.Options{Sources: []informer.Source{partial.Changes()}})
			return []reconcile.Runner{whole, partial, first, second}, errors.Join(err1, err2)
		})
		_, err := clients.Kube.Discovery().ServerResourcesForGroupVersion("shop.example/v1")
		require.True(t, apierrors.IsNotFound(err))

		h.Install(widgetCRD)
		h.Add(&Widget{ObjectMeta: named("web")})
		h.Advance(time.Minute)
		assert.Len(t, h.Runs(), 2)
		resources, err := clients.Kube.Discovery().ServerResourcesForGroupVersion("shop.example/v1")
		require.NoError(t, err)
		assert.Equal(t, "Widget", resources.APIResources[0].Kind)
	})
}

func TestStartWaitsOutAFailedList(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		h.FailNext("list", "secrets", apierrors.NewInternalError(errBroken))
		startWith(h, fixedName)
		assert.Len(t, secretsOf(t, h), 1)
	})
}

func TestClientGoErrorsDoNotSleepForDecades(t *testing.T) {
	utilruntime.HandleErrorWithLogger(ktesting.NewLogger(t, ktesting.NewConfig()), errBroken, "Outside, by the real clock")
	reconciletest.Test(t, func(t *testing.T, _ *reconciletest.Harness) {
		began := time.Now()
		utilruntime.HandleErrorWithLogger(ktesting.NewLogger(t, ktesting.NewConfig()), errBroken, "Inside")
		assert.Zero(t, time.Since(began))
	})
}

func TestAddKeepsTheStatus(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		h.Add(&appsv1.Deployment{ObjectMeta: named("web"), Status: appsv1.DeploymentStatus{ReadyReplicas: 2}})
		got, err := h.Kube.AppsV1().Deployments("shop").Get(t.Context(), "web", metav1.GetOptions{})
		require.NoError(t, err)
		assert.EqualValues(t, 2, got.Status.ReadyReplicas)
	})
}

func TestAnUnstructuredObjectReadsAsTyped(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		h.Add(&unstructured.Unstructured{Object: map[string]any{
			"apiVersion": "v1", "kind": "Secret",
			"metadata":   map[string]any{"namespace": "shop", "name": "web"},
			"stringData": map[string]any{"token": "t"},
		}})
		secrets := secretsOf(t, h)
		require.Len(t, secrets, 1)
		assert.Equal(t, "t", string(secrets[0].Data["token"]))
	})
}

func TestATransformIsNoMutationOfTheCache(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		h.Start(func(c reconciletest.Clients) ([]reconcile.Runner, error) {
			configs := informer.New(c.Kube.CoreV1().ConfigMaps, informer.Options{Transform: func(o metav1.Object) { o.(*corev1.ConfigMap).Data = nil }})
			ctl, err := reconcile.New("mirror", reconcile.For(configs, mirror(c.Kube)), reconcile.Options{Sources: []informer.Source{configs.Changes()}})
			return []reconcile.Runner{configs, ctl}, err
		})
		h.Add(&corev1.ConfigMap{ObjectMeta: named("web"), Data: map[string]string{"large": "value"}})
		h.Settle()
		assert.Empty(t, secretsOf(t, h)[0].Data)
		stored, err := h.Kube.CoreV1().ConfigMaps("shop").Get(t.Context(), "web", metav1.GetOptions{})
		require.NoError(t, err)
		assert.NotEmpty(t, stored.Data)
	})
}

func TestAReactorAnswersWhatIsNotImitated(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		bind := func() error {
			return h.Kube.CoreV1().Pods("shop").Bind(t.Context(), &corev1.Binding{ObjectMeta: named("web")}, metav1.CreateOptions{})
		}
		require.ErrorContains(t, bind(), "does not imitate pods/binding: answer it with PrependReactor")
		h.Kube.PrependReactor("create", "pods", func(clienttesting.Action) (bool, runtime.Object, error) { return true, nil, nil })
		assert.NoError(t, bind())
	})
}

func TestARecorderWritesEvents(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		var events record.EventBroadcaster
		h.Install(widgetCRD)
		h.Start(func(c reconciletest.Clients) ([]reconcile.Runner, error) {
			events = record.NewBroadcaster()
			events.StartRecordingToSink(&corev1client.EventSinkImpl{Interface: c.Kube.CoreV1().Events("")})
			broadcaster := reconcile.RunnerFunc(func(ctx context.Context) error {
				<-ctx.Done()
				events.Shutdown()
				return nil
			})
			parts, err := controller(idle)(c)
			return append([]reconcile.Runner{broadcaster}, parts...), err
		})
		about := &corev1.ObjectReference{Kind: "Widget", Namespace: "shop", Name: "web"}
		events.NewRecorder(runtime.NewScheme(), corev1.EventSource{}).Event(about, corev1.EventTypeWarning, "Closed", "Come back later")
		h.Settle()
		list, err := h.Kube.CoreV1().Events("shop").List(t.Context(), metav1.ListOptions{FieldSelector: "involvedObject.name=web"})
		require.NoError(t, err)
		assert.Len(t, list.Items, 1)
	})
}
