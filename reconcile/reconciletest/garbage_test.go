package reconciletest_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/test/seeds"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

// keepOwnedSecret creates a Widget's Secret whenever the cache lacks it.
func keepOwnedSecret(ctx context.Context, a *app, req *reconcile.Request, w *Widget) error {
	if _, err := a.secrets.Get(req.Key); err == nil {
		return nil
	}
	_, err := a.clients.Kube.CoreV1().Secrets(w.Namespace).Create(ctx, childOf(w, w.Name), metav1.CreateOptions{})
	return err
}

func TestAChildGoesWithItsOwner(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		h.CollectGarbage()
		startWith(h, keepOwnedSecret)
		require.Len(t, secretsOf(t, h), 1)
		require.NoError(t, widgetsOf(t, h).Delete(t.Context(), "web", metav1.DeleteOptions{}))
		h.Settle()
		assert.Empty(t, secretsOf(t, h))
	})
}

func TestGarbageStaysUntilCollectGarbage(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *harness) {
		startWith(h, keepOwnedSecret)
		require.NoError(t, widgetsOf(t, h).Delete(t.Context(), "web", metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationForeground)}))
		h.Settle()
		require.Len(t, secretsOf(t, h), 1)
		h.CollectGarbage()
		h.Settle()
		assert.Empty(t, secretsOf(t, h))
		assert.Len(t, h.Writes(), 1, "the collector's delete is not the controller's")
	})
}

func TestAStaleCacheDoesNotRaceTheCollectorForEver(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *harness) {
		h.CollectGarbage()
		startWith(h, keepOwnedSecret)
		h.DelayWatch("widgets", 5*time.Second)
		require.NoError(t, widgetsOf(t, h).Delete(t.Context(), "web", metav1.DeleteOptions{}))
		h.Settle()
		assert.Empty(t, secretsOf(t, h))
		assert.InDelta(t, 6, len(h.Writes()), 2, "the first create, and then about one a second")
	})
}

func TestAnOwnersKindMayBeInstalledLater(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *harness) {
		h.CollectGarbage()
		h.Add(childOf(&Widget{ObjectMeta: metav1.ObjectMeta{Name: "gone", UID: "gone"}}, "child"))
		require.Len(t, secretsOf(t, h), 1)
		h.Install(widgetCRD)
		assert.Empty(t, secretsOf(t, h))
	})
}

// addOwnedSecret creates a Secret that blocks the deletion of each of its owners.
func addOwnedSecret(t *testing.T, h *harness, name string, owners ...*corev1.Secret) *corev1.Secret {
	secret := &corev1.Secret{ObjectMeta: named(name)}
	for _, o := range owners {
		secret.OwnerReferences = append(secret.OwnerReferences, metav1.OwnerReference{APIVersion: "v1", Kind: "Secret", Name: o.Name, UID: o.UID, BlockOwnerDeletion: new(true)})
	}
	secret, err := h.Kube.CoreV1().Secrets("shop").Create(t.Context(), secret, metav1.CreateOptions{})
	require.NoError(t, err)
	return secret
}

// ownerModel maps the name of each object that exists to the names of its owners.
type ownerModel map[string][]string

func (m ownerModel) delete(name string, policy metav1.DeletionPropagation) {
	delete(m, name)
	for dependent, owners := range m {
		if i := slices.Index(owners, name); i >= 0 {
			m[dependent] = slices.Delete(owners, i, i+1)
			if len(owners) == 1 && policy != metav1.DeletePropagationOrphan {
				m.delete(dependent, policy)
			}
		}
	}
}

func TestTheCollectorAgreesWithAModel(t *testing.T) {
	policies := []metav1.DeletionPropagation{metav1.DeletePropagationBackground, metav1.DeletePropagationForeground, metav1.DeletePropagationOrphan}
	for seed := range seeds.Count(10, 1000) {
		reconciletest.Test(t, func(t *testing.T, h *harness) {
			h.CollectGarbage()
			random, model := rand.New(rand.NewPCG(seed, 0)), ownerModel{}
			var all []*corev1.Secret
			for i := range 12 {
				name := fmt.Sprint("s", i)
				var owners []*corev1.Secret
				model[name] = []string{}
				for _, j := range random.Perm(i)[:min(i, random.IntN(4))] {
					owners, model[name] = append(owners, all[j]), append(model[name], all[j].Name)
				}
				all = append(all, addOwnedSecret(t, h, name, owners...))
			}
			for left := secretsOf(t, h); len(left) > 0; {
				name, policy := left[random.IntN(len(left))].Name, policies[random.IntN(len(policies))]
				require.NoError(t, h.Kube.CoreV1().Secrets("shop").Delete(t.Context(), name, metav1.DeleteOptions{PropagationPolicy: &policy}))
				model.delete(name, policy)
				actual := ownerModel{}
				left = secretsOf(t, h)
				for _, secret := range left {
					actual[secret.Name] = []string{}
					for _, ref := range secret.OwnerReferences {
						actual[secret.Name] = append(actual[secret.Name], ref.Name)
					}
				}
				require.Equal(t, model, actual, "seed %d, after deleting %s with %s", seed, name, policy)
			}
		})
	}
}

func TestForegroundDeletionAtScale(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *harness) {
		h.CollectGarbage()
		root := addOwnedSecret(t, h, "root")
		last := root
		for i := range seeds.Count(50, 5000) {
			addOwnedSecret(t, h, fmt.Sprint("wide-", i), root)
			last = addOwnedSecret(t, h, fmt.Sprint("deep-", i), last)
		}
		require.NoError(t, h.Kube.CoreV1().Secrets("shop").Delete(t.Context(), "root", metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationForeground)}))
		assert.Empty(t, secretsOf(t, h))
	})
}
