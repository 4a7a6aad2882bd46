package rollout_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	v1 "github.com/setpoint/setpoint/cmd/configchange/internal/api/v1"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

// condition settles, and returns one of the object's conditions.
func (w webApp) condition(conditionType string) metav1.Condition {
	w.t.Helper()
	w.h.Settle()
	dc, err := w.configs.Get(w.t.Context(), "web", metav1.GetOptions{})
	require.NoError(w.t, err)
	found := meta.FindStatusCondition(dc.Status.Conditions, conditionType)
	require.NotNil(w.t, found, "conditions: %v", dc.Status.Conditions)
	return *found
}

func (w webApp) deleteReplicaSet(name string) {
	require.NoError(w.t, w.h.Kube.AppsV1().ReplicaSets("shop").Delete(w.t.Context(), name, metav1.DeleteOptions{}))
}

func TestWithoutATriggerNoVersionStarts(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		web := deployWeb(t, h)
		web.patch(`{"triggers": null}`)
		web.setImage("shop:2")
		web.patch(`{"replicas": 3}`)
		h.Settle()
		web.isAt(1, "web-1 shop:1 x3")

		// Version 1 stands for shop:1, so it must not come back with shop:2.
		web.deleteReplicaSet("web-1")
		assert.Equal(t, "NoTrigger", web.condition(v1.Deployed).Reason)
		assert.Empty(t, web.replicaSets())

		web.patchNow(`{"triggers": [{"type": "ConfigChange"}]}`)
		h.Settle()
		web.isAt(2, "web-2 shop:2 x3")
	})
}

func TestAStrangersReplicaSetIsLeftAlone(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		web := deployWeb(t, h)
		h.Settle()
		first, err := h.Kube.AppsV1().ReplicaSets("shop").Get(t.Context(), "web-1", metav1.GetOptions{})
		require.NoError(t, err)
		stranger := &appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web-2"}, Spec: first.Spec}
		stranger.Spec.Replicas = new(int32(9))
		h.Add(stranger)

		web.setImage("shop:2")
		assert.Equal(t, "NameTaken", web.condition(v1.Deployed).Reason)
		assert.Equal(t, []string{"web-1 shop:1 x2", "web-2 shop:1 x9"}, web.replicaSets())

		web.deleteReplicaSet("web-2")
		h.Settle()
		web.isAt(2, "web-1 shop:1 x0", "web-2 shop:2 x2")
	})
}

func TestARejectedTemplateIsNotRetried(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		web := deployWeb(t, h)
		h.Settle()
		// Every attempt is refused: the event of the new version may come after
		// a run has already read that version, and rightly brings another.
		h.Stop()
		h.Start(operatorBehind(func(req *http.Request) *metav1.Status {
			if !creates(req, "replicasets") {
				return nil
			}
			return &apierrors.NewBadRequest(strings.Repeat("é", 40_000)).ErrStatus
		}))
		web.setImage("shop:2")
		h.Settle()
		runs := len(h.Runs())
		h.Advance(time.Hour)
		assert.Len(t, h.Runs(), runs)
		deployed := web.condition(v1.Deployed)
		assert.Equal(t, "TemplateRejected", deployed.Reason)
		assert.LessOrEqual(t, len(deployed.Message), 1024)
		assert.Equal(t, []string{"web-1 shop:1 x2"}, web.replicaSets())
	})
}

func TestANegativeHistoryLimitDeletesNothing(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		web := deployWeb(t, h)
		web.setImage("shop:2")
		web.patch(`{"revisionHistoryLimit": -1}`)
		assert.Contains(t, web.condition(v1.Deployed).Message, "revisionHistoryLimit")
		assert.Len(t, web.replicaSets(), 2)
	})
}

func TestATerminatingObjectGetsNoNewChildren(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		web := deployWeb(t, h)
		_, err := web.configs.Patch(t.Context(), "web", types.MergePatchType, []byte(`{"metadata": {"finalizers": ["foregroundDeletion"]}}`), metav1.PatchOptions{})
		require.NoError(t, err)
		require.NoError(t, web.configs.Delete(t.Context(), "web", metav1.DeleteOptions{}))
		h.Settle()
		web.deleteReplicaSet("web-1")
		h.Settle()
		assert.Empty(t, web.replicaSets())
	})
}

func TestAStrangersPodMonitorIsLeftAlone(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		h.Install(podMonitorCRD)
		h.Add(&unstructured.Unstructured{Object: map[string]any{
			"apiVersion": "monitoring.coreos.com/v1", "kind": "PodMonitor", "metadata": map[string]any{"namespace": "shop", "name": "web"},
		}})
		web := deployWeb(t, h)
		web.patch(`{"monitoring": true}`)
		assert.Equal(t, "NameTaken", web.condition(v1.Monitored).Reason)
		web.patch(`{"monitoring": false}`)
		h.Settle()
		assert.NotContains(t, fmt.Sprint(h.Writes()), "podmonitors")
	})
}

// addMany adds copies of web, which it returns, while the operator is stopped.
func addMany(t *testing.T, h *reconciletest.Harness, n int, edit func(int, *v1.DeploymentConfig)) webApp {
	web := deployWeb(t, h)
	h.Settle()
	h.Stop()
	for i := range n {
		dc := &v1.DeploymentConfig{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: fmt.Sprint("app", i)}, Spec: web.converged().Spec}
		edit(i, dc)
		h.Add(dc)
	}
	return web
}

// Most of these objects' look-ups are rate-limited.
func TestEveryWaitingObjectGetsItsPodMonitorSoon(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		web := addMany(t, h, 50, func(_ int, dc *v1.DeploymentConfig) { dc.Spec.Monitoring = true })
		h.Restart()
		h.Advance(21 * time.Second)
		for _, run := range h.Runs() {
			require.False(t, meta.IsNoMatchError(run.Err), "a missing CRD is no failure")
		}
		h.Install(podMonitorCRD)
		h.Advance(6 * time.Second)
		assert.Equal(t, 50, web.podMonitors())
	})
}

func TestADiscoveryOutageIsNotTakenForAMissingCRD(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		web := addMany(t, h, 0, nil)
		h.Start(operatorBehind(func(req *http.Request) *metav1.Status {
			if req.URL.Path != "/apis" {
				return nil
			}
			return &apierrors.NewServiceUnavailable("discovery is down").ErrStatus
		}))
		web.patchNow(`{"monitoring": true, "replicas": 3}`)
		h.Advance(time.Minute)

		assert.Equal(t, []string{"web-1 shop:1 x3"}, web.replicaSets(), "scaling does not wait for monitoring")
		dc, err := web.configs.Get(t.Context(), "web", metav1.GetOptions{})
		require.NoError(t, err)
		assert.Nil(t, meta.FindStatusCondition(dc.Status.Conditions, v1.Monitored))
		runs := h.Runs()
		assert.ErrorContains(t, runs[len(runs)-1].Err, "discovery failed")
	})
}

func TestPriorityObjectsPassABacklog(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		addMany(t, h, 200, func(i int, dc *v1.DeploymentConfig) {
			dc.Spec.Triggers = nil // so that trigger writes nothing, and only the queue orders its runs
			if i%10 == 0 {
				dc.Name, dc.Labels = dc.Name+"-urgent", map[string]string{"apps.setpoint.example/priority": "high"}
			}
		})
		before := len(h.Runs())
		h.Restart()
		h.Settle()

		urgent, others := map[string]bool{}, map[string]bool{}
		for _, run := range h.Runs()[before:] {
			switch name := run.Key.Name; {
			case run.Controller != "trigger":
			case strings.HasSuffix(name, "-urgent"):
				urgent[name] = true
			case len(urgent) < 17: // runs are listed as they end, and three of four workers may be held up
				others[name] = true
			}
		}
		assert.Len(t, urgent, 20)
		assert.Less(t, len(others), 90, "of 180 other objects, this many ran before most urgent ones")
	})
}
