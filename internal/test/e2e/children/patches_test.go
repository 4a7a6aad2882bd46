//go:build e2e

package children_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/test/site"
	"github.com/setpoint/setpoint/reconcile/children"
)

func TestPatchesTellTheirValuesFromOtherPeoples(t *testing.T) {
	const variables = "{..env[*]['name','value']}"
	r := newRig(t, typedKind[*appsv1.Deployment](appsv1.SchemeGroupVersion.WithKind("Deployment"), "deployments"))
	theirs := &appsv1.Deployment{ObjectMeta: web, Spec: appsv1.DeploymentSpec{Template: template("web:1", "")}}
	theirs.Spec.Selector = &metav1.LabelSelector{MatchLabels: theirs.Spec.Template.Labels}
	container := &theirs.Spec.Template.Spec.Containers[0]
	container.Env = []corev1.EnvVar{{Name: "DATABASE", Value: "theirs"}}
	r.create("rival", theirs)
	r.start(false, informer.Options{})
	r.seen("web")
	before := r.read("web", "{.spec}")

	// Each call is made by new Patches, as after a restart.
	sync := func(want ...*appsv1.Deployment) error {
		patches, err := children.NewPatches(r.objects, children.Options{Kind: r.kind.GroupVersionKind, Owner: site.Kind})
		require.NoError(t, err)
		return patches.Sync(t.Context(), r.owner, want...)
	}
	ours := func(name, value string) *appsv1.Deployment {
		d := &appsv1.Deployment{ObjectMeta: web}
		d.Spec.Template.Spec.Containers = []corev1.Container{
			{Name: container.Name, Env: []corev1.EnvVar{{Name: name, Value: value}}},
			{Name: "proxy", Image: "proxy", Ports: []corev1.ContainerPort{{ContainerPort: 81}}},
		}
		return d
	}
	require.NoError(t, sync(ours("PROXY", "ours")))
	require.NoError(t, sync(ours("PROXY", "ours")))
	assert.Equal(t, 1, r.childWrites())

	patched := r.read("web", variables)
	r.jsonPatch("rival", "web", `[{"op":"replace","path":"/spec/template/spec/containers/0/env/1/value","value":"edited"}]`)
	eventually(t, func(c *assert.CollectT) {
		assert.NoError(t, sync(ours("PROXY", "ours")))
		require.Equal(c, patched, r.read("web", variables))
	})

	assert.ErrorIs(t, sync(ours("DATABASE", "ours")), children.ErrNotOwned)
	require.NoError(t, sync())
	assert.Equal(t, before, r.read("web", "{.spec}"))
}
