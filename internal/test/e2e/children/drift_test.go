//go:build e2e

package children_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/informer"
)

func TestWhatOthersAddToADeploymentStaysAndCostsNothing(t *testing.T) {
	r := newRig(t, deployments)
	r.start(false, informer.Options{})
	r.have(deployments.full)
	r.patch("autoscaler", "web", `{"spec":{"replicas":9}}`, "scale")
	_, err := r.admin.Patch(t.Context(), "web", types.StrategicMergePatchType, []byte(`{"spec":{"template":{"spec":{"containers":[
		{"name":"proxy","image":"proxy"},{"name":"web","resources":{"limits":{"cpu":"1"}}}]}}}}`), metav1.PatchOptions{FieldManager: "mesh"})
	require.NoError(t, err)
	r.seen("web")
	r.have(deployments.full)
	assert.Equal(t, 1, r.childWrites())

	r.have(deployments.lean)
	assert.Equal(t, "9 proxy web 1", r.read("web", "{.spec.replicas} {.spec.template.spec.containers[*].name} {..limits.cpu}"))
}

func TestAReorderedListIsPutBack(t *testing.T) {
	r := newRig(t, deployments)
	r.start(false, informer.Options{})
	r.have(deployments.full)
	_, err := r.admin.Patch(t.Context(), "web", types.JSONPatchType, []byte(
		`[{"op":"move","from":"/spec/template/spec/containers/0/env/1","path":"/spec/template/spec/containers/0/env/0"}]`), metav1.PatchOptions{})
	require.NoError(t, err)
	r.await(deployments.ofFull, "web", deployments.path)
}

func TestAFightSettlesAtOneWriteASecond(t *testing.T) {
	for name, opts := range map[string]informer.Options{"with managedFields": {}, "without": {DropManagedFields: true}} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, secrets)
			r.start(false, opts)
			r.have(secrets.lean)

			ctx, cancel := context.WithCancel(t.Context())
			events, err := r.admin.Watch(ctx, metav1.ListOptions{})
			require.NoError(t, err)
			undone := make(chan time.Time, 1000)
			go func() { // the rival answers each of the operator's writes at once
				defer close(undone)
				for event := range events.ResultChan() {
					if u, ok := event.Object.(*unstructured.Unstructured); ok && u.Object["data"].(map[string]any)["a"] == "MQ==" {
						undone <- time.Now()
						_, _ = r.admin.Patch(ctx, "web", types.MergePatchType, []byte(`{"data":{"a":"OQ=="}}`), metav1.PatchOptions{FieldManager: "rival"})
					}
				}
			}()
			defer cancel()

			eventually(t, func(c *assert.CollectT) { require.Contains(c, r.log(), "keeps undoing") })
			assert.Regexp(t, `Secret .*/web: \.data\.a, set by manager \\?"rival`, r.log())
			// Load can only make this longer. Unslowed, these rounds take some milliseconds.
			for len(undone) > 0 {
				<-undone
			}
			first := <-undone
			for range 3 {
				<-undone
			}
			assert.Greater(t, (<-undone).Sub(first), 2500*time.Millisecond)
		})
	}
}

// A port's number is its key, so the edited one is another manager's item, whose name contradicts ours.
func TestAnEditedPortNumberIsPutBack(t *testing.T) {
	const numbers = "{.spec.ports[*].port}"
	r := newRig(t, services)
	r.start(false, informer.Options{})
	renumber := func(n int) {
		_, err := r.admin.Patch(t.Context(), "web", types.JSONPatchType, fmt.Appendf(nil, `[{"op":"replace","path":"/spec/ports/%d/port","value":1234}]`, n), metav1.PatchOptions{})
		require.NoError(t, err)
	}
	r.have(services.full)
	renumber(1)
	r.await("80 443", "web", numbers)
	r.have(services.lean)
	assert.Equal(t, "80", r.read("web", numbers), "the port that was put back can still be dropped")
	r.have(service("", corev1.ServicePort{Port: 81}))
	renumber(0)
	r.await("81", "web", numbers)
}

func TestAnEditedPortNumberOfAContainerIsPutBack(t *testing.T) {
	d := newRig(t, deployments)
	d.start(false, informer.Options{})
	named := deployments.lean.DeepCopy()
	named.Spec.Template.Spec.Containers[0].Ports[0].Name = "http"
	d.have(named)
	_, err := d.admin.Patch(t.Context(), "web", types.JSONPatchType, []byte(
		`[{"op":"replace","path":"/spec/template/spec/containers/0/ports/0/containerPort","value":1234}]`), metav1.PatchOptions{})
	require.NoError(t, err)
	d.await("80", "web", "{.spec.template.spec.containers[0].ports[*].containerPort}")
}
