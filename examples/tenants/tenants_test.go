package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/app"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

// start returns a function that names the caches of the counting controller.
func start(h *reconciletest.Harness) (caches func() []string) {
	var counts *reconcile.Controller
	h.Start(func(c reconciletest.Clients) ([]reconcile.Runner, error) {
		return app.Parts("tenants", c.Config, func(a *app.App) error {
			counter, err := newCounter(a)
			if err == nil {
				counts = counter.watches.controller
			}
			return err
		})
	})
	return func() (names []string) {
		for _, cache := range counts.Stats().Caches {
			names = append(names, cache.Resource)
		}
		return names
	}
}

func tenant(name string) *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{tenantLabel: "true"}}}
}

func request(namespace, kind string) *corev1.ConfigMap {
	return &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "request", Labels: map[string]string{countLabel: ""}},
		Data:       map[string]string{"apiVersion": "v1", "kind": kind},
	}
}

func secret(namespace, name string) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
}

func countIn(t *testing.T, h *reconciletest.Harness, namespace string) string {
	cm, err := h.Kube.CoreV1().ConfigMaps(namespace).Get(t.Context(), "request", metav1.GetOptions{})
	require.NoError(t, err)
	return cm.Data["count"]
}

func TestAWatchLivesFromItsFirstUserToItsLast(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		caches := start(h)
		h.Add(tenant("red"), tenant("blue"), secret("red", "a"), request("stranger", "Secret"))
		h.Settle()
		assert.Equal(t, []string{"ConfigMap"}, caches())

		h.Add(request("red", "Secret"), request("blue", "Secret"))
		h.Settle()
		assert.Equal(t, []string{"ConfigMap", "secrets"}, caches())
		assert.Equal(t, []string{"1", "0", ""}, []string{countIn(t, h, "red"), countIn(t, h, "blue"), countIn(t, h, "stranger")})

		_, err := h.Kube.CoreV1().Namespaces().Update(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "red"}}, metav1.UpdateOptions{})
		require.NoError(t, err)
		h.Settle()
		h.Add(secret("red", "b"), secret("blue", "b"))
		h.Settle()
		assert.Equal(t, []string{"1", "1"}, []string{countIn(t, h, "red"), countIn(t, h, "blue")}, "red has left")

		require.NoError(t, h.Kube.CoreV1().ConfigMaps("blue").Delete(t.Context(), "request", metav1.DeleteOptions{}))
		h.Settle()
		assert.Equal(t, []string{"ConfigMap"}, caches())
	})
}

func TestAKindThatCannotBeCountedIsFatal(t *testing.T) {
	for kind, want := range map[string]string{"": "needs apiVersion and kind", "Node": "belongs to no namespace"} {
		reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
			h.Add(tenant("red"), request("red", kind))
			start(h)
			h.Settle()
			var errs []error
			for _, run := range h.Runs() {
				if run.Outcome == reconcile.OutcomeFatal {
					errs = append(errs, run.Err)
				}
			}
			require.Len(t, errs, 1)
			assert.ErrorContains(t, errs[0], want)
		})
	}
}

func countingStory(t *testing.T, h *reconciletest.Harness) (check func()) {
	start(h)
	h.Add(tenant("red"), request("red", "Secret"), secret("red", "a"))
	h.Settle()
	h.Add(secret("red", "b"))
	h.Settle()
	return func() { assert.Equal(t, "2", countIn(t, h, "red")) }
}

func TestAudit(t *testing.T) { reconciletest.Audit(t, countingStory) }
