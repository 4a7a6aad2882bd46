package lease

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/reconcile"
)

// A Gate admits the keys of the partitions that this replica holds. Any number
// of controllers may share it. It admits nothing unless Run is running.
type Gate struct {
	opts             Options
	client           coordinationclient.LeasesGetter
	leases           coordinationclient.LeaseInterface
	closeConnections func()
	identity         string // the holder's name in every Lease that this replica writes
	member           *member
	wake             chan struct{} // asks the balancer for another step
	ran              atomic.Bool
	log              klog.Logger // set by Run, before anything that logs starts

	mu         mutex
	view       view
	partitions []*partition // the slice never changes; mu guards what is in it
	faults     faults
	listeners  map[*listener]struct{}
}

var _ reconcile.Gate = (*Gate)(nil)

// A listener is one call of OnOpen.
type listener struct {
	notify func(gained func(reconcile.Key) bool)
}

// New returns a Gate with a client, a rate limiter and connections of its own, so
// that busy controllers cannot starve its renewals. It makes no request.
//
// The Gate replaces a connection that has stopped answering. It cannot do that if
// config.Transport is set, since the connections then belong to that transport.
func New(config *rest.Config, opts Options) (*Gate, error) {
	if config == nil {
		return nil, errors.New("lease: the REST config is nil")
	}
	if err := opts.complete(); err != nil {
		return nil, fmt.Errorf("lease: %w", err)
	}
	config = rest.AddUserAgent(rest.CopyConfig(config), "lease")
	config.Timeout = 0 // it would cut the watch; every request has its own deadline
	config.RateLimiter = nil
	// A renewal is one update. If that fails, the elector adds a get and another update.
	config.Burst = 3 * (opts.Partitions + 5)
	config.QPS = float32(float64(config.Burst) / opts.RetryPeriod.Seconds())
	closeConnections := useOwnConnections(config)
	client, err := coordinationclient.NewForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("lease: %w", err)
	}
	g, err := NewForClient(client, opts)
	if err != nil {
		return nil, err
	}
	g.closeConnections = closeConnections
	return g, nil
}

// NewForClient is [New] on a given client, such as a fake clientset's
// CoordinationV1(). A real one must not share its rate limiter with controllers.
func NewForClient(client coordinationclient.LeasesGetter, opts Options) (*Gate, error) {
	if client == nil {
		return nil, errors.New("lease: the client is nil")
	}
	if err := opts.complete(); err != nil {
		return nil, fmt.Errorf("lease: %w", err)
	}
	suffix := strings.ToLower(rand.Text()[:12])
	g := &Gate{
		opts:             opts,
		client:           client,
		leases:           client.Leases(opts.Namespace),
		closeConnections: func() {},
		identity:         opts.Identity + "_" + suffix,
		wake:             make(chan struct{}, 1),
		view:             newView(&opts),
		faults:           faults{notRunning: errors.New("the lease gate has not been started: call its Run")},
		listeners:        map[*listener]struct{}{},
	}
	g.member = newMember(g, opts.Name+memberInfix+suffix)
	for i := range opts.Partitions {
		g.partitions = append(g.partitions, &partition{g: g, index: i, name: partitionName(opts.Name, i), runs: map[*run]struct{}{}})
	}
	return g, nil
}

// Enter admits one run of k if this replica owns it. The run must use the
// returned context, which is cancelled when the partition is lost, and call
// leave when it has ended. Enter makes no request and does not wait.
func (g *Gate) Enter(ctx context.Context, k reconcile.Key) (runCtx context.Context, leave func(), ok bool) {
	p := g.partitions[partitionOf(k, len(g.partitions))]
	g.mu.Lock()
	defer g.mu.Unlock()
	if !p.isOpen() {
		return ctx, func() {}, false
	}
	r := &run{key: k}
	r.ctx, r.cancel = context.WithCancelCause(ctx)
	p.runs[r] = struct{}{}
	return r.ctx, func() {
		r.cancel(nil)
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(p.runs, r)
		if p.state != open { // a hand-over may be waiting for this run
			g.wakeBalancer()
		}
	}, true
}

// OnOpen has notify called whenever partitions begin to admit runs, with a test
// for their keys. Calls come one at a time and hold no lock; they delay
// hand-overs, so notify must not block. One may be under way when remove returns.
func (g *Gate) OnOpen(notify func(gained func(reconcile.Key) bool)) (remove func()) {
	l := &listener{notify}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.listeners[l] = struct{}{}
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.listeners, l)
	}
}

// Partitions returns the partitions that admit runs now, in order, and the
// number of all partitions.
func (g *Gate) Partitions() (owned []int, total int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, p := range g.partitions {
		if p.isOpen() {
			owned = append(owned, p.index)
		}
	}
	return owned, len(g.partitions)
}
