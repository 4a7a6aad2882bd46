package rollout_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/app"
	v1 "github.com/setpoint/setpoint/cmd/configchange/internal/api/v1"
	"github.com/setpoint/setpoint/cmd/configchange/internal/rollout"
	"github.com/setpoint/setpoint/informer/crdclient"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

func TestAuditCreate(t *testing.T) {
	auditFaults(t, func(t *testing.T, h *reconciletest.Harness) func() {
		web := deployWeb(t, h)
		return func() { web.isAt(1, "web-1 shop:1 x2") }
	})
}

func TestAuditEdit(t *testing.T) {
	auditFaults(t, func(t *testing.T, h *reconciletest.Harness) func() {
		web := deployWeb(t, h)
		web.setImage("shop:2")
		web.setImage("shop:1") // going back is a new version too
		return func() { web.isAt(3, "web-1 shop:1 x0", "web-2 shop:2 x0", "web-3 shop:1 x2") }
	})
}

// The edit lands while the operator is still recovering from the fault.
func TestAuditEditDuringARollout(t *testing.T) {
	auditFaults(t, func(t *testing.T, h *reconciletest.Harness) func() {
		web := deployWeb(t, h)
		web.patchNow(imageSpec("shop:2"))
		return func() {
			// Whether shop:1 got a number, and a ReplicaSet, depends on the fault.
			assert.Contains(t, [][]string{
				{"web-1 shop:1 x0", "web-2 shop:2 x2"},
				{"web-2 shop:2 x2"},
				{"web-1 shop:2 x2"},
			}, web.replicaSets())
			web.converged()
		}
	})
}

func TestAuditScale(t *testing.T) {
	auditFaults(t, func(t *testing.T, h *reconciletest.Harness) func() {
		web := deployWeb(t, h)
		web.patch(`{"replicas": 0}`)
		web.patch(`{"replicas": 5}`)
		return func() { web.isAt(1, "web-1 shop:1 x5") }
	})
}

func TestAuditPrune(t *testing.T) {
	auditFaults(t, func(t *testing.T, h *reconciletest.Harness) func() {
		web := deployWeb(t, h)
		web.setImage("shop:2")
		web.setImage("shop:3")
		web.patch(`{"revisionHistoryLimit": 1}`)
		web.setImage("shop:4")
		return func() { web.isAt(4, "web-3 shop:3 x0", "web-4 shop:4 x2") }
	})
}

func TestAuditMonitoring(t *testing.T) {
	auditFaults(t, func(t *testing.T, h *reconciletest.Harness) func() {
		h.Install(podMonitorCRD)
		web := deployWeb(t, h)
		web.patch(`{"monitoring": true}`)
		h.Settle()
		assert.Equal(t, 1, web.podMonitors())
		web.patch(`{"monitoring": false}`)
		return func() {
			assert.Zero(t, web.podMonitors())
			web.isAt(1, "web-1 shop:1 x2")
		}
	})
}

func TestARestartWritesNothing(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		deployWeb(t, h).setImage("shop:2")
		h.Settle()
		before := h.Writes()
		h.Restart()
		h.Advance(time.Hour)
		assert.Equal(t, before, h.Writes())
	})
}

func TestAReplicaSetDeletedWhileStoppedComesBack(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		web := deployWeb(t, h)
		h.Settle()
		h.Stop()
		require.NoError(t, h.Kube.AppsV1().ReplicaSets("shop").Delete(t.Context(), "web-1", metav1.DeleteOptions{}))
		h.Restart()
		h.Settle()
		web.isAt(1, "web-1 shop:1 x2")
	})
}

func TestALateWatchSkipsAndRepeatsNoVersion(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		h.DelayWatch("replicasets", time.Minute)
		web := deployWeb(t, h)
		for _, image := range []string{"shop:2", "shop:3"} {
			h.Advance(time.Second)
			web.patchNow(imageSpec(image))
		}
		h.Settle()
		web.isAt(3, "web-1 shop:1 x0", "web-2 shop:2 x0", "web-3 shop:3 x2")
	})
}

func TestMonitoringBeginsWhenItsCRDArrives(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		web := deployWeb(t, h)
		web.patch(`{"monitoring": true}`)
		h.Advance(time.Minute)
		require.True(t, meta.IsStatusConditionFalse(web.converged().Status.Conditions, v1.Monitored))

		h.Install(podMonitorCRD)
		h.Advance(time.Minute)
		assert.Equal(t, 1, web.podMonitors())
		assert.True(t, meta.IsStatusConditionTrue(web.converged().Status.Conditions, v1.Monitored))
	})
}

var podMonitorCRD = reconciletest.CRD{Resource: rollout.PodMonitorResource, Kind: rollout.PodMonitorKind.Kind}

func operatorOnKit(c reconciletest.Clients) ([]reconcile.Runner, error) {
	return app.Parts("configchange", c.Config, rollout.Add)
}

// operatorBehind runs the operator behind a server that answers a request with the Status that
// refusal gives for it, unless that is nil.
func operatorBehind(refusal func(*http.Request) *metav1.Status) func(reconciletest.Clients) ([]reconcile.Runner, error) {
	return func(c reconciletest.Clients) ([]reconcile.Runner, error) {
		c.Config = rest.CopyConfig(c.Config)
		c.Config.Wrap(func(next http.RoundTripper) http.RoundTripper { return refusing{next, refusal} })
		return operatorOnKit(c)
	}
}

type refusing struct {
	next    http.RoundTripper
	refusal func(*http.Request) *metav1.Status
}

func (r refusing) RoundTrip(req *http.Request) (*http.Response, error) {
	status := r.refusal(req).DeepCopy()
	if status == nil {
		return r.next.RoundTrip(req)
	}
	status.APIVersion, status.Kind, status.Status = "v1", "Status", metav1.StatusFailure
	answer := httptest.NewRecorder()
	answer.Header().Set("Content-Type", "application/json")
	answer.WriteHeader(int(status.Code))
	err := json.NewEncoder(answer).Encode(status)
	return answer.Result(), err
}

func creates(req *http.Request, resource string) bool {
	return req.Method == http.MethodPost && path.Base(req.URL.Path) == resource
}

// webApp is the DeploymentConfig shop/web, as its user sees it.
type webApp struct {
	t       *testing.T
	h       *reconciletest.Harness
	configs crdclient.Interface[*v1.DeploymentConfig]
}

// deployWeb starts the operator on two replicas of the image shop:1.
func deployWeb(t *testing.T, h *reconciletest.Harness) webApp {
	h.Install(reconciletest.CRD{Resource: v1.Resource, Kind: v1.Kind.Kind})
	h.Add(&v1.DeploymentConfig{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"},
		Spec: v1.Spec{
			Replicas: new(int32(2)),
			Template: corev1.PodTemplateSpec{Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "web", Image: "shop:1"}}}},
			Triggers: []v1.Trigger{{Type: v1.ConfigChange}},
		},
	})
	h.Start(operatorOnKit)
	configs, err := crdclient.New[*v1.DeploymentConfig](h.Config, v1.Resource, crdclient.Options{})
	require.NoError(t, err)
	return webApp{t, h, configs.Namespace("shop")}
}

func imageSpec(image string) string {
	return fmt.Sprintf(`{"template": {"spec": {"containers": [{"name": "web", "image": %q}]}}}`, image)
}

func (w webApp) setImage(image string) { w.patch(imageSpec(image)) }

// patch edits the spec once the previous edit has been rolled out.
func (w webApp) patch(spec string) {
	w.h.Settle()
	w.converged()
	w.patchNow(spec)
}

func (w webApp) patchNow(spec string) {
	_, err := w.configs.Patch(w.t.Context(), "web", types.MergePatchType, []byte(`{"spec": `+spec+`}`), metav1.PatchOptions{})
	require.NoError(w.t, err)
}

func (w webApp) converged() *v1.DeploymentConfig {
	w.t.Helper()
	dc, err := w.configs.Get(w.t.Context(), "web", metav1.GetOptions{})
	require.NoError(w.t, err)
	assert.Equal(w.t, dc.Generation, dc.Status.ObservedGeneration)
	assert.True(w.t, meta.IsStatusConditionTrue(dc.Status.Conditions, v1.Deployed), "conditions: %v", dc.Status.Conditions)
	return dc
}

func (w webApp) isAt(version int64, replicaSets ...string) {
	w.t.Helper()
	assert.Equal(w.t, version, w.converged().Status.LatestVersion)
	assert.Equal(w.t, replicaSets, w.replicaSets())
}

// replicaSets describes each by its name, image and replicas.
func (w webApp) replicaSets() (described []string) {
	list, err := w.h.Kube.AppsV1().ReplicaSets("shop").List(w.t.Context(), metav1.ListOptions{})
	require.NoError(w.t, err)
	for _, rs := range list.Items {
		described = append(described, fmt.Sprintf("%s %s x%d", rs.Name, rs.Spec.Template.Spec.Containers[0].Image, *rs.Spec.Replicas))
	}
	return described
}

func (w webApp) podMonitors() int {
	list, err := w.h.Dynamic.Resource(rollout.PodMonitorResource).List(w.t.Context(), metav1.ListOptions{})
	require.NoError(w.t, err)
	return len(list.Items)
}
