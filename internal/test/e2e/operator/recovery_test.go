//go:build e2e

package operator_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/setpoint/setpoint/internal/test/operatortest"
)

func TestKilledAmidRolloutsLeavesOneReplicaSetForEachVersion(t *testing.T) {
	const objects = 200
	name := func(i int) string { return fmt.Sprintf("app-%d", i) }
	u := soleUser(t)
	replicaSets := u.Kube.AppsV1().ReplicaSets(u.ns)

	operator := launchReady(t, u.cp.Kubeconfig(), "--namespace="+u.ns)
	for i := range objects {
		u.create("v1", name(i), nil)
	}
	for i := range objects {
		u.awaitVersion(name(i), 1)
	}

	// Edits made while no operator runs are all rolled out at once by the next.
	require.NoError(t, operator.Stop(time.Minute))
	for i := range objects {
		u.edit("v1", name(i), 2)
	}
	before, err := replicaSets.List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	events, err := replicaSets.Watch(t.Context(), metav1.ListOptions{ResourceVersion: before.ResourceVersion, TimeoutSeconds: new(int64(patience / time.Second))})
	require.NoError(t, err)
	defer events.Stop()
	operator = launch(t, u.cp.Kubeconfig(), "--namespace="+u.ns)
	for created := 0; created < objects/5; {
		event, ok := <-events.ResultChan()
		require.True(t, ok, "only %d rollouts began", created)
		if event.Type == watch.Added {
			created++
		}
	}
	operator.Kill()
	amid, err := replicaSets.List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	require.Less(t, len(amid.Items), 2*objects, "the kill came after the last rollout")

	// This spares the next operator the wait for the killed one's Lease to expire.
	require.NoError(t, u.Kube.CoordinationV1().Leases(u.ns).DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	launch(t, u.cp.Kubeconfig(), "--namespace="+u.ns)
	for i := range objects {
		u.awaitVersion(name(i), 2)
	}
	after, err := replicaSets.List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	assert.Len(t, after.Items, 2*objects)
}

func TestRecoversFromAnAPIServerRestart(t *testing.T) {
	u := soleUser(t)
	operator := launchReady(t, u.cp.Kubeconfig(), "--namespace="+u.ns)
	u.create("v1", "web", nil)
	u.awaitVersion("web", 1)

	require.NoError(t, u.cp.StopAPIServer())
	require.Eventually(t, func() bool { return operator.Ready(t.Context()) != nil }, patience, poll)
	for _, probe := range []string{"/healthz", "/readyz?check=webhook"} {
		_, err := operatortest.Fetch(t.Context(), http.MethodGet, operator.HTTP+probe)
		require.NoError(t, err, "an outage must neither restart the pod nor take it out of its Service")
	}

	require.NoError(t, u.cp.StartAPIServer(t.Context()))
	eventually(t, func() error { return u.Edit(t.Context(), "v1alpha1", u.ns, "web", 2) })
	u.awaitVersion("web", 2)
	eventually(t, func() error { return operator.Ready(t.Context()) })
	require.NoError(t, operator.Stop(time.Minute))
}
