package reconcile

import (
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/echo"
)

// sinkFor returns the functions through which a source reaches the controller.
//
// A source sees only these, and not the Controller, so package informer needs no import of
// this one, and a test can give a source a Sink of its own.
func (c *Controller) sinkFor(s *source) informer.Sink {
	from := fromOutside
	if s.cache != nil {
		from = fromCache
	}
	return informer.Sink{
		Add:     func(t informer.Trigger) { c.add(t, from) },
		Offer:   c.offer,
		Ready:   c.ready,
		Synced:  s.markSynced,
		Failing: func(err error) { s.failing.Store(&err) },
	}
}

// add is where every key's path begins. It refuses only an offer.
func (c *Controller) add(t informer.Trigger, from origin) (accepted bool) {
	if t.Key == informer.Everything() {
		c.revisits.request(t, nil)
		return true
	}
	// A tracked read or a Map can report the key's own object too, and does not know
	// that it is. The rules for echoes must be the same for each report of one change.
	if e := echo.Open(t.Event); e != nil && !e.OfOwnObject && e.Object == t.Key && c.sources.haveChangesOf(e) {
		own := *e
		own.OfOwnObject, own.Vanished = true, nil // Changes reports what has vanished
		t.Event = echo.Seal(&own)
	}
	return c.schedule.trigger(t, from)
}

// offer is add for a caller that is told the answer, such as an HTTP client. A key that
// would only be parked is refused, so that the caller can try another replica.
func (c *Controller) offer(t informer.Trigger) error {
	switch {
	case !c.synced() || c.stopping():
		return apierrors.NewServiceUnavailable("controller " + c.name + " is starting or stopping")
	case !c.gate.admits(t.Key):
		return apierrors.NewServiceUnavailable("controller " + c.name + " does not own this key on this replica")
	}
	if accepted := c.add(t, fromOffer); !accepted {
		return apierrors.NewTooManyRequests(fmt.Sprintf("%d keys from outside are pending", maxOffered), 1)
	}
	return nil
}
