//go:build e2e

package operator_test

import (
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/setpoint/setpoint/internal/test/controlplane"
	"github.com/setpoint/setpoint/internal/test/e2e"
	"github.com/setpoint/setpoint/internal/test/operatortest"
)

// One operator does all of its jobs, from an empty cluster, with no rights but the shipped ones.
func TestWithShippedManifests(t *testing.T) {
	t.Parallel()
	cp := e2e.Own(t, controlplane.Options{APIServerFlags: []string{"--enable-admission-plugins=OwnerReferencesPermissionEnforcement"}})
	admin := newUser(t, cp)
	out := admin.kubectl("apply", "-k", "../../../../cmd/configchange/deploy")
	assert.Contains(t, out, "deployment.apps/configchange created")
	assert.NotContains(t, out, "Warning", "the pod must meet its namespace's security level")

	// The webhook keeps its loopback URL: this API server cannot reach a Service.
	operator := launchReady(t, admin.kubeconfigOf("configchange", "configchange"), "--namespace=configchange", "--partitions=2", "--cert-lifetime=20s")

	t.Run("together", func(t *testing.T) {
		for name, step := range map[string]func(*user, *operatortest.Replica){
			"rollout": rollout, "both versions": bothVersions, "refusals": refusals, "PodMonitor": podMonitor,
			"endpoints": endpoints, "policy": policy, "quantities": quantities,
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				step(newUser(t, cp), operator)
			})
		}
	})
	t.Run("orphans", func(t *testing.T) { orphans(newUser(t, cp), operator) })

	// The manual's way to uninstall. No kubelet runs here, so the test stops the operator itself.
	admin.kubectl("delete", "deploymentconfigs.apps.setpoint.example", "--all", "--all-namespaces")
	require.NoError(t, operator.Stop(time.Minute))
	assert.Empty(t, regexp.MustCompile(`.*system:serviceaccount.*`).FindAllString(operator.Log(), -1), "requests that were denied")
	admin.kubectl("delete", "-k", "../../../../cmd/configchange/deploy", "--wait=false") // nor does the namespace controller
	admin.kubectl("delete", crdName)
	eventually(t, func() error {
		left, err := admin.Kube.AppsV1().ReplicaSets("").List(t.Context(), metav1.ListOptions{})
		if err == nil && len(left.Items) > 0 {
			err = fmt.Errorf("%d ReplicaSets are left", len(left.Items))
		}
		return err
	})
}

func rollout(u *user, _ *operatortest.Replica) {
	u.create("v1", "web", map[string]any{"revisionHistoryLimit": int64(1)})
	u.awaitVersion("web", 1)
	for n := int64(2); n <= 3; n++ {
		u.edit("v1", "web", n)
		u.awaitVersion("web", n)
	}
	u.patch("v1", "web", `{"spec":{"replicas":5}}`)
	u.awaitVersion("web", 3)

	u.kubectl("-n", u.ns, "scale", "rs/web-3", "--replicas=1")
	u.awaitVersion("web", 3)
	u.kubectl("-n", u.ns, "delete", "rs/web-3")
	u.awaitVersion("web", 3)
}

func bothVersions(u *user, _ *operatortest.Replica) {
	t, old := u.t, u.Configs("v1alpha1", u.ns)
	events, err := old.Watch(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	defer events.Stop()

	u.create("v1alpha1", "old", nil)
	u.awaitVersion("old", 1)
	first := <-events.ResultChan()
	require.Equal(t, watch.Added, first.Type)
	assert.Equal(t, "apps.setpoint.example/v1alpha1", first.Object.(*unstructured.Unstructured).GetAPIVersion())

	u.create("v1", "new", map[string]any{"revisionHistoryLimit": int64(7)})
	u.awaitVersion("new", 1)
	list, err := old.List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	require.Len(t, list.Items, 2)
	for _, item := range list.Items {
		redeploy, _, _ := unstructured.NestedBool(item.Object, "spec", "redeployOnChange")
		assert.True(t, redeploy, item.GetName())
	}

	// No write through the old version loses the field that it lacks, or starts a version by itself.
	survives := func(version int64) {
		t.Helper()
		u.awaitVersion("new", version)
		dc, err := u.Get(t.Context(), u.ns, "new")
		require.NoError(t, err)
		assert.Equal(t, new(int64(7)), dc.Spec.RevisionHistoryLimit)
		assert.NotContains(t, fmt.Sprint(dc.Annotations), "revisionHistoryLimit")
	}
	obj, err := old.Get(t.Context(), "new", metav1.GetOptions{})
	require.NoError(t, err)
	require.NoError(t, unstructured.SetNestedField(obj.Object, int64(3), "spec", "replicas"))
	_, err = old.Update(t.Context(), obj, metav1.UpdateOptions{})
	require.NoError(t, err)
	survives(1)
	u.patch("v1alpha1", "new", `{"metadata":{"labels":{"team":"a"}}}`)
	survives(1)
	u.patch("v1alpha1", "new", `{"status":{"observedGeneration":null}}`, "status")
	survives(1)
	for _, apiVersion := range []string{"v1alpha1", "v1"} {
		_, err = u.Configs(apiVersion, u.ns).Apply(t.Context(), "new",
			operatortest.NewConfig(apiVersion, "new", map[string]any{"replicas": int64(4)}), metav1.ApplyOptions{FieldManager: apiVersion, Force: true})
		require.NoError(t, err)
		survives(1)
	}
	u.edit("v1alpha1", "new", 2)
	survives(2)

	u.patch("v1alpha1", "new", `{"spec":{"redeployOnChange":false}}`)
	u.edit("v1", "new", 3)
	survives(2)
	u.patch("v1alpha1", "new", `{"spec":{"redeployOnChange":true}}`)
	survives(3)
}

func refusals(u *user, operator *operatortest.Replica) {
	t := u.t
	refused := func(name, condition, reason, cause string) {
		t.Helper()
		assert.Contains(t, u.awaitReason(name, condition, reason), cause)
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			events, err := u.Kube.CoreV1().Events(u.ns).List(t.Context(), metav1.ListOptions{
				FieldSelector: "type=Warning,reason=" + reason + ",involvedObject.name=" + name,
			})
			require.NoError(c, err)
			assert.NotEmpty(c, events.Items)
			page, err := operatortest.Fetch(t.Context(), http.MethodGet, operator.Admin+"/debug/setpoint?format=json&namespace="+u.ns+"&name="+name)
			require.NoError(c, err)
			assert.Regexp(c, `"state": ?"fatal"`, page)
		}, patience, poll)
	}

	for _, long := range []string{strings.Repeat("n", 64), strings.Repeat("n", 253)} {
		u.create("v1", long, nil)
		refused(long, "Deployed", "Invalid", "63")
	}

	u.create("v1", "rejected", map[string]any{"template": map[string]any{"spec": map[string]any{"containers": []any{map[string]any{"name": "app"}}}}})
	refused("rejected", "Deployed", "TemplateRejected", "image: Required value")
	u.edit("v1", "rejected", 2)
	u.awaitReason("rejected", "Deployed", "RolledOut")

	u.create("v1", "web", nil)
	u.awaitVersion("web", 1)
	u.kubectl("-n", u.ns, "annotate", "--overwrite", "rs/web-1", "apps.setpoint.example/template={")
	refused("web", "Triggered", "UnreadableTemplate", "web-1")
	u.kubectl("-n", u.ns, "delete", "rs/web-1")
	u.awaitReason("web", "Triggered", "ConfigChange")
	u.awaitVersion("web", 1)

	// No garbage collector runs here, so the first object's ReplicaSet is in the second's way.
	u.kubectl("-n", u.ns, "delete", "dc/web")
	u.create("v1", "web", nil)
	refused("web", "Deployed", "NameTaken", "web-1")
	u.kubectl("-n", u.ns, "delete", "rs/web-1")
	u.awaitVersion("web", 1)
}

func podMonitor(u *user, _ *operatortest.Replica) {
	t := u.t
	monitors := u.Dynamic.Resource(schema.GroupVersionResource{Group: "monitoring.coreos.com", Version: "v1", Resource: "podmonitors"}).Namespace(u.ns)
	exists := func() error {
		_, err := monitors.Get(t.Context(), "web", metav1.GetOptions{})
		return err
	}
	gone := func() error {
		if err := exists(); !apierrors.IsNotFound(err) {
			return fmt.Errorf("not gone: %w", err)
		}
		return nil
	}

	u.create("v1", "web", map[string]any{"monitoring": true})
	u.awaitReason("web", "Monitored", "NotInstalled")
	u.patch("v1", "web", `{"spec":{"monitoring":false}}`)
	u.awaitVersion("web", 1)
	u.patch("v1", "web", `{"spec":{"monitoring":true}}`)
	u.awaitVersion("web", 1)

	u.installPodMonitors()
	eventually(t, exists)
	u.awaitReason("web", "Monitored", "PodMonitorExists")

	u.kubectl("-n", u.ns, "patch", "podmonitor/web", "--type=merge", "-p", `{"spec":{"selector":null}}`)
	require.Eventually(t, func() bool {
		return strings.Contains(u.kubectl("-n", u.ns, "get", "podmonitor/web", "-o", "jsonpath={.spec.selector}"), `"apps.setpoint.example/name":"web"`)
	}, patience, 200*time.Millisecond)

	u.kubectl("delete", "crd/podmonitors.monitoring.coreos.com")
	u.awaitReason("web", "Monitored", "NotInstalled")
	u.installPodMonitors()
	eventually(t, exists)

	u.patch("v1", "web", `{"spec":{"monitoring":false}}`)
	eventually(t, gone)
}

func endpoints(u *user, operator *operatortest.Replica) {
	t := u.t
	u.create("v1", "web", nil)
	u.patch("v1", "web", `{"metadata":{"labels":{"apps.setpoint.example/priority":"high"}}}`)
	u.awaitVersion("web", 1)

	key := "?namespace=" + u.ns + "&name=web"
	_, err := operatortest.Fetch(t.Context(), http.MethodPost, operator.Admin+"/reconcile"+key)
	require.NoError(t, err)
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		page, err := operatortest.Fetch(t.Context(), http.MethodGet, operator.Admin+"/debug/setpoint"+key)
		require.NoError(c, err)
		assert.Contains(c, page, "HTTP request")
	}, patience, poll)

	_, err = operatortest.Fetch(t.Context(), http.MethodGet, operator.HTTP+"/healthz")
	require.NoError(t, err)
	_, err = operatortest.Fetch(t.Context(), http.MethodGet, operator.HTTP+"/debug/setpoint")
	require.ErrorContains(t, err, "404", "names of objects are for the admin address only")

	page, err := operatortest.Fetch(t.Context(), http.MethodGet, operator.HTTP+"/metrics")
	require.NoError(t, err)
	assert.Regexp(t, `workqueue_adds_total\{.*"deploy".*shard="priority"\} [1-9]`, page)

	// An alert on a series that does not exist would never fire.
	alerts, err := os.ReadFile("../../../../cmd/configchange/deploy/alerts.yaml")
	require.NoError(t, err)
	names := regexp.MustCompile(`\b(setpoint|workqueue)_\w+`).FindAllString(string(alerts), -1)
	require.NotEmpty(t, names)
	for _, name := range names {
		assert.True(t, regexp.MustCompile(`(?m)^`+name+`[{ ]`).MatchString(page), "alerts.yaml uses %s, which is not served", name)
	}
}
