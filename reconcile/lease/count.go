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

// observeCount stops all work if the first Lease records another count. Replicas
// with that count map the same keys to other Leases, so holding a Lease would no
// longer keep them from running a key. The caller holds g.mu.
func (g *Gate) observeCount(first *coordinationv1.Lease) {
	err := g.opts.checkCount(first)
	g.view.countConfirmed = err == nil
	if err != nil && g.faults.count == nil && g.firstFault() != nil {
		// setFault logs only the first fault of an outage, but this one needs a person.
		g.mu.afterUnlock(func() { g.logFault(err) })
	}
	g.setFault(&g.faults.count, err)
	if err != nil {
		for _, p := range g.partitions {
			p.lose(err)
		}
	}
}

// verifyCount reads the first Lease, unless the view is current and confirms the
// count. A Lease that the view lacks may still exist: a plain elector's has no
// label, so the selector hides it.
func (g *Gate) verifyCount(ctx context.Context) error {
	g.mu.Lock()
	confirmed := g.view.countConfirmed && g.faults.list == nil
	g.mu.Unlock()
	if confirmed {
		return nil
	}
	first, err := g.leases.Get(ctx, g.opts.Name, metav1.GetOptions{})
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case apierrors.IsNotFound(err):
		g.view.countConfirmed = false
		g.setFault(&g.faults.count, nil)
	case err != nil:
		return g.requestError("get", err)
	default:
		g.observeCount(first)
	}
	return nil
}
