package lease

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/setpoint/setpoint/internal/chans"
)

// keepViewCurrent lists and watches the Leases until ctx ends.
//
// An informer would not do here. It backs off for longer than a Lease lasts, and
// it has to allow for a kind that is quiet for minutes. Leases are renewed every
// few seconds, so a quiet watch means that a holder or the connection is dead,
// and only a new list can tell which.
func (g *Gate) keepViewCurrent(ctx context.Context) {
	for ctx.Err() == nil {
		began := time.Now()
		opts, err := g.list(ctx)
		g.report(ctx, &g.faults.list, err)
		if err == nil {
			g.wakeBalancer()
			g.watch(ctx, opts)
		}
		chans.Sleep(ctx, g.opts.RetryPeriod-time.Since(began), nil)
	}
}

// list brings the view up to date, and returns the options for a watch from there.
func (g *Gate) list(ctx context.Context) (metav1.ListOptions, error) {
	opts := metav1.ListOptions{LabelSelector: gateLabel + "=" + g.opts.Name}
	if len(g.partitions) == 1 {
		// A plain elector's Lease has no label, and RBAC can be narrowed to a name.
		opts = metav1.ListOptions{FieldSelector: "metadata.name=" + g.opts.Name}
	}
	ctx, cancel := context.WithTimeout(ctx, g.opts.requestTimeout())
	defer cancel()
	list, err := g.leases.List(ctx, opts)
	if err != nil {
		return opts, g.requestError("list", err)
	}

	g.mu.Lock()
	defer g.mu.Unlock()
	g.view.removeUnlisted(list.Items)
	for i := range list.Items {
		g.observe(&list.Items[i])
	}
	opts.ResourceVersion = list.ResourceVersion
	return opts, nil
}

// watch applies events until the stream ends or falls silent. Neither is a fault:
// the list that follows shows whether anything is wrong.
func (g *Gate) watch(ctx context.Context, opts metav1.ListOptions) {
	stream, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(g.opts.requestTimeout(), func() { cancel(context.DeadlineExceeded) })
	defer silence.Stop()

	w, err := g.leases.Watch(stream, opts)
	if errors.Is(err, context.Canceled) && stream.Err() != nil {
		err = context.Cause(stream)
	}
	g.report(ctx, &g.faults.watch, g.requestError("watch", err))
	if err != nil {
		return
	}
	defer w.Stop()
	for {
		silence.Reset(g.opts.maxWatchSilence())
		var event watch.Event
		select {
		case <-stream.Done():
		case event = <-w.ResultChan():
		}
		l, ok := event.Object.(*coordinationv1.Lease)
		if !ok {
			return
		}
		g.mu.Lock()
		if event.Type == watch.Deleted {
			g.view.remove(l.Name)
		} else {
			g.observe(l)
		}
		g.mu.Unlock()
		g.wakeBalancer()
	}
}

// observe takes in a Lease from a list or the watch. The caller holds g.mu.
func (g *Gate) observe(l *coordinationv1.Lease) {
	if strings.HasPrefix(l.Name, g.opts.Name+memberInfix) && l.Labels[gateLabel] == g.opts.Name {
		g.view.updateMember(l)
		return
	}
	i := slices.IndexFunc(g.partitions, func(p *partition) bool { return p.name == l.Name })
	if i < 0 {
		return
	}
	if i == 0 {
		g.observeCount(l)
	}
	before := g.view.partitions[i].holder()
	g.view.updatePartition(i, l)
	g.partitions[i].observeHolder(before, holderOf(l.Spec))
}
