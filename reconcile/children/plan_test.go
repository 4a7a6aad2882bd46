package children_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/test/random"
	"github.com/setpoint/setpoint/internal/test/seeds"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/children"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

var (
	deploymentKind = appsv1.SchemeGroupVersion.WithKind("Deployment")
	someOwner      = &metav1.ObjectMeta{Namespace: "shop", Name: "web", UID: "web"}
)

// onDeployments runs a test with a running informer, and no controller that uses it.
func onDeployments(t *testing.T, test func(*testing.T, *reconciletest.Harness, *informer.Informer[*appsv1.Deployment])) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		var objects *informer.Informer[*appsv1.Deployment]
		h.Start(func(c reconciletest.Clients) ([]reconcile.Runner, error) {
			objects = informer.New(c.Kube.AppsV1().Deployments, informer.Options{})
			controller, err := reconcile.New("idle", func(context.Context, *reconcile.Request) error { return nil }, reconcile.Options{Sources: []informer.Source{objects.Changes()}})
			return []reconcile.Runner{objects, controller}, err
		})
		test(t, h, objects)
	})
}

func storedDeployment(t *testing.T, h *reconciletest.Harness) *appsv1.Deployment {
	d, err := h.Kube.AppsV1().Deployments("shop").Get(t.Context(), "web", metav1.GetOptions{})
	require.NoError(t, err)
	return d
}

func newDeploymentSet(t *testing.T, objects *informer.Informer[*appsv1.Deployment]) *children.Set[*appsv1.Deployment] {
	set, err := children.New(objects, children.Options{Kind: deploymentKind, Owner: configKind})
	require.NoError(t, err)
	return set
}

func tree(t *testing.T, d *appsv1.Deployment) map[string]any {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(d)
	require.NoError(t, err)
	return content
}

// After any changes and hand edits, the child is what a Create would store, with another manager's additions.
func FuzzAPlanGivesWhatACreateWould(f *testing.F) {
	for seed := range seeds.Count(4, 200) {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, seed uint64) {
		onDeployments(t, func(t *testing.T, h *reconciletest.Harness, objects *informer.Informer[*appsv1.Deployment]) {
			rng, client, set := rand.New(rand.NewPCG(seed, 0)), h.Kube.AppsV1().Deployments("shop"), newDeploymentSet(t, objects)
			want, additions := random.Deployment(rng), 0
			require.NoError(t, set.Sync(t.Context(), someOwner, want))
			for step := range 8 {
				what := "a change"
				switch rng.IntN(5) {
				case 0:
					what, additions = "an addition", 1
					_, err := client.Patch(t.Context(), "web", types.StrategicMergePatchType,
						[]byte(`{"spec":{"template":{"spec":{"containers":[{"name":"main","env":[{"name":"foreign"}]}]}}}}`), metav1.PatchOptions{FieldManager: "colleague"})
					require.NoError(t, err)
				case 1:
					live, edited := tree(t, storedDeployment(t, h)), &appsv1.Deployment{}
					what = random.Vandalize(rng, tree(t, want)["spec"], live["spec"])
					require.NoError(t, runtime.DefaultUnstructuredConverter.FromUnstructured(live, edited))
					_, err := client.Update(t.Context(), edited, metav1.UpdateOptions{FieldManager: "vandal"})
					require.NoError(t, err)
				default:
					want = random.Deployment(rng)
				}
				h.Settle()
				require.NoError(t, set.Sync(t.Context(), someOwner, want))

				another := want.DeepCopy()
				another.Name = "fresh"
				fresh, err := client.Create(t.Context(), another, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
				require.NoError(t, err)
				got := tree(t, storedDeployment(t, h))["spec"]
				require.Equal(t, additions, random.StripForeign(got), "step %d, after %s", step, what)
				require.Equal(t, random.Comparable(tree(t, fresh)["spec"]), random.Comparable(got), "step %d, after %s", step, what)
			}
			writes := len(h.Writes())
			require.NoError(t, newDeploymentSet(t, objects).Sync(t.Context(), someOwner, want))
			assert.Len(t, h.Writes(), writes, "a restart")
		})
	})
}

// Allocations stand for the work, since a time would depend on the machine.
func TestACheckIsLinearInTheLengthOfAList(t *testing.T) {
	cost := func(items int) (allocations float64) {
		onDeployments(t, func(t *testing.T, _ *reconciletest.Harness, objects *informer.Informer[*appsv1.Deployment]) {
			want := &appsv1.Deployment{ObjectMeta: named("web")}
			want.Spec.Template.Spec.Containers = []corev1.Container{{Name: "main"}}
			for n := range items {
				c := &want.Spec.Template.Spec.Containers[0]
				c.Ports = append(c.Ports, corev1.ContainerPort{Name: fmt.Sprint("p", n), ContainerPort: int32(n + 1)})
			}
			require.NoError(t, newDeploymentSet(t, objects).Sync(t.Context(), someOwner, want))
			allocations = testing.AllocsPerRun(2, func() { require.NoError(t, newDeploymentSet(t, objects).Sync(t.Context(), someOwner, want)) })
		})
		return allocations
	}
	assert.Less(t, cost(1000)/cost(100), 12.0)
}
