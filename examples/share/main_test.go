package main

import (
	_ "embed"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/app"
	"github.com/setpoint/setpoint/informer/crdclient"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

//go:embed role.yaml
var role []byte

// start shares shop/ca with the namespace blog, and merges it into shop/settings. It returns that Secret as it was before.
func start(t *testing.T, h *reconciletest.Harness) *corev1.Secret {
	h.Install(reconciletest.CRD{Manifest: crd})
	h.AllowManifest(role)
	h.Add(
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "blog", Labels: map[string]string{acceptLabel: "shop"}}},
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "bank"}},
		&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "ca"}, Data: map[string][]byte{"ca.crt": []byte("ours")}},
		&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "settings"}, Data: map[string][]byte{"token": []byte("theirs")}},
	)
	before := settings(t, h)
	h.Start(func(c reconciletest.Clients) ([]reconcile.Runner, error) { return app.Parts("share", c.Config, setup) })
	share := &Share{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "shop-ca"}}
	share.Spec.Secret, share.Spec.MergeInto = "ca", "settings"
	h.Add(share)
	h.Settle()
	return before
}

func settings(t *testing.T, h *reconciletest.Harness) *corev1.Secret {
	s, err := h.Kube.CoreV1().Secrets("shop").Get(t.Context(), "settings", metav1.GetOptions{})
	require.NoError(t, err)
	return s
}

func secrets(t *testing.T, h *reconciletest.Harness) (all []string) {
	list, err := h.Kube.CoreV1().Secrets("").List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	for _, s := range list.Items {
		all = append(all, fmt.Sprintf("%s/%s %s", s.Namespace, s.Name, s.Data))
	}
	return all
}

func TestMergeAndCopy(t *testing.T) {
	reconciletest.Audit(t, func(t *testing.T, h *reconciletest.Harness) (check func()) {
		start(t, h)
		return func() {
			assert.ElementsMatch(t, []string{"blog/shop-ca map[ca.crt:ours]", "shop/ca map[ca.crt:ours]", "shop/settings map[ca.crt:ours token:theirs]"}, secrets(t, h))
		}
	})
}

func TestDeletingTheShareLeavesNoTrace(t *testing.T) {
	for _, down := range []bool{false, true} {
		t.Run(fmt.Sprint("down=", down), func(t *testing.T) {
			reconciletest.Audit(t, func(t *testing.T, h *reconciletest.Harness) (check func()) {
				before := start(t, h)
				client, err := crdclient.New[*Share](h.Config, schema.GroupVersionResource{Group: "share.example", Version: "v1", Resource: "shares"}, crdclient.Options{})
				require.NoError(t, err)
				if down {
					h.Stop()
				}
				require.NoError(t, client.Namespace("shop").Delete(t.Context(), "shop-ca", metav1.DeleteOptions{}))
				if down {
					h.Restart()
				}
				return func() {
					assert.ElementsMatch(t, []string{"shop/ca map[ca.crt:ours]", "shop/settings map[token:theirs]"}, secrets(t, h))
					after := settings(t, h)
					assert.Empty(t, after.Annotations)
					assert.Equal(t, before.ManagedFields, after.ManagedFields)
					_, err := client.Namespace("shop").Get(t.Context(), "shop-ca", metav1.GetOptions{})
					assert.ErrorContains(t, err, "not found")
				}
			})
		})
	}
}
