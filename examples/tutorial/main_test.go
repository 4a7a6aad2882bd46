package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/informer/crdclient"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

// start runs the controller and adds a Foo. It returns the user's client for Foos.
func start(t *testing.T, h *reconciletest.Harness) crdclient.Interface[*Foo] {
	h.Install(reconciletest.CRD{Resource: fooResource, Kind: fooKind.Kind})
	h.Start(func(c reconciletest.Clients) ([]reconcile.Runner, error) {
		return build(t.Context(), c.Config, c.Kube)
	})
	h.Add(&Foo{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "example"},
		Spec:       FooSpec{DeploymentName: "web", Replicas: 2},
	})
	client, err := crdclient.New[*Foo](h.Config, fooResource, crdclient.Options{})
	require.NoError(t, err)
	return client.Namespace("shop")
}

func TestCreateScaleAndReport(t *testing.T) {
	reconciletest.Sweep(t, func(t *testing.T, h *reconciletest.Harness) (check func()) {
		foos, deployments := start(t, h), h.Kube.AppsV1().Deployments("shop")
		h.Settle()
		_, err := foos.Patch(t.Context(), "example", types.MergePatchType, []byte(`{"spec":{"replicas":3}}`), metav1.PatchOptions{})
		require.NoError(t, err)
		h.Settle()
		_, err = deployments.Patch(t.Context(), "web", types.MergePatchType, []byte(`{"status":{"availableReplicas":1}}`), metav1.PatchOptions{}, "status")
		require.NoError(t, err)

		return func() {
			d, err := deployments.Get(t.Context(), "web", metav1.GetOptions{})
			require.NoError(t, err)
			require.EqualValues(t, 3, *d.Spec.Replicas)
			foo, err := foos.Get(t.Context(), "example", metav1.GetOptions{})
			require.NoError(t, err)
			require.EqualValues(t, 1, foo.Status.AvailableReplicas)
		}
	})
}

func TestRefuseADeploymentOfSomeoneElse(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		h.Add(&appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}})
		start(t, h)
		h.Advance(time.Hour) // not Settle, which would wait for the Foo to stop failing

		deployments := h.Kube.AppsV1().Deployments("shop")
		d, err := deployments.Get(t.Context(), "web", metav1.GetOptions{})
		require.NoError(t, err)
		require.Nil(t, d.Spec.Replicas)
		events, err := h.Kube.CoreV1().Events("shop").List(t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		require.Len(t, events.Items, 1)
		require.Equal(t, "deployment web is not owned by this Foo", events.Items[0].Message)

		require.NoError(t, deployments.Delete(t.Context(), "web", metav1.DeleteOptions{}))
		h.Advance(time.Minute)
		d, err = deployments.Get(t.Context(), "web", metav1.GetOptions{})
		require.NoError(t, err)
		require.Equal(t, "example", metav1.GetControllerOf(d).Name)
	})
}
