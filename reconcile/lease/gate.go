package lease

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/internal/chans"
	"github.com/setpoint/setpoint/reconcile"
)

// A Gate admits the keys of the partitions that this replica holds. Any number
// of controllers may share it. It admits nothing unless Run is running.
type Gate struct {
	opts       Options
	client     coordinationclient.LeasesGetter
	leases     coordinationclient.LeaseInterface
	identity   string
	memberName string
	wake       chan struct{} // asks the balancer for another look
	ran        atomic.Bool

	// Set once by Run, before anything that reads them starts.
	log    klog.Logger
	joined time.Time

	mu         mutex
	partitions []*partition
	members    map[string]sighting // by Lease name
	firstSeen  bool                // the first Lease exists and records this replica's count
	faults     faults
	listeners  map[*listener]struct{}
}

var _ reconcile.Gate = (*Gate)(nil)

type listener struct {
	notify func(gained func(reconcile.Key) bool)
}

// partition is this replica's state for one Lease. Gate.mu guards it.
type partition struct {
	index    int
	name     string
	last     sighting
	wanted   bool      // the plan gives it to this replica
	term     *term     // nil unless claiming, holding or releasing
	open     bool      // admitting runs
	closedAt time.Time // when the current hand-over began
	retryAt  time.Time // no claim before this
	fault    error     // why the last request failed

	// runs outlive a lost term: if the Lease comes back, they still bar its release.
	runs map[*run]struct{}
}

// run is one admission that has not left yet.
type run struct {
	key       reconcile.Key
	ctx       context.Context
	cancel    context.CancelCauseFunc
	cancelled time.Time
}

// New returns a Gate with a client and a rate limiter of its own, so that busy
// controllers cannot starve its renewals. It makes no request.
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
	// Enough for every renewal to take its slow path of three requests.
	config.Burst = 3 * (opts.Partitions + 5)
	config.QPS = float32(float64(config.Burst) / opts.RetryPeriod.Seconds())
	client, err := coordinationclient.NewForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("lease: %w", err)
	}
	return NewForClient(client, opts)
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
		opts:       opts,
		client:     client,
		leases:     client.Leases(opts.Namespace),
		identity:   opts.Identity + "_" + suffix,
		memberName: opts.Name + memberInfix + suffix,
		wake:       make(chan struct{}, 1),
		members:    map[string]sighting{},
		faults:     faults{start: errors.New("the lease gate has not been started: call its Run")},
		listeners:  map[*listener]struct{}{},
	}
	for i := range opts.Partitions {
		g.partitions = append(g.partitions, &partition{index: i, name: partitionName(opts.Name, i), runs: map[*run]struct{}{}})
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
	// The fence has a timer too, but a process that was frozen may get here first.
	if g.fence(p); !p.open {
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
		if !p.open {
			g.kick()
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

func (g *Gate) notify(opened []bool) {
	g.mu.Lock()
	listeners := slices.Collect(maps.Keys(g.listeners))
	g.mu.Unlock()
	for _, l := range listeners {
		l.notify(func(k reconcile.Key) bool { return opened[partitionOf(k, len(opened))] })
	}
}

// Partitions returns the partitions that admit runs now, in order, and the
// number of all partitions.
func (g *Gate) Partitions() (owned []int, total int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, p := range g.partitions {
		if g.fence(p); p.open {
			owned = append(owned, p.index)
		}
	}
	return owned, len(g.partitions)
}

func (g *Gate) kick() {
	chans.Notify(g.wake)
}
