package children_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/children"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

func TestPatchesKeepOurFieldsAndLeaveNoTrace(t *testing.T) {
	withPatches(t, children.Options{}, func(t *testing.T, r *rig) {
		r.own("a=1", "b=2")
		r.Settle()
		assert.True(t, reconcile.IsFatal(r.lastError()))
		assert.Empty(t, r.stored(), "it creates nothing")

		theirs := &corev1.Secret{ObjectMeta: named("theirs"), Data: map[string][]byte{"value": []byte("theirs")}}
		before, err := r.Kube.CoreV1().Secrets("shop").Create(t.Context(), theirs, metav1.CreateOptions{})
		require.NoError(t, err)
		r.Settle()
		r.patch("theirs", `{"data":{"a":"OQ=="}}`)
		r.Settle()
		r.own("a=1")
		r.Settle()
		assert.Equal(t, map[string][]byte{"a": []byte("1"), "value": []byte("theirs")}, r.get("theirs").Data)

		r.Stop()
		r.patch("theirs", `{"metadata":{"annotations":null}}`) // the record still says which fields are ours
		r.own()
		r.Restart()
		r.Settle()
		after := r.get("theirs")
		after.ResourceVersion = before.ResourceVersion
		assert.Equal(t, before, after)
	})
}

func TestPatchesAreWithdrawnAfterARefusal(t *testing.T) {
	withPatches(t, children.Options{}, func(t *testing.T, r *rig) {
		r.addStranger("theirs")
		r.own("a=1")
		r.Settle()
		require.Contains(t, r.get("theirs").Data, "a")
		r.FailNext("patch", "secrets", apierrors.NewInternalError(errors.New("etcd is slow")))
		r.own()
		r.Advance(0)
		assert.ErrorContains(t, r.lastError(), "etcd is slow")
		r.Settle()
		assert.NotContains(t, r.get("theirs").Data, "a")
	})
}

func TestPatchesReplaceSomeoneElsesValueOnlyWithAdopt(t *testing.T) {
	for adopt, want := range map[bool]string{false: "theirs=theirs", true: "theirs=ours"} {
		withPatches(t, children.Options{Adopt: adopt}, func(t *testing.T, r *rig) {
			r.addStranger("theirs")
			r.own("value=ours")
			r.Settle()
			assert.Equal(t, want, r.stored())
			assert.Equal(t, !adopt, errors.Is(r.lastError(), children.ErrNotOwned))
		})
	}
}

func TestTheStatusOfAPatchedObjectDoesNotRunTheOwner(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		var runs atomic.Int32
		h.Add(typicalDeployment("web"), &corev1.ConfigMap{ObjectMeta: named("owner")})
		h.Start(func(c reconciletest.Clients) ([]reconcile.Runner, error) {
			configs, objects := informer.New(c.Kube.CoreV1().ConfigMaps, informer.Options{}), informer.New(c.Kube.AppsV1().Deployments, informer.Options{})
			patches, err := children.NewPatches(objects, children.Options{Kind: deploymentKind, Owner: configKind})
			require.NoError(t, err)
			controller, err := reconcile.New("patcher", reconcile.For(configs, func(ctx context.Context, _ *reconcile.Request, cm *corev1.ConfigMap) error {
				runs.Add(1)
				ours := &appsv1.Deployment{ObjectMeta: named("web")}
				ours.Spec.MinReadySeconds = 5
				return patches.Sync(ctx, cm, ours)
			}), reconcile.Options{Sources: []informer.Source{configs.Changes()}})
			return []reconcile.Runner{configs, objects, controller}, err
		})
		edit := func(patch string, subresources ...string) {
			_, err := h.Kube.AppsV1().Deployments("shop").Patch(t.Context(), "web", types.MergePatchType, []byte(patch), metav1.PatchOptions{}, subresources...)
			require.NoError(t, err)
			h.Settle()
		}
		h.Settle()
		before := runs.Load()
		edit(`{"status":{"replicas":1}}`, "status")
		assert.Equal(t, before, runs.Load())
		edit(`{"spec":{"minReadySeconds":1}}`)
		assert.EqualValues(t, 5, storedDeployment(t, h).Spec.MinReadySeconds)
	})
}

func TestPatchesAddToSomeoneElsesContainer(t *testing.T) {
	onDeployments(t, func(t *testing.T, h *reconciletest.Harness, objects *informer.Informer[*appsv1.Deployment]) {
		patches, err := children.NewPatches(objects, children.Options{Kind: deploymentKind, Owner: configKind})
		require.NoError(t, err)
		theirs := &appsv1.Deployment{ObjectMeta: named("web")}
		theirs.Spec.Template.Spec.Containers = []corev1.Container{{Name: "a", Image: "a", Env: []corev1.EnvVar{{Name: "A"}}}, {Name: "b", Image: "b"}}
		h.Add(theirs)
		h.Settle()
		before, ours := storedDeployment(t, h), &appsv1.Deployment{ObjectMeta: named("web")}
		ours.Spec.Template.Spec.Containers = []corev1.Container{{Name: "proxy", Image: "proxy"}, {Name: "b", Env: []corev1.EnvVar{{Name: "B"}}}, {Name: "a", Env: []corev1.EnvVar{{Name: "B"}}}}
		require.NoError(t, patches.Sync(t.Context(), someOwner, ours))
		var got string
		for _, c := range storedDeployment(t, h).Spec.Template.Spec.Containers {
			got += fmt.Sprint(c.Image, len(c.Env), " ")
		}
		assert.Equal(t, "a2 b1 proxy0 ", got)

		require.NoError(t, patches.Sync(t.Context(), someOwner))
		assert.Equal(t, before.Spec, storedDeployment(t, h).Spec)
	})
}
