package rollout_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	v1 "github.com/setpoint/setpoint/cmd/configchange/internal/api/v1"
	"github.com/setpoint/setpoint/cmd/configchange/internal/rollout"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

var replicaSetResource = schema.GroupVersionResource{Group: "apps", Version: "v1", Resource: "replicasets"}

// deleteAndOrphan does what the garbage collector does for --cascade=orphan, and returns the spec.
func (w webApp) deleteAndOrphan(children ...schema.GroupVersionResource) v1.Spec {
	w.h.Settle()
	spec := w.converged().Spec
	require.NoError(w.t, w.configs.Delete(w.t.Context(), "web", metav1.DeleteOptions{}))
	for _, resource := range children {
		client := w.h.Dynamic.Resource(resource).Namespace("shop")
		list, err := client.List(w.t.Context(), metav1.ListOptions{})
		require.NoError(w.t, err)
		for _, child := range list.Items {
			_, err := client.Patch(w.t.Context(), child.GetName(), types.MergePatchType, []byte(`{"metadata":{"ownerReferences":null}}`), metav1.PatchOptions{})
			require.NoError(w.t, err)
		}
	}
	return spec
}

func (w webApp) createAgain(spec v1.Spec) {
	_, err := w.configs.Create(w.t.Context(), &v1.DeploymentConfig{ObjectMeta: metav1.ObjectMeta{Name: "web"}, Spec: spec}, metav1.CreateOptions{})
	require.NoError(w.t, err)
}

// controllers returns the UID of each child's controller, or "" if it has none.
func (w webApp) controllers(resource schema.GroupVersionResource) (uids []types.UID) {
	list, err := w.h.Dynamic.Resource(resource).List(w.t.Context(), metav1.ListOptions{})
	require.NoError(w.t, err)
	for _, child := range list.Items {
		uids = append(uids, "")
		if owner := metav1.GetControllerOf(&child); owner != nil {
			uids[len(uids)-1] = owner.UID
		}
	}
	return uids
}

func TestAuditAdoption(t *testing.T) {
	auditFaults(t, func(t *testing.T, h *reconciletest.Harness) func() {
		web := deployWeb(t, h)
		web.setImage("shop:2")
		web.createAgain(web.deleteAndOrphan(replicaSetResource))
		return func() {
			web.isAt(2, "web-1 shop:1 x0", "web-2 shop:2 x2")
			uid := web.converged().UID
			assert.Equal(t, []types.UID{uid, uid}, web.controllers(replicaSetResource))
		}
	})
}

func TestAnObjectThatIsCreatedAgainGoesOnFromItsOrphans(t *testing.T) {
	for name, tc := range map[string]struct {
		edit func(*v1.Spec)
		want []string
	}{
		"the same spec":  {func(*v1.Spec) {}, []string{"web-2 shop:2 x0", "web-3 shop:3 x2"}},
		"no trigger":     {func(s *v1.Spec) { s.Triggers, s.Replicas = nil, new(int32(5)) }, []string{"web-2 shop:2 x0", "web-3 shop:3 x5"}},
		"a new template": {func(s *v1.Spec) { s.Template.Spec.Containers[0].Image = "shop:4" }, []string{"web-3 shop:3 x0", "web-4 shop:4 x2"}},
	} {
		for _, late := range []time.Duration{0, time.Minute} {
			t.Run(fmt.Sprint(name, ", watch late by ", late), func(t *testing.T) {
				reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
					h.Install(podMonitorCRD)
					web := deployWeb(t, h)
					web.patch(`{"revisionHistoryLimit": 1, "monitoring": true}`)
					web.setImage("shop:2")
					web.setImage("shop:3")
					h.DelayWatch("replicasets", late)
					spec := web.deleteAndOrphan(replicaSetResource, rollout.PodMonitorResource)
					tc.edit(&spec)
					web.createAgain(spec)
					h.Advance(5 * time.Minute)

					assert.Equal(t, tc.want, web.replicaSets())
					uid := web.converged().UID
					assert.Equal(t, []types.UID{uid, uid}, web.controllers(replicaSetResource))
					assert.Equal(t, []types.UID{uid}, web.controllers(rollout.PodMonitorResource))
					assert.Equal(t, 1, countWrites(h, "create", "web-1"), "the first version is not made again")
				})
			})
		}
	}
}

func TestAnObjectWhoseDeletionIsNotSeenYetAdoptsNothing(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		h.Install(podMonitorCRD)
		web := deployWeb(t, h)
		web.patch(`{"monitoring": true}`)
		h.Settle()
		h.DelayWatch("deploymentconfigs", time.Minute)
		web.deleteAndOrphan(replicaSetResource, rollout.PodMonitorResource)
		h.Advance(5 * time.Minute)
		assert.Equal(t, []types.UID{""}, web.controllers(replicaSetResource))
		assert.Equal(t, []types.UID{""}, web.controllers(rollout.PodMonitorResource))
	})
}

func countWrites(h *reconciletest.Harness, verb, name string) (n int) {
	for _, w := range h.Writes() {
		if w.Verb == verb && w.Key.Name == name {
			n++
		}
	}
	return n
}
