package lease_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/fake"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/ktesting"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/reconcile/lease"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

// The default timings, which cost nothing under synctest.
const (
	leaseDuration = 15 * time.Second
	renewDeadline = 10 * time.Second
	retryPeriod   = 2 * time.Second
	gracePeriod   = 10 * time.Second
)

var (
	key            = cache.ObjectName{Namespace: "ns", Name: "a"}
	leasesResource = coordinationv1.SchemeGroupVersion.WithResource("leases")
	errRefused     = errors.New("connection refused")
)

// cluster is the test kit's API server, which holds the Leases.
type cluster struct {
	*testing.T
	kube   *fake.Clientset
	leases coordinationclient.LeaseInterface
	// objects holds what controllers run on. It keeps no history, so a test can measure the heap.
	objects *fake.Clientset
}

// inCluster runs test in a synctest bubble.
func inCluster(t *testing.T, test func(*cluster)) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		test(&cluster{t, h.Kube, h.Kube.CoordinationV1().Leases("ns"), fake.NewSimpleClientset()})
	})
}

// wait lets d pass, and everything that it causes.
func wait(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (c *cluster) get(name string) *coordinationv1.Lease {
	c.Helper()
	l, err := c.leases.Get(c.Context(), name, metav1.GetOptions{})
	require.NoError(c, err)
	return l
}

func (c *cluster) holder(name string) string { return ptr.Deref(c.get(name).Spec.HolderIdentity, "") }

func (c *cluster) edit(name string, change func(*coordinationv1.Lease)) {
	c.Helper()
	l := c.get(name)
	change(l)
	_, err := c.leases.Update(c.Context(), l, metav1.UpdateOptions{})
	require.NoError(c, err)
	wait(0)
}

func (c *cluster) delete(name string) {
	require.NoError(c, c.leases.Delete(c.Context(), name, metav1.DeleteOptions{}))
	wait(0)
}

func (c *cluster) names() (names []string) {
	list, err := c.leases.List(c.Context(), metav1.ListOptions{})
	require.NoError(c, err)
	for _, l := range list.Items {
		names = append(names, l.Name)
	}
	return names
}

// replica is a running Gate with its own link to the cluster.
type replica struct {
	*lease.Gate
	*link
	t      *testing.T
	cancel context.CancelFunc
	done   chan struct{}
	err    error
	logs   ktesting.Buffer
}

func (c *cluster) start(opts lease.Options) *replica { return c.startWith(opts, nil) }

func (c *cluster) startWith(opts lease.Options, f fault) *replica {
	opts.Namespace, opts.Name = "ns", "demo"
	l := &link{LeaseInterface: c.leases, fault: f}
	gate, err := lease.NewForClient(l, opts)
	require.NoError(c, err)
	logger := ktesting.NewLogger(ktesting.NopTL{}, ktesting.NewConfig(ktesting.BufferLogs(true), ktesting.Verbosity(0)))
	ctx, cancel := context.WithCancel(klog.NewContext(c.Context(), logger))
	r := &replica{Gate: gate, link: l, t: c.T, cancel: cancel, done: make(chan struct{}), logs: logger.GetSink().(ktesting.Underlier).GetBuffer()}
	go func() {
		defer close(r.done)
		r.err = gate.Run(ctx)
	}()
	c.Cleanup(func() { <-r.done })
	wait(time.Millisecond) // so that replicas join in order
	return r
}

func (r *replica) stop() error {
	r.cancel()
	<-r.done
	wait(0)
	return r.err
}

func (r *replica) ended() bool {
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}

func (r *replica) owned() []int {
	owned, _ := r.Partitions()
	return owned
}

func (r *replica) admits(k cache.ObjectName) bool {
	_, leave, ok := r.Enter(context.Background(), k)
	leave()
	return ok
}

func (r *replica) enter(k cache.ObjectName) (context.Context, func()) {
	r.t.Helper()
	ctx, leave, ok := r.Enter(context.Background(), k)
	require.True(r.t, ok, "%s was refused", k)
	return ctx, leave
}

// keyIn returns a key of partition i of n.
func keyIn(i, n int) cache.ObjectName {
	for j := 0; ; j++ {
		if k := (cache.ObjectName{Namespace: "ns", Name: fmt.Sprint(j)}); lease.PartitionOf(k, n) == i {
			return k
		}
	}
}

// A fault is asked before each request, with "event" before each watch event,
// and with "reply" after each update.
type fault func(ctx context.Context, verb string) error

func refuse(context.Context, string) error { return errRefused }

func hang(ctx context.Context, verb string) error {
	if verb != "event" {
		<-ctx.Done()
	}
	return context.DeadlineExceeded
}

// blinded can neither watch nor list.
func blinded(_ context.Context, verb string) error {
	if verb == "event" || verb == "list" {
		return errRefused
	}
	return nil
}

// only limits f to one verb.
func only(verb string, f fault) fault {
	return func(ctx context.Context, v string) error {
		if v != verb {
			return nil
		}
		return f(ctx, v)
	}
}

// link is a client whose requests can be made to fail.
type link struct {
	coordinationclient.LeaseInterface
	mu    sync.Mutex
	fault fault

	// commitDelay is how long an update takes to land, even if it is cancelled.
	commitDelay atomic.Int64
}

func (l *link) Leases(string) coordinationclient.LeaseInterface { return l }

func (l *link) set(f fault) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.fault = f
}

func (l *link) ask(ctx context.Context, verb string) error {
	l.mu.Lock()
	f := l.fault
	l.mu.Unlock()
	if f == nil {
		return nil
	}
	return f(ctx, verb)
}

func (l *link) Get(ctx context.Context, name string, o metav1.GetOptions) (*coordinationv1.Lease, error) {
	if err := l.ask(ctx, "get"); err != nil {
		return nil, err
	}
	return l.LeaseInterface.Get(ctx, name, o)
}

func (l *link) Create(ctx context.Context, in *coordinationv1.Lease, o metav1.CreateOptions) (*coordinationv1.Lease, error) {
	if err := l.ask(ctx, "create"); err != nil {
		return nil, err
	}
	return l.LeaseInterface.Create(ctx, in, o)
}

func (l *link) Update(ctx context.Context, in *coordinationv1.Lease, o metav1.UpdateOptions) (*coordinationv1.Lease, error) {
	if err := l.ask(ctx, "update"); err != nil {
		return in, err
	}
	if delay := time.Duration(l.commitDelay.Load()); delay > 0 {
		sent := in.DeepCopy()
		late := time.AfterFunc(delay, func() { _, _ = l.LeaseInterface.Update(ctx, sent, o) })
		select {
		case <-ctx.Done():
			return in, ctx.Err()
		case <-time.After(delay - 1):
			late.Stop()
		}
	}
	out, err := l.LeaseInterface.Update(ctx, in, o)
	if err != nil {
		return in, err
	}
	return out, l.ask(ctx, "reply")
}

func (l *link) Delete(ctx context.Context, name string, o metav1.DeleteOptions) error {
	if err := l.ask(ctx, "delete"); err != nil {
		return err
	}
	return l.LeaseInterface.Delete(ctx, name, o)
}

func (l *link) List(ctx context.Context, o metav1.ListOptions) (*coordinationv1.LeaseList, error) {
	if err := l.ask(ctx, "list"); err != nil {
		return nil, err
	}
	return l.LeaseInterface.List(ctx, o)
}

func (l *link) Watch(ctx context.Context, o metav1.ListOptions) (watch.Interface, error) {
	if err := l.ask(ctx, "watch"); err != nil {
		return nil, err
	}
	in, err := l.LeaseInterface.Watch(ctx, o)
	if err != nil {
		return nil, err
	}
	events := make(chan watch.Event, 10_000) // a stock fake panics at 100 unread events
	out := watch.NewProxyWatcher(events)
	go func() {
		defer in.Stop()
		for broken := false; ; {
			select {
			case <-out.StopChan():
				return
			case e := <-in.ResultChan():
				// A stream that has lost one event stays silent.
				if broken = broken || l.ask(ctx, "event") != nil; !broken {
					events <- e
				}
			}
		}
	}()
	return out, nil
}
