package lease

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// faults holds the last error of each activity, or nil if that succeeded. Each
// partition has one more of its own. Gate.mu guards them.
type faults struct {
	notRunning error // Run has not finished starting, or has ended
	count      error // the first Lease records another partition count
	list       error
	watch      error

	// The steps of member.run.
	verifyCount error
	withdrawn   error
	announce    error
	deleteDead  error
}

// Check returns nil while the replica can take part, whether it owns partitions
// or stands by, and otherwise the reason why it cannot. It does not wait.
func (g *Gate) Check() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.firstFault()
}

// firstFault returns the fault that is most likely to be the cause of the others.
// The caller holds g.mu.
func (g *Gate) firstFault() error {
	f := &g.faults
	err := cmp.Or(f.notRunning, f.count, f.list, f.watch, f.withdrawn, f.announce, f.verifyCount, f.deleteDead)
	for _, p := range g.partitions {
		err = cmp.Or(err, p.failures.last)
	}
	return err
}

// setFault records how an activity went. An outage fails every activity again and
// again, so only its beginning and its end are logged. The caller holds g.mu.
func (g *Gate) setFault(fault *error, err error) {
	if *fault == nil && err == nil {
		return
	}
	before := g.firstFault()
	*fault = err
	switch after := g.firstFault(); {
	case before == nil && after != nil:
		g.mu.afterUnlock(func() { g.logFault(after) })
	case before != nil && after == nil:
		g.mu.afterUnlock(func() { g.log.Info("The Leases can be used again") })
	}
}

// report is setFault for a caller that does not hold g.mu. It records nothing
// once ctx has ended, since the stop itself makes requests fail.
func (g *Gate) report(ctx context.Context, fault *error, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if ctx.Err() == nil {
		g.setFault(fault, err)
	}
}

func (g *Gate) setNotRunning(why error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.faults.notRunning = why
}

func (g *Gate) logFault(err error) { g.log.Error(err, "Cannot use the Leases; will keep trying") }

// requestError adds to a request's error what was tried, and what to do about it.
// It returns nil for nil.
func (g *Gate) requestError(verb string, err error) error {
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
