//go:build e2e

package children_test

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/test/random"
	"github.com/setpoint/setpoint/internal/test/seeds"
	"github.com/setpoint/setpoint/internal/test/site"
	"github.com/setpoint/setpoint/reconcile/children"
)

func TestRandomChangesAndHandEditsKeepTheContract(t *testing.T) {
	t.Parallel()
	const sidecar = `{"spec":{"template":{"spec":{"containers":[{"name":"foreign","image":"x"},{"name":"main","env":[{"name":"foreign","value":"x"}]}]}}}}`
	t.Run("Deployment", func(t *testing.T) {
		keepsContract(newRig(t, deployments), random.Deployment, types.StrategicMergePatchType, sidecar)
	})
	t.Run("StatefulSet", func(t *testing.T) {
		k := typedKind[*appsv1.StatefulSet](appsv1.SchemeGroupVersion.WithKind("StatefulSet"), "statefulsets")
		keepsContract(newRig(t, k), random.StatefulSet, types.StrategicMergePatchType, sidecar)
	})
	t.Run("Service", func(t *testing.T) {
		keepsContract[*corev1.Service](newRig(t, services), random.Service, types.StrategicMergePatchType, `{"spec":{"ports":[{"name":"foreign","port":9999}]}}`)
	})
	t.Run("Page", func(t *testing.T) {
		keepsContract(newRig(t, pages), random.Page, types.MergePatchType, `{"spec":{"headers":{"foreign":"x"}}}`)
	})
}

// keepsContract takes random steps, and after each compares the child with a dry-run Create.
// addition is another manager's patch that contradicts nothing, and whose parts are named foreign.
func keepsContract[T informer.Object](r *rig[T], generate func(*rand.Rand) T, patchType types.PatchType, addition string) {
	t, ctx, rng := r.t, r.t.Context(), rand.New(rand.NewPCG(1, 1))
	r.objects = r.kind.informer(t, r.config, informer.Options{Namespaces: []string{r.namespace}})
	r.run(r.objects)
	var set *children.Set[T]
	restart := func() {
		var err error
		set, err = children.New(r.objects, children.Options{Kind: r.kind.GroupVersionKind, Owner: site.Kind})
		require.NoError(t, err)
	}
	restart()
	want, additions := generate(rng), 0
	require.NoError(t, r.objects.WaitForSync(ctx))
	require.NoError(t, set.Sync(ctx, r.owner, want))

	for step := range seeds.Count(40, 600) {
		what, overwritten := "a change", false
		switch rng.IntN(10) {
		case 0:
			what = "an addition"
			reply, err := r.admin.Patch(ctx, "web", patchType, []byte(addition), metav1.PatchOptions{FieldManager: "colleague"})
			require.NoError(t, err)
			additions = random.StripForeign(reply.Object["spec"])
			want = generate(rng)
		case 1, 2:
			live := r.get()
			what = random.Vandalize(rng, specOf(t, want), live.Object["spec"])
			if _, err := r.admin.Update(ctx, live, metav1.UpdateOptions{FieldManager: "vandal"}); err != nil {
				require.True(t, apierrors.IsInvalid(err), "%v", err)
			}
		case 3:
			what, overwritten = "another spec", true
			live := r.get()
			live.Object["spec"] = specOf(t, generate(rng))
			_, err := r.admin.Update(ctx, live, metav1.UpdateOptions{FieldManager: "vandal"})
			require.NoError(t, err)
		case 4:
			restart()
			fallthrough
		default:
			want = generate(rng)
		}
		r.seen("web")
		before, _ := json.Marshal(r.get())
		about := fmt.Sprintf("step %d, after %s, from %s", step, what, before)
		require.NoError(t, set.Sync(ctx, r.owner, want), about)

		got := r.get().Object["spec"]
		if overwritten { // what is left of the other spec is unknown, so start again
			require.Empty(t, random.Missing(specOf(t, want), got), about)
			require.NoError(t, r.admin.Delete(ctx, "web", metav1.DeleteOptions{}))
			eventually(t, func(c *assert.CollectT) {
				_, err := r.objects.Get(informer.Key{Namespace: r.namespace, Name: "web"})
				require.Error(c, err)
			})
			require.NoError(t, set.Sync(ctx, r.owner, want))
			additions = 0
			continue
		}
		require.Equal(t, additions, random.StripForeign(got), about)
		require.Equal(t, random.Comparable(r.asCreated(want)), random.Comparable(got), about)

		if requests := r.requests.Load(); rng.IntN(4) == 0 {
			restart()
			require.NoError(t, set.Sync(ctx, r.owner, want))
			require.Equal(t, requests, r.requests.Load(), "a restart is free: "+about)
		}
	}
}

func (r *rig[T]) get() *unstructured.Unstructured {
	obj, err := r.admin.Get(context.Background(), "web", metav1.GetOptions{})
	require.NoError(r.t, err)
	return obj
}

func specOf(t *testing.T, obj runtime.Object) any {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(obj)
	require.NoError(t, err)
	return content["spec"]
}

// asCreated returns the spec that a Create of want would store.
func (r *rig[T]) asCreated(want T) any {
	u := &unstructured.Unstructured{Object: map[string]any{"spec": specOf(r.t, want)}}
	u.SetGroupVersionKind(r.kind.GroupVersionKind)
	u.SetName("fresh")
	fresh, err := r.admin.Create(r.t.Context(), u, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	require.NoError(r.t, err)
	return fresh.Object["spec"]
}
