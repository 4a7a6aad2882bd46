//go:build e2e

package lease_test

import (
	"io"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/setpoint/setpoint/internal/test/e2e"
	"github.com/setpoint/setpoint/internal/test/seeds"
	"github.com/setpoint/setpoint/reconcile/lease"
)

// A firewall forwards TCP to the API server, and can forget the connections that it
// has. They stay open then, and their bytes are dropped.
type firewall struct {
	net.Listener
	config *rest.Config
	era    atomic.Int64 // connections of earlier eras are forgotten
}

func (f *fleet) firewall() *firewall {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(f, err)
	f.Cleanup(func() { listener.Close() })
	w := &firewall{Listener: listener, config: f.cp.Config()}
	target := strings.TrimPrefix(w.config.Host, "https://")
	w.config.Host = "https://" + listener.Addr().String()
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go w.forward(client, target, w.era.Load())
		}
	}()
	return w
}

func (w *firewall) forget() { w.era.Add(1) }

func (w *firewall) forward(client net.Conn, target string, era int64) {
	defer client.Close()
	server, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	defer server.Close()
	pass := func(to, from net.Conn) {
		_, _ = io.Copy(writerFunc(func(data []byte) (int, error) {
			if w.era.Load() != era {
				return len(data), nil
			}
			return to.Write(data)
		}), from)
	}
	go pass(client, server)
	pass(server, client)
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(data []byte) (int, error) { return f(data) }

// client-go alone needs 45 s to give up a connection, whatever the Lease's duration.
func TestAStandbyWhoseConnectionGoesDarkTakesOver(t *testing.T) {
	t.Parallel()
	f := newFleet(t, e2e.Shared(t))
	opts := lease.Options{LeaseDuration: time.Duration(seeds.Count(6, 15)) * time.Second}
	leaderPath, standbyPath := f.firewall(), f.firewall()
	leader, _ := f.gate(leaderPath.config, opts)
	f.requireOwns(leader, 1)
	standby, _ := f.gate(standbyPath.config, opts)
	f.requireOwns(standby, 0)

	// In the worst case the standby misses a renewal, and waits a whole lease after it learns of that.
	standbyPath.forget()
	version := func(t require.TestingT) string {
		l, err := f.kube.CoordinationV1().Leases(f.namespace).Get(f.Context(), "mirror", metav1.GetOptions{})
		require.NoError(t, err)
		return l.ResourceVersion
	}
	before := version(t)
	f.eventually(func(t *assert.CollectT) { assert.NotEqual(t, before, version(t)) })
	require.NoError(t, leaderPath.Close())
	leaderPath.forget()
	died := time.Now()

	f.requireOwns(standby, 1)
	t.Log("take-over:", time.Since(died))
	assert.Less(t, time.Since(died), opts.LeaseDuration+10*time.Second)
}

func TestALeaderWhoseConnectionGoesDarkKeepsItsLease(t *testing.T) {
	t.Parallel()
	f := newFleet(t, e2e.Shared(t))
	path := f.firewall()
	opts := lease.Options{LeaseDuration: 19 * time.Second, RenewDeadline: 18 * time.Second, RetryPeriod: 500 * time.Millisecond}
	leader, _ := f.gate(path.config, opts)
	f.requireOwns(leader, 1)
	run, leave, ok := leader.Enter(t.Context(), cache.ObjectName{Name: "a"})
	require.True(t, ok)
	defer leave()
	path.forget()
	require.Never(t, func() bool { return run.Err() != nil }, opts.LeaseDuration, poll)
	f.requireOwns(leader, 1)
}

func TestAReplicaThatLosesTheRightToGetLeavesItsShare(t *testing.T) {
	t.Parallel()
	f := newFleet(t, e2e.Shared(t))
	verbs := []string{"get", "list", "watch", "create", "update", "delete"}
	rules := func(verbs []string) []rbacv1.PolicyRule {
		return []rbacv1.PolicyRule{{APIGroups: []string{coordinationv1.GroupName}, Resources: []string{"leases"}, Verbs: verbs}}
	}
	allow := func(verbs []string) {
		role := &rbacv1.Role{ObjectMeta: metav1.ObjectMeta{Name: "user"}, Rules: rules(verbs)}
		_, err := f.kube.RbacV1().Roles(f.namespace).Update(t.Context(), role, metav1.UpdateOptions{})
		require.NoError(t, err)
		f.awaitRight("get", slices.Contains(verbs, "get"))
	}
	opts := lease.Options{Partitions: 6, RetryPeriod: time.Second}
	limited, _ := f.gate(f.user(rules(verbs)), opts)
	healthy, _ := f.gate(f.cp.Config(), opts)
	leaving, stop := f.gate(f.cp.Config(), opts)
	for _, gate := range []*lease.Gate{limited, healthy, leaving} {
		f.requireOwns(gate, 2)
	}

	allow(verbs[1:])
	require.NoError(t, stop())
	f.requireOwns(healthy, 4)
	require.ErrorContains(t, limited.Check(), "cannot get Leases")

	allow(verbs)
	f.requireOwns(limited, 3)
	f.requireOwns(healthy, 3)
}
