//go:build e2e

package operator_test

import (
	"fmt"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/internal/test/operatortest"
)

// These are steps of TestWithShippedManifests.

const denyReplicaSets = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: %[1]s}
spec:
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}
    resourceRules: [{apiGroups: [apps], apiVersions: [v1], operations: [CREATE], resources: [replicasets]}]
  validations:
  - {expression: "!object.metadata.name.startsWith('forbidden')", message: not today, reason: Forbidden}
  - {expression: "false", message: not today}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: %[1]s}
spec: {policyName: %[1]s, validationActions: [Deny]}
`

func policy(u *user, _ *operatortest.Replica) {
	t, names := u.t, []string{"invalid", "forbidden"}
	for _, name := range names {
		u.create("v1", name, nil)
		u.awaitVersion(name, 1)
	}
	cmd := u.cp.Kubectl(t.Context(), "create", "-f", "-")
	cmd.Stdin = strings.NewReader(fmt.Sprintf(denyReplicaSets, u.ns))
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)

	replicaSets := u.Kube.AppsV1().ReplicaSets(u.ns)
	first, err := replicaSets.Get(t.Context(), "invalid-1", metav1.GetOptions{})
	require.NoError(t, err)
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		trial := &appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{Name: "trial"}, Spec: first.Spec}
		_, err := replicaSets.Create(t.Context(), trial, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		assert.True(c, apierrors.IsInvalid(err), "%v", err)
	}, patience, poll, "the policy is not in force")

	for _, name := range names {
		u.edit("v1", name, 2)
		assert.Contains(t, u.awaitReason(name, "Deployed", "TemplateRejected"), "not today")
	}
	u.kubectl("delete", "validatingadmissionpolicybinding,validatingadmissionpolicy", u.ns)
	for _, name := range names {
		u.awaitVersion(name, 2)
	}
}

func quantities(u *user, _ *operatortest.Replica) {
	for _, apiVersion := range []string{"v1", "v1alpha1"} {
		create := func(cpu any) error {
			config := operatortest.NewConfig(apiVersion, "web", map[string]any{"template": map[string]any{"spec": map[string]any{"containers": []any{
				map[string]any{"name": "app", "image": "app:1", "resources": map[string]any{"limits": map[string]any{"cpu": cpu}}},
			}}}})
			_, err := u.Configs(apiVersion, u.ns).Create(u.t.Context(), config, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
			return err
		}
		for _, slow := range []string{"1e-15000000", "1E15000000", strings.Repeat("9", 65)} {
			assert.ErrorContains(u.t, create(slow), "resources.limits.cpu")
		}
		for _, ordinary := range []any{int64(2), "100m", "0.5", "129e6", "1Gi"} {
			assert.NoError(u.t, create(ordinary))
		}
	}
}

// orphans starts the garbage collector, so it comes last.
func orphans(u *user, _ *operatortest.Replica) {
	t := u.t
	u.installPodMonitors()
	require.NoError(t, u.cp.StartControllerManager(t.Context(), "garbagecollector"))
	spec := map[string]any{"revisionHistoryLimit": int64(1), "monitoring": true}
	u.create("v1", "web", spec)
	u.awaitVersion("web", 1)
	for n := int64(2); n <= 3; n++ {
		u.edit("v1", "web", n)
		u.awaitVersion("web", n)
	}
	u.awaitReason("web", "Monitored", "PodMonitorExists")
	// A ReplicaSet's generation would rise if it were scaled, even for a moment.
	children := func() string {
		return u.kubectl("-n", u.ns, "get", "rs,podmonitors", "-o", "custom-columns=NAME:.metadata.name,UID:.metadata.uid,GENERATION:.metadata.generation")
	}
	before := children()

	u.kubectl("-n", u.ns, "delete", "dc/web", "--cascade=orphan")
	spec["template"] = map[string]any{
		"metadata": map[string]any{"labels": map[string]any{"app": "test"}},
		"spec":     map[string]any{"containers": []any{map[string]any{"name": "app", "image": "app:3"}}},
	}
	u.create("v1", "web", spec)
	u.awaitVersion("web", 3)
	u.awaitReason("web", "Monitored", "PodMonitorExists")
	assert.Equal(t, before, children())

	// An owner reference that is removed by hand comes back too.
	_, err := u.Kube.AppsV1().ReplicaSets(u.ns).Patch(t.Context(), "web-3", types.MergePatchType, []byte(`{"metadata":{"ownerReferences":null}}`), metav1.PatchOptions{})
	require.NoError(t, err)
	u.awaitVersion("web", 3)
	u.edit("v1", "web", 4)
	u.awaitVersion("web", 4)

	u.kubectl("-n", u.ns, "delete", "dc/web", "--cascade=foreground")
	assert.Empty(t, u.kubectl("-n", u.ns, "get", "rs,podmonitors", "-o", "name"))
}
