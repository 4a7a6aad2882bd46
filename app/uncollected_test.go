package app_test

import (
	"context"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/setpoint/setpoint/app"
	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/children"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

// deleteOwner deletes the ConfigMap web, and expects it to go.
func deleteOwner(t *testing.T, h *reconciletest.Harness) {
	t.Helper()
	require.NoError(t, h.Kube.CoreV1().ConfigMaps("shop").Delete(t.Context(), "web", metav1.DeleteOptions{}))
	h.Settle()
	_, err := h.Kube.CoreV1().ConfigMaps("shop").Get(t.Context(), "web", metav1.GetOptions{})
	assert.ErrorContains(t, err, "not found")
}

func TestARenamedControllerRemovesItsEarlierFinalizer(t *testing.T) {
	for _, renamed := range []children.Options{{Anywhere: true, Name: "shop/configmap"}, {Anywhere: true, Predecessors: []string{"shop/configmap"}}} {
		reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
			p := &ownerProgram{opts: children.Options{Anywhere: true}}
			addOwner(t, h, map[string]string{"a": "1"})
			p.start(h)
			h.Settle()
			p.opts, p.steps.Name = renamed, "renamed"
			h.Restart()
			h.Settle()
			deleteOwner(t, h)
			assert.Empty(t, storedSecrets(t, h))
		})
	}
}

func TestAnOwnersDeletionClearsChildrenAnywhereBesideASetWithReferences(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		p := &ownerProgram{opts: children.Options{Anywhere: true}, after: func(a *app.App) {
			app.Own[*corev1.Secret](a, app.Watch[*corev1.ConfigMap](a, informer.Options{}), children.Options{})
		}}
		addOwner(t, h, map[string]string{"a": "1"})
		p.start(h)
		h.Settle()
		h.Stop()
		require.NoError(t, h.Kube.CoreV1().ConfigMaps("shop").Delete(t.Context(), "web", metav1.DeleteOptions{}))
		h.Restart()
		h.Settle()
		assert.Empty(t, storedSecrets(t, h))
	})
}

func TestAnOwnersDeletionClearsAPatchThatTheCacheLacks(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		h.Add(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "theirs"}})
		addOwner(t, h, nil)
		h.Start(func(c reconciletest.Clients) ([]reconcile.Runner, error) {
			return app.Parts("shop", c.Config, func(a *app.App) error {
				configs := app.Watch[*corev1.ConfigMap](a, informer.Options{})
				patches := app.Patch[*corev1.Secret](a, configs, children.Options{})
				return app.Reconcile(a, configs, app.Steps[*corev1.ConfigMap]{
					Apply: func(ctx context.Context, _ *reconcile.Request, cm *corev1.ConfigMap) error {
						return patches.Sync(ctx, cm)
					},
				})
			})
		})
		h.Settle()

		// The previous leader's last write.
		h.DelayWatch("secrets", time.Hour)
		secrets := h.Kube.CoreV1().Secrets("shop")
		theirs, err := secrets.Get(t.Context(), "theirs", metav1.GetOptions{})
		require.NoError(t, err)
		theirs.Data = map[string][]byte{"value": []byte("ours")}
		theirs.Annotations = map[string]string{"setpoint.example/patch.v1.644bd9b84ee388ce.4ad53359": "1 shop/configmap"}
		_, err = secrets.Update(t.Context(), theirs, metav1.UpdateOptions{FieldManager: "setpoint/ConfigMap/644bd9b84ee388ce/4ad53359"})
		require.NoError(t, err)

		deleteOwner(t, h)
		assert.Equal(t, "theirs=", storedSecrets(t, h))
	})
}

func TestANamespaceThatCannotBeScannedHoldsUpNoOther(t *testing.T) {
	forbidden := apierrors.NewForbidden(corev1.Resource("secrets"), "", assert.AnError)
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		new(ownerProgram).start(h)
		h.Settle()
		h.FailNext("list", "secrets", forbidden)
		addOwner(t, h, map[string]string{"a": "1"})
		h.Settle()
		assert.NoError(t, h.Runs()[0].Err)
	})
}

func TestTheLabelAndTheFinalizerArePinned(t *testing.T) {
	data, err := os.ReadFile("../testdata/children/app-names.yaml")
	require.NoError(t, err)
	var fixtures []struct {
		Program, Finalizer string
		Labels             map[string]string
	}
	require.NoError(t, yaml.UnmarshalStrict(data, &fixtures))
	require.Len(t, fixtures, 2)
	for _, want := range fixtures {
		reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
			addOwner(t, h, map[string]string{"a": "1"})
			(&ownerProgram{name: want.Program, opts: children.Options{Anywhere: true}}).start(h)
			h.Settle()
			owner, err := h.Kube.CoreV1().ConfigMaps("shop").Get(t.Context(), "web", metav1.GetOptions{})
			require.NoError(t, err)
			assert.Equal(t, []string{want.Finalizer}, owner.Finalizers)
			child, err := h.Kube.CoreV1().Secrets("shop").Get(t.Context(), "a", metav1.GetOptions{})
			require.NoError(t, err)
			assert.Subset(t, child.Labels, want.Labels)
		})
	}
}

func TestARenamedProgramFindsItsChildrenAndItsFinalizer(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		p := &ownerProgram{opts: children.Options{Anywhere: true}}
		addOwner(t, h, map[string]string{"a": "1"})
		p.start(h)
		h.Settle()
		h.Stop()
		require.NoError(t, h.Kube.CoreV1().ConfigMaps("shop").Delete(t.Context(), "web", metav1.DeleteOptions{}))
		p.name, p.opts.Predecessors = "store", []string{"shop/configmap"}
		h.Restart()
		h.Settle()
		_, err := h.Kube.CoreV1().ConfigMaps("shop").Get(t.Context(), "web", metav1.GetOptions{})
		require.ErrorContains(t, err, "not found")
		assert.Empty(t, storedSecrets(t, h))
	})
}
