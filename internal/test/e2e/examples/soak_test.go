//go:build e2e && soak

package examples_test

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/setpoint/setpoint/internal/test/controlplane"
	"github.com/setpoint/setpoint/internal/test/e2e"
	"github.com/setpoint/setpoint/internal/test/operatortest"
)

// TestSoakOfTrustAndTenants runs both examples for SOAK_DURATION (default 7m), while
// namespaces come and go, sources change, certificates rotate and processes restart.
// trust covers the compact store, children and admission. tenants covers SetNamespaces
// and Watch, and counts the ConfigMaps that trust delivers.
func TestSoakOfTrustAndTenants(t *testing.T) {
	const namespaces, faultEvery = 40, 8
	duration, err := time.ParseDuration(cmp.Or(os.Getenv("SOAK_DURATION"), "7m"))
	require.NoError(t, err, "SOAK_DURATION")

	trust := copyOut(t, "trust")
	trust.flags = []string{"--cert-lifetime=40s"}
	cp := e2e.Own(t, controlplane.Options{})
	kube, err := kubernetes.NewForConfig(cp.Config())
	require.NoError(t, err)
	u := user{t, cp, kube}
	trust.install(u)
	// The first leader is never stopped, so that a leak can build up in it.
	survivor := trust.awaitLeader(t)
	require.NoError(t, cp.StartControllerManager(t.Context()))
	tenants := exec.Command(e2e.Build(t, "github.com/setpoint/setpoint/examples/tenants"), "--http-addr=127.0.0.1:0", "--admin-addr=127.0.0.1:0")
	tenants.Env = append(os.Environ(), "KUBECONFIG="+cp.Kubeconfig())
	process, err := controlplane.Spawn(tenants)
	require.NoError(t, err)
	t.Cleanup(process.Kill)

	u.kubectl("create", "configmap", "root", "-n", "trust", "--from-literal=ca.crt="+certificate(0))
	u.addSource(1)
	u.kubectl("apply", "-f", trust.config("sample.yaml"))
	for n := range namespaces {
		u.addTenant(n)
	}

	until := time.Now().Add(duration)
	var usage operatortest.Usage
	var sampler errgroup.Group
	sampler.Go(func() (err error) {
		usage, err = survivor.Sample(t.Context(), until)
		return err
	})
	round, faults := 0, 0
	for ; time.Now().Before(until) || faults < 2; round++ {
		// The namespaces are team-(round+1) to team-(round+namespaces). The oldest of
		// them stops matching the Bundle, one round before it is deleted.
		oldest, newest := round+1, round+namespaces
		u.kubectl("delete", "namespace", fmt.Sprint("team-", round), "--wait=false")
		u.kubectl("label", "namespace", fmt.Sprint("team-", oldest), "trusted-")
		u.addTenant(newest)
		current := certificate(2 + round)
		u.kubectl("patch", "secret/ca-1", "-n", "trust", "-p", fmt.Sprintf(`{"stringData":{"ca.crt":%q}}`, current))
		u.kubectl("annotate", "bundle/corp", "--overwrite", fmt.Sprint("round=", round))
		u.refused("spec.target.key", "patch", "bundle/corp", "--type=merge", "-p", `{"spec":{"target":{"key":"a/b"}}}`)

		// A fault comes while the operators are still acting on those changes.
		if round%faultEvery == faultEvery-1 {
			if faults++; faults%2 == 0 {
				require.NoError(t, cp.StopAPIServer())
				require.NoError(t, cp.StartAPIServer(t.Context()))
			} else {
				trust.replaceAllBut(survivor)
			}
			trust.awaitLeader(t)
		}

		eventually(t, func(c *assert.CollectT) {
			delivered := map[string]string{}
			for _, cm := range u.delivered() {
				delivered[cm.Namespace] = cm.Data["bundle.pem"]
			}
			require.Len(c, delivered, namespaces-1)
			for n := oldest + 1; n <= newest; n++ {
				require.Contains(c, delivered[fmt.Sprint("team-", n)], current)
			}
			u.requireCount(c, oldest, 1) // the request itself
			u.requireCount(c, newest, 2)
		})
		time.Sleep(2 * time.Second) // the namespace controller deletes no faster
	}
	require.NoError(t, sampler.Wait())
	t.Logf("%d rounds and %d faults; the first leader: %v", round, faults, usage)
	assert.False(t, usage.Leaked())
	for _, r := range trust.running() {
		assert.NoError(t, r.Stop(time.Minute))
	}
}

// replaceAllBut kills every other replica, and starts a new one for each.
func (o *operator) replaceAllBut(survivor *operatortest.Replica) {
	all := o.running()
	o.mu.Lock()
	o.replicas = []*operatortest.Replica{survivor}
	o.mu.Unlock()
	for _, r := range all {
		if r != survivor {
			r.Kill()
			o.addReplica()
		}
	}
}

// addTenant creates a namespace that gets the Bundle, and asks for a count of its ConfigMaps.
func (u user) addTenant(n int) {
	ns, err := u.kube.CoreV1().Namespaces().Create(u.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
		Name: fmt.Sprint("team-", n), Labels: map[string]string{"trusted": "yes", "tenants.setpoint.example/enabled": "true"},
	}}, metav1.CreateOptions{})
	require.NoError(u, err)
	_, err = u.kube.CoreV1().ConfigMaps(ns.Name).Create(u.Context(), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "request", Labels: map[string]string{"tenants.setpoint.example/count": ""}},
		Data:       map[string]string{"apiVersion": "v1", "kind": "ConfigMap"},
	}, metav1.CreateOptions{})
	require.NoError(u, err)
}

func (u user) requireCount(c *assert.CollectT, namespace, want int) {
	request, err := u.kube.CoreV1().ConfigMaps(fmt.Sprint("team-", namespace)).Get(u.Context(), "request", metav1.GetOptions{})
	require.NoError(c, err)
	require.Equal(c, strconv.Itoa(want), request.Data["count"], request.Namespace)
}
