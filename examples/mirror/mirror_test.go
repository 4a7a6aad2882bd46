package main

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

func TestSecretFollowsItsConfigMap(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		h.Start(func(c reconciletest.Clients) ([]reconcile.Runner, error) {
			return []reconcile.Runner{reconcile.RunnerFunc(func(ctx context.Context) error { return run(ctx, c.Kube) })}, nil
		})
		h.Add(&corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web", Labels: map[string]string{"mirror": "true"}},
			Data:       map[string]string{"greeting": "hello"},
		})
		h.Settle()
		secret, err := h.Kube.CoreV1().Secrets("shop").Get(t.Context(), "web", metav1.GetOptions{})
		require.NoError(t, err)
		require.Equal(t, "hello", string(secret.Data["greeting"]))
	})
}
