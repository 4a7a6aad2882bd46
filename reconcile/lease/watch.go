package lease

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/utils/ptr"
)

// A sighting is a Lease as the watch last showed it. Expiry counts from when a
// change was seen, not from the times in the Lease, so clocks need not agree.
type sighting struct {
	spec    coordinationv1.LeaseSpec
	version string
	expires time.Time
}

func (s sighting) expired() bool { return !time.Now().Before(s.expires) }

func (s sighting) shows(l *coordinationv1.Lease) bool {
	return equality.Semantic.DeepEqual(s.spec, l.Spec)
}

func (g *Gate) sight(last sighting, l *coordinationv1.Lease) sighting {
	if !last.shows(l) {
		// The longer duration is the safe one, should the Lease's have been edited.
		stated := time.Duration(ptr.Deref(l.Spec.LeaseDurationSeconds, 0)) * time.Second
		last.spec, last.expires = l.Spec, time.Now().Add(max(stated, g.opts.LeaseDuration))
	}
	last.version = l.ResourceVersion
	return last
}

// watch keeps the sightings current. It is not an informer because those back
// off for up to half a minute after an outage, and cannot tell a dead
// connection from a quiet one. Here quiet is suspect: Leases are always renewed.
func (g *Gate) watch(ctx context.Context) {
	for {
		began := time.Now()
		if err := g.follow(ctx); err != nil && ctx.Err() == nil {
			g.report(&g.faults.watch, err)
		}
		if !sleep(ctx, g.opts.RetryPeriod-time.Since(began)) {
			return
		}
	}
}

// follow lists, then applies events until the watch ends or falls silent.
func (g *Gate) follow(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(g.opts.RenewDeadline, func() { cancel(errors.New("no answer from the API server")) })
	defer silence.Stop()
	w, err := g.listAndWatch(ctx)
	if err != nil {
		return err
	}
	defer w.Stop()
	g.report(&g.faults.watch, nil)
	for {
		g.kick()
		silence.Reset(g.opts.RenewDeadline)
		var event watch.Event
		select {
		case <-ctx.Done():
		case event = <-w.ResultChan():
		}
		l, ok := event.Object.(*coordinationv1.Lease)
		if !ok {
			return nil // closed, silent or expired: the next list tells whether anything is wrong
		}
		g.mu.Lock()
		if event.Type == watch.Deleted {
			g.forget(l.Name)
		} else {
			g.observe(l)
		}
		g.mu.Unlock()
	}
}

func (g *Gate) listAndWatch(ctx context.Context) (watch.Interface, error) {
	opts := metav1.ListOptions{LabelSelector: gateLabel + "=" + g.opts.Name}
	if len(g.partitions) == 1 {
		// A plain elector's Lease has no label, and RBAC can be narrowed to a name.
		opts = metav1.ListOptions{FieldSelector: "metadata.name=" + g.opts.Name}
	}
	list, err := g.leases.List(ctx, opts)
	if err != nil {
		return nil, g.explain("list", err)
	}

	g.mu.Lock()
	if g.faults.watch != nil {
		clear(g.members) // nobody could renew in an outage: give each a new lease of life
	}
	for _, name := range append(slices.Collect(maps.Keys(g.members)), g.opts.Name) {
		if !slices.ContainsFunc(list.Items, func(l coordinationv1.Lease) bool { return l.Name == name }) {
			g.forget(name)
		}
	}
	for i := range list.Items {
		g.observe(&list.Items[i])
	}
	g.mu.Unlock()

	opts.ResourceVersion = list.ResourceVersion
	w, err := g.leases.Watch(ctx, opts)
	return w, g.explain("watch", err)
}

// observe takes in a Lease from the list or the watch. The caller holds g.mu.
func (g *Gate) observe(l *coordinationv1.Lease) {
	if strings.HasPrefix(l.Name, g.opts.Name+memberInfix) && l.Labels[gateLabel] == g.opts.Name {
		g.members[l.Name] = g.sight(g.members[l.Name], l)
		return
	}
	i := slices.IndexFunc(g.partitions, func(p *partition) bool { return p.name == l.Name })
	if i < 0 {
		return
	}
	if i == 0 {
		g.observeCount(l)
	}
	p, holder := g.partitions[i], holderOf(l.Spec)
	if holder != holderOf(p.last.spec) {
		p.retryAt = time.Time{}
	}
	p.last = g.sight(p.last, l)

	// Until the watch has shown this replica's claim, another holder is old news.
	switch t := p.term; {
	case t == nil:
	case holder == g.identity:
		t.sighted = true
	case t.sighted:
		g.lose(p, errTaken)
	}
}

// forget takes in a deletion. A partition keeps its last sighting: its holder
// may be working still, and gets the usual time to put the Lease back.
func (g *Gate) forget(name string) {
	delete(g.members, name)
	if name == g.opts.Name {
		g.firstSeen = false
	}
}
