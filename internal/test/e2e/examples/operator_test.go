//go:build e2e

package examples_test

import (
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/setpoint/setpoint/internal/test/controlplane"
	"github.com/setpoint/setpoint/internal/test/e2e"
	"github.com/setpoint/setpoint/internal/test/operatortest"
)

// An operator is a copy of an example, and its replicas.
type operator struct {
	t          *testing.T // the outermost, which owns the processes
	name, dir  string
	kubeconfig string
	flags      []string     // for each replica, beside the usual ones
	service    net.Listener // leads to a replica's webhook server, as a Service would

	mu       sync.Mutex
	replicas []*operatortest.Replica       // those that run
	logged   map[*operatortest.Replica]int // for all that ever ran, how much of the log has been judged
}

// copyOut follows the first shell block of the example's README, which makes it a module of
// its own and runs its tests.
func copyOut(t *testing.T, name string) *operator {
	root, err := controlplane.Root()
	require.NoError(t, err)
	readme, err := os.ReadFile(filepath.Join(root, "examples", name, "README.md"))
	require.NoError(t, err)
	steps := regexp.MustCompile("(?s)```sh\n(.*?)```").FindSubmatch(readme)[1]

	require.NoError(t, os.RemoveAll(e2e.Dir(t, name))) // the copy of an earlier run
	o := &operator{t: t, name: name, dir: e2e.Dir(t, name), logged: map[*operatortest.Replica]int{}}
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", string(steps))
	// Vet would first analyse all of client-go. The audits take long, and pass in the checkout.
	cmd.Dir, cmd.Env = o.dir, append(os.Environ(), "SETPOINT="+root, "GOFLAGS=-vet=off -buildvcs=false -count=1 -skip=Audit "+os.Getenv("GOFLAGS"))
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	require.Regexp(t, `(?m)^ok\s+example.com/`+name+`\s`, string(out))
	return o
}

func (o *operator) config(file string) string { return filepath.Join(o.dir, "config", file) }

// install applies the example's manifests, and starts two replicas with its account's rights.
func (o *operator) install(u user) {
	u.kubectl("apply", "-f", o.config("account.yaml"), "-f", o.config("role.yaml"), "-f", o.config("deployment.yaml"))
	var err error
	o.kubeconfig, err = u.cp.KubeconfigFor("system:serviceaccount:" + o.name + ":" + o.name)
	require.NoError(o.t, err)
	o.service, err = net.Listen("tcp", "127.0.0.1:0")
	require.NoError(o.t, err)
	o.t.Cleanup(func() { _ = o.service.Close() })
	go func() {
		for conn, err := o.service.Accept(); err == nil; conn, err = o.service.Accept() {
			go o.forward(conn)
		}
	}()
	o.addReplica()
	o.addReplica()
}

func (o *operator) addReplica() {
	r, err := operatortest.Start(o.t.Context(), filepath.Join(o.dir, o.name), o.dir, o.kubeconfig,
		append([]string{"--namespace=" + o.name, "--webhook-url=https://" + o.service.Addr().String()}, o.flags...)...)
	require.NoError(o.t, err)
	o.t.Cleanup(func() {
		r.Kill()
		if log := r.Log(); o.t.Failed() {
			o.t.Logf("the log of %s ends:\n%s", o.name, log[max(0, len(log)-4000):])
		}
	})
	o.mu.Lock()
	defer o.mu.Unlock()
	o.replicas, o.logged[r] = append(o.replicas, r), 0
}

func (o *operator) running() []*operatortest.Replica {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Clone(o.replicas)
}

var servingAt = regexp.MustCompile(`"Serving \w+" address="(.+?)"`)

// forward joins a connection to a replica that is ready, once there is one.
func (o *operator) forward(from net.Conn) {
	defer from.Close()
	for ; o.t.Context().Err() == nil; time.Sleep(20 * time.Millisecond) {
		for _, r := range o.running() {
			match := servingAt.FindStringSubmatch(r.Log())
			if match == nil {
				continue
			}
			if to, err := net.Dial("tcp", match[1]); err == nil {
				go func() { _, _ = io.Copy(to, from); _ = to.Close() }()
				_, _ = io.Copy(from, to)
				return
			}
		}
	}
}

// awaitLeader waits until every replica is ready and exactly one leads.
func (o *operator) awaitLeader(t *testing.T) (leader *operatortest.Replica) {
	eventually(t, func(c *assert.CollectT) {
		var leaders []*operatortest.Replica
		for _, r := range o.running() {
			require.NoError(c, r.Ready(t.Context()))
			if leads, _ := r.Metric(t.Context(), "leader_election_master_status"); leads == 1 {
				leaders = append(leaders, r)
			}
		}
		require.Len(c, leaders, 1)
		leader = leaders[0]
	})
	return leader
}

// handOver stops the leader, waits for the standby to lead, and starts a new standby.
func (o *operator) handOver(t *testing.T) {
	leader := o.awaitLeader(t)
	o.mu.Lock()
	o.replicas = slices.DeleteFunc(o.replicas, func(r *operatortest.Replica) bool { return r == leader })
	o.mu.Unlock()
	require.NoError(t, leader.Stop(time.Minute))
	o.awaitLeader(t)
	o.addReplica()
	o.awaitLeader(t)
}

// stop stops the leader last. A standby would otherwise take over, and its first
// runs could need a webhook whose connections are just being closed.
func (o *operator) stop(t *testing.T) {
	leader := o.awaitLeader(t)
	for _, r := range o.running() {
		if r != leader {
			require.NoError(t, r.Stop(time.Minute))
		}
	}
	require.NoError(t, leader.Stop(time.Minute))
}

// sum adds up a metric over the running replicas.
func (o *operator) sum(t *testing.T, prefix string) (sum float64) {
	for _, r := range o.running() {
		value, _ := r.Metric(t.Context(), prefix) // a replica may lack the series
		sum += value
	}
	return sum
}

// newComplaints returns the errors and warnings that were logged since the last call.
func (o *operator) newComplaints() (lines []string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for r, from := range o.logged {
		log := r.Log()
		o.logged[r] = len(log)
		lines = append(lines, e2e.Complaints(log[from:])...)
	}
	return lines
}
