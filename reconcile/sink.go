package reconcile

import (
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/setpoint/setpoint/informer"
)

// newSink returns a source's way in, and a channel that closes when it has synced.
func (c *Controller) newSink(cached bool) (informer.Sink, <-chan struct{}) {
	synced := make(chan struct{})
	markSynced := sync.OnceFunc(func() { close(synced) })
	from := fromOutside
	if cached {
		from = fromCache
	}
	return informer.Sink{
		Add:   func(t informer.Trigger) { _ = c.add(t, from) }, // only offers are refused
		Offer: c.offer,
		Ready: c.ready,
		Synced: func(replay func(func(Key))) {
			if replay != nil {
				c.revisits.mu.Lock()
				c.revisits.replays = append(c.revisits.replays, replay)
				c.revisits.mu.Unlock()
			}
			markSynced()
		},
	}, synced
}

func (c *Controller) add(t informer.Trigger, from origin) error {
	if t.Key == informer.Everything() {
		c.requestRevisit(t.Reason, nil)
		return nil
	}
	return c.keys.trigger(t, from)
}

func (c *Controller) offer(t informer.Trigger) error {
	if !c.synced() || c.stopping() {
		return apierrors.NewServiceUnavailable("controller " + c.name + " is starting or stopping")
	}
	if !c.owns(t.Key) {
		return apierrors.NewServiceUnavailable("controller " + c.name + " does not own this key on this replica")
	}
	return c.add(t, fromOffer)
}

// enqueue puts a key that is due into the queue, using what extras that has.
func (c *Controller) enqueue(key Key, how urgency) {
	// Asking the gate here too keeps other replicas' keys from using up a shard's rate.
	if epoch := c.keys.epoch(); !c.owns(key) {
		c.park(key, epoch)
		return
	}
	if q, ok := c.opts.Queue.(interface{ AddBackground(Key) }); ok && how == background {
		q.AddBackground(key)
	} else if q, ok := c.opts.Queue.(interface{ AddAfter(Key, time.Duration) }); ok && how == timed {
		q.AddAfter(key, 0) // an Add that counts in the queue's retry metric
	} else {
		c.opts.Queue.Add(key)
	}
}
