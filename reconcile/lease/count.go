package lease

import (
	"context"
	"fmt"
	"strconv"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// countError says that the first Lease records another count than this replica's.
type countError struct{ error }

// checkCount compares the count on the first Lease with this replica's.
func (o *Options) checkCount(first *coordinationv1.Lease) error {
	recorded, ok := first.Annotations[countAnnotation]
	if !ok {
		if first.Labels[gateLabel] == o.Name {
			return nil // removed by hand; the next renewal puts it back
		}
		recorded = "1" // a plain elector's Lease: its holder runs every key
	}
	if recorded == strconv.Itoa(o.Partitions) {
		return nil
	}
	return countError{fmt.Errorf("the Lease %[1]s/%[2]s records a partition count of %[3]q, but this replica has %[4]d: "+
		"use the recorded count, or stop all replicas and run: kubectl -n %[1]s delete lease %[2]s; kubectl -n %[1]s delete lease -l %[5]s=%[2]s",
		o.Namespace, o.Name, recorded, o.Partitions, gateLabel)}
}

// observeCount stops all work if the first Lease records another count, since
// replicas with that count map keys to other Leases. The caller holds g.mu.
func (g *Gate) observeCount(first *coordinationv1.Lease) {
	err := g.opts.checkCount(first)
	g.firstSeen = err == nil
	if err != nil && g.faults.count == nil && g.fault() != nil {
		g.mu.afterUnlock(func() { g.logFault(err) }) // setFault logs only the first fault
	}
	g.setFault(&g.faults.count, err)
	if err != nil {
		for _, p := range g.partitions {
			g.lose(p, err)
		}
	}
}

// verifyCount reads the first Lease whenever the watch cannot vouch for it. It
// may have been replaced by one that the selector hides.
func (g *Gate) verifyCount(ctx context.Context) error {
	g.mu.Lock()
	vouched := g.firstSeen && g.faults.watch == nil
	g.mu.Unlock()
	if vouched {
		return nil
	}
	first, err := g.leases.Get(ctx, g.opts.Name, metav1.GetOptions{})
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case apierrors.IsNotFound(err):
		g.firstSeen = false
		g.setFault(&g.faults.count, nil)
	case err != nil:
		return g.explain("get", err)
	default:
		g.observeCount(first)
	}
	return nil
}
