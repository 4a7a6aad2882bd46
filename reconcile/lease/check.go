package lease

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// faults holds the last error of each activity, or nil. Gate.mu guards it.
type faults struct{ start, count, watch, member, verify, sweep error }

// Check returns nil while the replica can take part, whether it owns partitions
// or stands by, and otherwise the reason why it cannot. It does not wait.
func (g *Gate) Check() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.fault()
}

func (g *Gate) fault() error {
	err := cmp.Or(g.faults.start, g.faults.count, g.faults.watch, g.faults.member, g.faults.verify, g.faults.sweep)
	for _, p := range g.partitions {
		err = cmp.Or(err, p.fault)
	}
	return err
}

// setFault records how an activity went. An outage fails all of them again and
// again, so only its beginning and its end are logged. The caller holds g.mu.
func (g *Gate) setFault(slot *error, err error) {
	if *slot == nil && err == nil {
		return
	}
	before := g.fault()
	*slot = err
	switch after := g.fault(); {
	case before == nil && after != nil:
		g.mu.afterUnlock(func() { g.logFault(after) })
	case before != nil && after == nil:
		g.mu.afterUnlock(func() { g.log.Info("The Leases can be used again") })
	}
}

func (g *Gate) logFault(err error) { g.log.Error(err, "Cannot use the Leases; will keep trying") }

func (g *Gate) report(slot *error, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.setFault(slot, err)
}

// explain adds to a request's error what was tried, and what to do about it.
func (g *Gate) explain(verb string, err error) error {
	if err == nil {
		return nil
	}
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("no answer from the API server: %w", err)
	}
	if apierrors.IsForbidden(err) {
		verbs := "get, list, watch, create and update"
		if len(g.partitions) > 1 {
			verbs = "get, list, watch, create, update and delete"
		}
		err = fmt.Errorf("%w; this replica needs a Role there with %s on leases.coordination.k8s.io", err, verbs)
	}
	return fmt.Errorf("cannot %s Leases in namespace %s: %w", verb, g.opts.Namespace, err)
}
