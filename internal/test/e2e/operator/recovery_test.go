//go:build e2e

package operator_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/setpoint/setpoint/internal/test/operatortest"
	"github.com/setpoint/setpoint/internal/test/seeds"
)

func TestKilledAmidRolloutsAtScaleLeavesOneReplicaSetForEachVersion(t *testing.T) {
	u := soleUser(t)
	var names []string
	for i := range seeds.Count(40, 200) {
		names = append(names, fmt.Sprint("app-", i))
	}
	operator := launchReady(t, u.cp.Kubeconfig(), "--namespace="+u.ns)
	for _, name := range names {
		u.create("v1", name, nil)
	}
	version := 1
	awaitAll := func() {
		for _, name := range names {
			u.awaitVersion(name, int64(version))
		}
		require.Len(t, u.replicaSets().Items, version*len(names))
	}
	awaitAll()

	// On a busy machine the kill can come after the last rollout. Then it is tried with another version.
	for amid := false; !amid; awaitAll() {
		version++
		require.Less(t, version, 10, "each kill came after the last rollout")
		// Edits made while no operator runs are all rolled out at once by the next.
		require.NoError(t, operator.Stop(time.Minute))
		for _, name := range names {
			u.edit("v1", name, int64(version))
		}
		u.killAfterRollouts(len(names) / 5)
		amid = len(u.replicaSets().Items) < version*len(names)

		// This spares the next operator the wait for the killed one's Lease to expire.
		require.NoError(t, u.Kube.CoordinationV1().Leases(u.ns).DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
		operator = launchReady(t, u.cp.Kubeconfig(), "--namespace="+u.ns)
	}
}

func (u *user) replicaSets() *appsv1.ReplicaSetList {
	list, err := u.Kube.AppsV1().ReplicaSets(u.ns).List(u.t.Context(), metav1.ListOptions{})
	require.NoError(u.t, err)
	return list
}

// killAfterRollouts starts an operator, and kills it once it has created n ReplicaSets.
func (u *user) killAfterRollouts(n int) {
	events, err := u.Kube.AppsV1().ReplicaSets(u.ns).Watch(u.t.Context(), metav1.ListOptions{
		ResourceVersion: u.replicaSets().ResourceVersion, TimeoutSeconds: new(int64(patience / time.Second)),
	})
	require.NoError(u.t, err)
	defer events.Stop()
	operator := launch(u.t, u.cp.Kubeconfig(), "--namespace="+u.ns)
	for created := 0; created < n; {
		event, ok := <-events.ResultChan()
		require.True(u.t, ok, "only %d rollouts began", created)
		if event.Type == watch.Added {
			created++
		}
	}
	operator.Kill()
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
