package children_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/test/random"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

func typicalDeployment(name string) *appsv1.Deployment {
	d := &appsv1.Deployment{ObjectMeta: named(name)}
	d.Labels, d.Spec.Replicas = map[string]string{"app": name}, new(int32(2))
	d.Spec.Template.Spec = corev1.PodSpec{NodeSelector: map[string]string{"disk": "ssd"}, HostNetwork: true, Containers: []corev1.Container{{
		Name: "main", Image: "web:1", Args: []string{"a", "b"},
		Resources:      corev1.ResourceRequirements{Limits: corev1.ResourceList{"cpu": resource.MustParse("1")}},
		ReadinessProbe: &corev1.Probe{ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(80)}}},
	}}}
	return d
}

// In each case a child is very like one that has been found right.
func TestAPrecedentHidesNoDifference(t *testing.T) {
	pod := func(d *appsv1.Deployment) *corev1.PodSpec { return &d.Spec.Template.Spec }
	for name, c := range map[string]struct {
		want  func(*appsv1.Deployment)
		patch string // by another manager
	}{
		"a string":          {want: func(d *appsv1.Deployment) { pod(d).Containers[0].Image = "web:2" }},
		"a number":          {want: func(d *appsv1.Deployment) { *d.Spec.Replicas = 3 }},
		"a pointer to zero": {want: func(d *appsv1.Deployment) { *d.Spec.Replicas = 0 }},
		"a label":           {want: func(d *appsv1.Deployment) { d.Labels["app"] = "other" }},
		"an empty label":    {want: func(d *appsv1.Deployment) { d.Labels["app"] = "" }},
		"a quantity":        {want: func(d *appsv1.Deployment) { pod(d).Containers[0].Resources.Limits["cpu"] = resource.MustParse("2") }},
		"a port by name": {want: func(d *appsv1.Deployment) {
			pod(d).Containers[0].ReadinessProbe.TCPSocket.Port = intstr.FromString("80")
		}},
		"an order":           {want: func(d *appsv1.Deployment) { pod(d).Containers[0].Args = []string{"b", "a"} }},
		"an item less":       {want: func(d *appsv1.Deployment) { pod(d).Containers[0].Args = []string{"a"} }},
		"a field less":       {want: func(d *appsv1.Deployment) { pod(d).HostNetwork = false }},
		"a label less":       {want: func(d *appsv1.Deployment) { d.Labels = nil }},
		"a key in a map":     {patch: `{"spec":{"template":{"spec":{"nodeSelector":{"zone":"a"}}}}}`},
		"a field removed":    {patch: `{"spec":{"template":{"spec":{"hostNetwork":null}}}}`},
		"the record removed": {patch: `{"metadata":{"managedFields":[{}]}}`},
	} {
		t.Run(name, func(t *testing.T) {
			onDeployments(t, func(t *testing.T, h *reconciletest.Harness, objects *informer.Informer[*appsv1.Deployment]) {
				set, sibling, want := newDeploymentSet(t, objects), typicalDeployment("sibling"), typicalDeployment("web")
				require.NoError(t, set.Sync(t.Context(), someOwner, sibling, want))
				if c.want != nil {
					c.want(want)
				} else {
					_, err := h.Kube.AppsV1().Deployments("shop").Patch(t.Context(), "web", types.MergePatchType, []byte(c.patch), metav1.PatchOptions{FieldManager: "colleague"})
					require.NoError(t, err)
				}
				h.Settle()
				before := storedDeployment(t, h)
				set.Forget()
				require.NoError(t, set.Sync(t.Context(), someOwner, sibling, want))
				after := storedDeployment(t, h)
				assert.NotEqual(t, before.ResourceVersion, after.ResourceVersion)
				require.NoError(t, newDeploymentSet(t, objects).Sync(t.Context(), someOwner, sibling, want))
				assert.Equal(t, after, storedDeployment(t, h), "a Set with no precedents finds nothing more to do")
			})
		})
	}
}

// Allocations stand for the work, since a time would depend on the machine.
func TestAChildWithAPrecedentIsCreatedAlikeAndCheckedSooner(t *testing.T) {
	for seed := range uint64(5) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			onDeployments(t, func(t *testing.T, h *reconciletest.Harness, objects *informer.Informer[*appsv1.Deployment]) {
				set, want := newDeploymentSet(t, objects), random.Deployment(rand.New(rand.NewPCG(seed, 0)))
				sibling := want.DeepCopy()
				sibling.Name = "sibling"
				first, err := set.Apply(t.Context(), someOwner, sibling)
				require.NoError(t, err)
				second, err := set.Apply(t.Context(), someOwner, want)
				require.NoError(t, err)
				assert.Equal(t, first.Annotations, second.Annotations)
				assert.Equal(t, first.Spec, second.Spec)

				h.Settle()
				with := testing.AllocsPerRun(2, func() { set.Forget(); _, _ = set.Apply(t.Context(), someOwner, want) })
				without := testing.AllocsPerRun(2, func() { _, _ = newDeploymentSet(t, objects).Apply(t.Context(), someOwner, want) })
				assert.Less(t, 4*with, without)
			})
		})
	}
}
