//go:build e2e

package children_test

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/csaupgrade"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/test/site"
)

// applyAsTheFirstRelease writes the Deployment web as that release did: it moved what its
// manager had by an update to an apply, and then applied.
func applyAsTheFirstRelease(r *rig[*appsv1.Deployment], name, image string) {
	manager := fmt.Sprintf("setpoint/Site/%.8x", sha256.Sum256([]byte(site.Kind.Group+"/Site/"+r.namespace+"/shop")))
	if live, err := r.admin.Get(r.t.Context(), name, metav1.GetOptions{}); err == nil {
		patch, err := csaupgrade.UpgradeManagedFieldsPatch(live, sets.New(manager), manager)
		require.NoError(r.t, err)
		if patch != nil {
			r.jsonPatch(manager, name, string(patch))
		}
	}
	reference, err := json.Marshal(metav1.NewControllerRef(r.owner, site.Kind))
	require.NoError(r.t, err)
	body := manifest(r.t, fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {ownerReferences: [%s]}, spec: {selector: {matchLabels: {app: web}},
		template: {metadata: {labels: {app: web, tier: front}}, spec: {serviceAccountName: admin, volumes: [{name: tmp, emptyDir: {}}],
		containers: [{name: web, image: %q, env: [{name: A, value: "1"}], ports: [{containerPort: 80}]}]}}}}`, reference, image))
	body.SetName(name)
	_, err = r.admin.Apply(r.t.Context(), name, body, metav1.ApplyOptions{FieldManager: manager, Force: true})
	require.NoError(r.t, err)
}

func TestTheReleasesTakeTurnsWithNoRollout(t *testing.T) {
	for name, opts := range caches {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, deployments)
			same := edited(func(d *appsv1.Deployment, _ *corev1.Container) { d.Spec.Template.Spec.ServiceAccountName = "admin" })
			applyAsTheFirstRelease(r, "unwanted", "nginx")
			applyAsTheFirstRelease(r, "web", "nginx")
			spec := r.read("web", "{.spec}")
			for range 2 {
				stop := r.start(false, opts)
				r.have(same)
				stop()
				assert.Equal(t, spec, r.read("web", "{.spec}"))
				assert.Equal(t, "Update", r.read("web", "{.metadata.managedFields[*].operation}"))
				applyAsTheFirstRelease(r, "web", "nginx")
				assert.Equal(t, spec, r.read("web", "{.spec}"))
			}
			assert.Equal(t, "gone", r.read("unwanted", uid))

			// The defaults of what that release sent are ours too, also if the first write is a change.
			r.wants.Clear()
			r.start(false, opts)
			r.have(edited(func(d *appsv1.Deployment, _ *corev1.Container) {
				d.Spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType
			}))
			assert.Equal(t, `{"type":"Recreate"}`, r.read("web", "{.spec.strategy}{..serviceAccountName}"))
		})
	}
}

func TestADefaultThatHasStuckCausesNoRollout(t *testing.T) {
	r := newRig(t, deployments)
	applyAsTheFirstRelease(r, "web", "nginx")
	applyAsTheFirstRelease(r, "web", "nginx:1")
	spec := r.read("web", "{.spec}")
	r.start(false, informer.Options{})
	r.have(edited(func(d *appsv1.Deployment, c *corev1.Container) {
		d.Spec.Template.Spec.ServiceAccountName, c.Image = "admin", "nginx:1"
	}))
	assert.Equal(t, spec, r.read("web", "{.spec}"))
}
