package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/app"
	"github.com/setpoint/setpoint/informer/crdclient"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

var fooResource = schema.GroupVersionResource{Group: "tutorial.example", Version: "v1", Resource: "foos"}

// start runs the controller, and adds a Foo and its ConfigMap. It returns the user's client for Foos.
func start(t *testing.T, h *reconciletest.Harness) crdclient.Interface[*Foo] {
	h.Install(reconciletest.CRD{Manifest: crd})
	h.CollectGarbage()
	h.Add(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "settings"}, Data: map[string]string{"MODE": "fast"}})
	h.Start(func(c reconciletest.Clients) ([]reconcile.Runner, error) { return app.Parts("foo", c.Config, setup) })
	h.Add(&Foo{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "example"},
		Spec:       FooSpec{DeploymentName: "web", Replicas: 2, ConfigMapName: "settings"},
	})
	h.Settle()
	client, err := crdclient.New[*Foo](h.Config, fooResource, crdclient.Options{})
	require.NoError(t, err)
	return client.Namespace("shop")
}

func TestAudit(t *testing.T) {
	reconciletest.Audit(t, func(t *testing.T, h *reconciletest.Harness) (check func()) {
		foos := start(t, h)
		_, err := foos.Patch(t.Context(), "example", types.MergePatchType, []byte(`{"spec":{"replicas":3}}`), metav1.PatchOptions{})
		require.NoError(t, err)

		return func() {
			d, err := h.Kube.AppsV1().Deployments("shop").Get(t.Context(), "web", metav1.GetOptions{})
			require.NoError(t, err)
			require.EqualValues(t, 3, *d.Spec.Replicas)
			require.Equal(t, "RollingOut", ready(t, foos).Reason)
		}
	})
}

func ready(t *testing.T, foos crdclient.Interface[*Foo]) *metav1.Condition {
	foo, err := foos.Get(t.Context(), "example", metav1.GetOptions{})
	require.NoError(t, err)
	condition := meta.FindStatusCondition(foo.Status.Conditions, "Ready")
	require.NotNil(t, condition)
	return condition
}

func TestCreateScaleAndReport(t *testing.T) {
	reconciletest.Audit(t, func(t *testing.T, h *reconciletest.Harness) (check func()) {
		foos, deployments := start(t, h), h.Kube.AppsV1().Deployments("shop")
		_, err := foos.Patch(t.Context(), "example", types.MergePatchType, []byte(`{"spec":{"replicas":3}}`), metav1.PatchOptions{})
		require.NoError(t, err)
		h.Settle()
		rolledOut := `{"status":{"observedGeneration":2,"replicas":3,"updatedReplicas":3,"availableReplicas":3}}`
		_, err = deployments.Patch(t.Context(), "web", types.MergePatchType, []byte(rolledOut), metav1.PatchOptions{}, "status")
		require.NoError(t, err)

		return func() {
			d, err := deployments.Get(t.Context(), "web", metav1.GetOptions{})
			require.NoError(t, err)
			require.EqualValues(t, 3, *d.Spec.Replicas)
			foo, err := foos.Get(t.Context(), "example", metav1.GetOptions{})
			require.NoError(t, err)
			require.EqualValues(t, 3, foo.Status.AvailableReplicas)
			require.Equal(t, metav1.ConditionTrue, ready(t, foos).Status)
		}
	})
}

func TestRefuseADeploymentOfSomeoneElse(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		h.Add(&appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}})
		start(t, h)
		h.Advance(time.Hour)

		deployments := h.Kube.AppsV1().Deployments("shop")
		d, err := deployments.Get(t.Context(), "web", metav1.GetOptions{})
		require.NoError(t, err)
		require.EqualValues(t, 1, *d.Spec.Replicas) // the default
		events, err := h.Kube.CoreV1().Events("shop").List(t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		require.Len(t, events.Items, 1)
		require.Contains(t, events.Items[0].Message, "Deployment shop/web: it already exists and is not owned by this Foo")

		require.NoError(t, deployments.Delete(t.Context(), "web", metav1.DeleteOptions{}))
		h.Settle()
		d, err = deployments.Get(t.Context(), "web", metav1.GetOptions{})
		require.NoError(t, err)
		require.Equal(t, "example", metav1.GetControllerOf(d).Name)
	})
}
