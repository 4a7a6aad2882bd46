package children_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile/children"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

func TestARunThatReturnsEarlyKeepsTheChildrenOfASetThatItDidNotReach(t *testing.T) {
	with(t, &rig{}, func(t *testing.T, r *rig) {
		second := map[*children.Set[*corev1.Secret]]*children.Set[*corev1.Secret]{} // a restart makes new ones
		r.fn = func(ctx context.Context, cm *corev1.ConfigMap) (err error) {
			if second[r.set] == nil {
				second[r.set], err = children.New(r.secrets, r.opts)
				require.NoError(t, err)
			}
			if err := r.set.Sync(ctx, cm, secret(cm.Data["first"], "1")); err != nil || cm.Data["second"] == "" {
				return err
			}
			return second[r.set].Sync(ctx, cm, secret(cm.Data["second"], "1"))
		}
		after := func(pairs ...string) string {
			r.own(pairs...)
			r.Settle()
			return r.stored()
		}
		assert.Equal(t, "a=1 b=1", after("first=a", "second=b"))
		assert.Equal(t, "b=1 c=1", after("first=c"), "the first Set still prunes its own")
		r.Restart()
		assert.Equal(t, "b=1 c=1", after("first=c"))
		assert.Equal(t, "c=1 d=1", after("first=d", "second=c"))
		assert.Equal(t, "c=1 d=1", after("first=d"), "a child that has moved to the second Set")
	})
}

// remake creates an object as kubectl would from a saved manifest, which has no record of managers.
func (r *rig) remake(saved *corev1.Secret, name string) {
	saved = saved.DeepCopy()
	saved.Name, saved.UID, saved.ResourceVersion, saved.ManagedFields = name, "", "", nil
	_, err := r.Kube.CoreV1().Secrets("shop").Create(r.t.Context(), saved, metav1.CreateOptions{FieldManager: "kubectl-create"})
	require.NoError(r.t, err)
}

func TestSomeonesCopyOfAChildIsNotPruned(t *testing.T) {
	for _, trimmed := range []bool{false, true} {
		with(t, &rig{cache: informer.Options{DropManagedFields: trimmed}}, func(t *testing.T, r *rig) {
			r.fn = func(ctx context.Context, cm *corev1.ConfigMap) error {
				_, err := r.set.Of(ctx, cm)
				require.NoError(t, err)
				return r.set.Sync(ctx, cm, render(cm)...)
			}
			r.own("a=1")
			r.Settle()
			saved := r.get("a")
			r.remake(saved, "backup")
			r.Settle()
			assert.Equal(t, "a=1 backup=1", r.stored())

			r.Stop()
			r.remove("a")
			r.remake(saved, "a")
			r.own("a=2")
			r.Restart()
			r.Settle()
			assert.Equal(t, "a=2 backup=1", r.stored(), "under a wanted name, a copy is the child")
			r.own()
			r.Settle()
			assert.Equal(t, "backup=1", r.stored())
		})
	}
}

func TestPatchesDoNotTakeAValueThatWasOnceEqualToOurs(t *testing.T) {
	withPatches(t, children.Options{}, func(t *testing.T, r *rig) {
		r.addStranger("theirs")
		r.own("value=theirs", "a=1")
		r.Settle()
		require.NoError(t, r.lastError())
		r.patch("theirs", `{"data":{"a":"OQ=="}}`)
		r.Settle()
		assert.Equal(t, "1", string(r.get("theirs").Data["a"]), "our own value is still repaired")

		r.own("value=ours", "a=1")
		r.Settle()
		assert.ErrorIs(t, r.lastError(), children.ErrNotOwned)
		r.own()
		r.Settle()
		assert.Equal(t, map[string][]byte{"value": []byte("theirs")}, r.get("theirs").Data)
	})
}

func TestPatchesDoNotTakeAnItemByChangingItsKey(t *testing.T) {
	onDeployments(t, func(t *testing.T, h *reconciletest.Harness, objects *informer.Informer[*appsv1.Deployment]) {
		patches, err := children.NewPatches(objects, children.Options{Kind: deploymentKind, Owner: configKind})
		require.NoError(t, err)
		withVariable := func(name, value string) *appsv1.Deployment {
			d := &appsv1.Deployment{ObjectMeta: named("web")}
			d.Spec.Template.Spec.Containers = []corev1.Container{{Name: "a", Env: []corev1.EnvVar{{Name: name, Value: value}}}}
			return d
		}
		h.Add(withVariable("DATABASE", "theirs"))
		h.Settle()
		before := storedDeployment(t, h)
		require.NoError(t, patches.Sync(t.Context(), someOwner, withVariable("PROXY", "1")))
		require.NoError(t, patches.Sync(t.Context(), someOwner, withVariable("PROXY", "2")))
		assert.ErrorIs(t, patches.Sync(t.Context(), someOwner, withVariable("DATABASE", "2")), children.ErrNotOwned)
		require.NoError(t, patches.Sync(t.Context(), someOwner))
		assert.Equal(t, before.Spec, storedDeployment(t, h).Spec)
	})
}

func TestPatchesKnowTheirFieldsInARestoredObject(t *testing.T) {
	withPatches(t, children.Options{}, func(t *testing.T, r *rig) {
		r.addStranger("theirs")
		r.own("a=1", "b=1")
		r.Settle()
		r.Stop()
		saved := r.get("theirs")
		r.remove("theirs")
		r.remake(saved, "theirs")
		r.Restart()
		r.Settle()
		r.own("a=2", "b=1")
		r.Settle()
		require.NoError(t, r.lastError())
		r.own()
		r.Settle()
		assert.Equal(t, map[string][]byte{"value": []byte("theirs")}, r.get("theirs").Data)
	})
}

// The server records some lists as a whole, so whoever adds an item takes all of it.
func TestPatchesKeepWhatSomeoneAddsToAListOfOurs(t *testing.T) {
	onDeployments(t, func(t *testing.T, h *reconciletest.Harness, objects *informer.Informer[*appsv1.Deployment]) {
		patches, err := children.NewPatches(objects, children.Options{Kind: deploymentKind, Owner: configKind})
		require.NoError(t, err)
		ours := &appsv1.Deployment{ObjectMeta: named("web")}
		h.Add(ours.DeepCopy())
		h.Settle()
		ours.Spec.Template.Spec.Tolerations = []corev1.Toleration{{Key: "ours"}}
		require.NoError(t, patches.Sync(t.Context(), someOwner, ours))

		edited := storedDeployment(t, h)
		edited.Spec.Template.Spec.Tolerations = append(edited.Spec.Template.Spec.Tolerations, corev1.Toleration{Key: "theirs"})
		_, err = h.Kube.AppsV1().Deployments("shop").Update(t.Context(), edited, metav1.UpdateOptions{FieldManager: "rival"})
		require.NoError(t, err)
		h.Settle()
		require.ErrorIs(t, patches.Sync(t.Context(), someOwner, ours), children.ErrNotOwned)
		require.NoError(t, patches.Sync(t.Context(), someOwner))
		assert.Contains(t, storedDeployment(t, h).Spec.Template.Spec.Tolerations, corev1.Toleration{Key: "theirs"})
	})
}
