//go:build e2e

package lease_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/setpoint/setpoint/internal/test/controlplane"
	"github.com/setpoint/setpoint/internal/test/e2e"
	"github.com/setpoint/setpoint/internal/test/e2e/lease/journal"
)

func TestMain(m *testing.M) { e2e.Main(m) }

const (
	// leaseDuration is the replica program's default. A holder stops work after two thirds of
	// it without a renewal, and on a busy machine the API server can stall for several seconds.
	leaseDuration = 15 * time.Second
	patience      = 2 * time.Minute
	poll          = 100 * time.Millisecond
)

// A fleet is the replicas of one test, in a namespace of their own.
type fleet struct {
	*testing.T
	cp        *controlplane.ControlPlane
	kube      kubernetes.Interface
	namespace string
	dir       string
	started   []*replica
}

func newFleet(t *testing.T, cp *controlplane.ControlPlane) *fleet {
	return &fleet{T: t, cp: cp, kube: kubernetes.NewForConfigOrDie(cp.Config()), namespace: e2e.Namespace(t, cp), dir: t.TempDir()}
}

func (f *fleet) eventually(check func(*assert.CollectT)) {
	f.Helper()
	require.EventuallyWithT(f, check, patience, poll)
}

func (f *fleet) create(name string, data map[string]string) {
	cm := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: data}
	_, err := f.kube.CoreV1().ConfigMaps(f.namespace).Create(f.Context(), cm, metav1.CreateOptions{})
	require.NoError(f, err)
}

// busy makes n objects that run over and over. Each run takes far longer than a
// hand-over, so a hand-over that did not wait would overlap.
func (f *fleet) busy(n int) {
	for i := range n {
		f.create(fmt.Sprint("object-", i), map[string]string{"sleep": "150ms", "every": "1ms"})
	}
}

// edit changes the first n objects in turns, until the returned function is called.
func (f *fleet) edit(n int) (stop func()) {
	quit, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		for i := 0; ; i++ {
			select {
			case <-quit:
				return
			case <-f.Context().Done():
				return
			case <-time.After(50 * time.Millisecond):
			}
			patch := fmt.Appendf(nil, `{"data":{"want":"%d"}}`, i)
			_, err := f.kube.CoreV1().ConfigMaps(f.namespace).Patch(f.Context(), fmt.Sprint("object-", i%n), types.MergePatchType, patch, metav1.PatchOptions{})
			assert.NoError(f, err)
		}
	}()
	f.Cleanup(func() { <-done })
	return func() { close(quit); <-done }
}

func (f *fleet) requireConverged() {
	f.Helper()
	f.eventually(func(t *assert.CollectT) {
		list, err := f.kube.CoreV1().ConfigMaps(f.namespace).List(f.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		for _, cm := range list.Items {
			assert.Equal(t, cm.Data["want"], cm.Data["done"], cm.Name)
		}
	})
}

// requireBalanced waits until each of n partitions has one owner, and shares are within one.
func (f *fleet) requireBalanced(n int, replicas ...*replica) {
	f.Helper()
	f.eventually(func(t *assert.CollectT) {
		var all []int
		for _, r := range replicas {
			s := r.status(t, "")
			assert.True(t, s.Ready)
			assert.InDelta(t, float64(n)/float64(len(replicas)), len(s.Owned), 0.999)
			all = append(all, s.Owned...)
		}
		assert.Len(t, all, n)
		slices.Sort(all)
		assert.Len(t, slices.Compact(all), n)
	})
}

func (f *fleet) requireMembers(n int) {
	f.Helper()
	f.eventually(func(t *assert.CollectT) {
		list, err := f.kube.CoordinationV1().Leases(f.namespace).List(f.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		var members []string
		for _, l := range list.Items {
			if strings.HasPrefix(l.Name, "demo-member-") {
				members = append(members, l.Name)
			}
		}
		assert.Len(t, members, n)
	})
}

func (f *fleet) runs() (runs []journal.Run) {
	for _, r := range f.started {
		runs = append(runs, r.runs(f)...)
	}
	return runs
}

// overlaps ends all processes first, so that the journals are of one moment.
func (f *fleet) overlaps() [][2]journal.Run {
	for _, r := range f.started {
		r.kill()
	}
	runs := f.runs()
	require.NotEmpty(f, runs)
	f.Logf("checked %d runs of %d processes", len(runs), len(f.started))
	return journal.Overlaps(runs)
}

// A replica is a process of the program in ./replica.
type replica struct {
	*controlplane.Process
	f       *fleet
	cmd     *exec.Cmd
	journal string
	died    time.Time
}

func (f *fleet) start(args ...string) *replica {
	r := &replica{f: f, journal: filepath.Join(f.dir, fmt.Sprint("replica-", len(f.started)))}
	require.NoError(f, os.WriteFile(r.journal, nil, 0o600))
	log, err := os.Create(r.journal + ".log")
	require.NoError(f, err)
	defer log.Close()
	r.cmd = exec.Command(e2e.Build(f, "github.com/setpoint/setpoint/internal/test/e2e/lease/replica"),
		append([]string{"-kubeconfig", f.cp.Kubeconfig(), "-namespace", f.namespace, "-journal", r.journal}, args...)...)
	r.cmd.Stderr = log
	r.Process, err = controlplane.Spawn(r.cmd)
	require.NoError(f, err)
	f.started = append(f.started, r)
	f.Cleanup(func() {
		if r.kill(); f.Failed() {
			f.Logf("%s:\n%s", filepath.Base(r.journal), r.log())
		}
	})
	return r
}

func (r *replica) log() string {
	text, err := os.ReadFile(r.journal + ".log")
	require.NoError(r.f, err)
	return string(text)
}

func (r *replica) signal(s syscall.Signal) { require.NoError(r.f, r.cmd.Process.Signal(s)) }

func (r *replica) kill() {
	if r.Kill(); r.died.IsZero() {
		r.died = time.Now()
	}
}

func (r *replica) exit() error {
	select {
	case <-r.Done():
		return r.Wait()
	case <-time.After(patience):
		return errors.New("still running")
	}
}

func (r *replica) stop() {
	r.f.Helper()
	r.signal(syscall.SIGTERM)
	require.NoError(r.f, r.exit())
}

func (r *replica) runs(t require.TestingT) []journal.Run {
	runs, err := journal.Read(r.journal, r.died)
	require.NoError(t, err)
	return runs
}

// runsSince returns the runs that asked for admission after the given time.
func (r *replica) runsSince(t require.TestingT, since time.Time) []journal.Run {
	return slices.DeleteFunc(r.runs(t), func(run journal.Run) bool { return run.Asked.Before(since) })
}

func (r *replica) requireWorking() *replica {
	r.f.Helper()
	now := time.Now()
	r.f.eventually(func(t *assert.CollectT) { assert.NotEmpty(t, r.runsSince(t, now)) })
	return r
}

func (r *replica) requireReady() *replica {
	r.f.Helper()
	r.f.eventually(func(t *assert.CollectT) { assert.True(t, r.status(t, "").Ready) })
	return r
}

type status struct {
	Owned                          []int
	Ready                          bool
	Heap, Parked, Waiting, Objects int
}

func (r *replica) status(t require.TestingT, path string) (s status) {
	addr, err := os.ReadFile(r.journal + ".addr")
	require.NoError(t, err)
	require.NotEmpty(t, addr)
	resp, err := (&http.Client{Timeout: patience}).Get("http://" + string(addr) + "/" + path)
	require.NoError(t, err)
	defer resp.Body.Close()
	require.NoError(t, json.NewDecoder(resp.Body).Decode(&s))
	return s
}
