package reconcile

import (
	"time"

	"k8s.io/client-go/util/workqueue"
)

// A workQueue is the user's queue and its optional methods. For each of those that
// the queue lacks, the field holds the nearest method that it has.
type workQueue struct {
	workqueue.TypedInterface[Key]
	addBackground      func(Key)
	addRetry           func(Key) // an Add that counts in the queue's retry metric
	addBackgroundRetry func(Key)
	stats              queueStats   // or nil
	waiting            queueWaiting // or nil
}

// newWorkQueue looks the optional methods up once. Any client-go work queue will do; it
// then treats background work like the rest.
func newWorkQueue(q workqueue.TypedInterface[Key]) workQueue {
	w := workQueue{TypedInterface: q, addBackground: q.Add, addRetry: q.Add}
	if q, ok := q.(interface{ AddAfter(Key, time.Duration) }); ok {
		w.addRetry = func(key Key) { q.AddAfter(key, 0) }
	}
	w.addBackgroundRetry = w.addRetry
	if q, ok := q.(interface{ AddBackground(Key) }); ok {
		w.addBackground, w.addBackgroundRetry = q.AddBackground, q.AddBackground
	}
	if q, ok := q.(interface{ AddBackgroundRetry(Key) }); ok {
		w.addBackgroundRetry = q.AddBackgroundRetry
	}
	w.stats, _ = q.(queueStats)
	w.waiting, _ = q.(queueWaiting)
	return w
}

// dispatch does what the schedule has decided: it takes a due key through the gate
// into the queue.
func (c *Controller) dispatch(key Key, a action) {
	if a.hotLoop != nil {
		c.log.hotLoop(key, a.hotLoop, c.opts.HotLoopLimit)
	}
	switch {
	case !a.enqueue:
	case !c.gate.admits(key):
		// The worker asks again. Asking here too keeps the keys of other replicas from
		// using up a shard's rate.
		c.park(key)
	case a.background && a.timed:
		c.queue.addBackgroundRetry(key)
	case a.background:
		c.queue.addBackground(key)
	case a.timed:
		c.queue.addRetry(key)
	default:
		c.queue.Add(key)
	}
}

// forget drops a key's timer, failures and tracked reads.
//
// It returns the key's origin, for parking.
func (c *Controller) forget(key Key) origin {
	from, retries := c.schedule.drop(key)
	c.resetBackoff(key, retries)
	c.tracking.update(key, nil, true)
	return from
}
