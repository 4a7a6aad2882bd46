package main

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/app"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

// start runs the controller, and adds a ConfigMap for it.
func start(h *reconciletest.Harness) {
	h.CollectGarbage()
	h.Start(func(c reconciletest.Clients) ([]reconcile.Runner, error) { return app.Parts("mirror", c.Config, setup) })
	h.Add(&corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web", Labels: map[string]string{"mirror": "true"}},
		Data:       map[string]string{"greeting": "hello"},
	})
	h.Settle()
}

func edit(t *testing.T, h *reconciletest.Harness, patch string) {
	_, err := h.Kube.CoreV1().ConfigMaps("shop").Patch(t.Context(), "web", types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	require.NoError(t, err)
}

func TestSecretFollowsItsConfigMap(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		start(h)
		secret, err := h.Kube.CoreV1().Secrets("shop").Get(t.Context(), "web", metav1.GetOptions{})
		require.NoError(t, err)
		require.Equal(t, "hello", string(secret.Data["greeting"]))

		edit(t, h, `{"metadata":{"labels":null}}`)
		h.Settle()
		_, err = h.Kube.CoreV1().Secrets("shop").Get(t.Context(), "web", metav1.GetOptions{})
		require.ErrorContains(t, err, "not found")
	})
}

func TestAnotherProgramsSecretForTheSameConfigMapStays(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		start(h)
		cm, err := h.Kube.CoreV1().ConfigMaps("shop").Get(t.Context(), "web", metav1.GetOptions{})
		require.NoError(t, err)
		owner := metav1.NewControllerRef(cm, corev1.SchemeGroupVersion.WithKind("ConfigMap"))
		h.Add(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "theirs", OwnerReferences: []metav1.OwnerReference{*owner}}})
		edit(t, h, `{"metadata":{"labels":null}}`)
		h.Settle()
		_, err = h.Kube.CoreV1().Secrets("shop").Get(t.Context(), "theirs", metav1.GetOptions{})
		require.NoError(t, err)
	})
}

func TestAudit(t *testing.T) {
	reconciletest.Audit(t, func(t *testing.T, h *reconciletest.Harness) (check func()) {
		start(h)
		edit(t, h, `{"data":{"greeting":null,"farewell":"bye"}}`)
		return func() {
			secret, err := h.Kube.CoreV1().Secrets("shop").Get(t.Context(), "web", metav1.GetOptions{})
			require.NoError(t, err)
			require.Equal(t, map[string][]byte{"farewell": []byte("bye")}, secret.Data)
		}
	})
}
