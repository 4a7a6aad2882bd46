package reconcile

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/chans"
)

// revisits are requests to run many keys: all of them for informer.Everything, or
// those for which the gate has opened. One goroutine serves them, so asking never
// blocks, and the requests that come during one pass share the next.
type revisits struct {
	wake   chan struct{}
	passes atomic.Uint64

	mu      sync.Mutex
	pending revisit
}

// A revisit is the sum of the requests that wait for a pass.
type revisit struct {
	trigger informer.Trigger // what each key is triggered with
	all     bool
	some    []func(Key) bool
}

// request asks for the known keys that match, or for all if match is nil.
func (r *revisits) request(t informer.Trigger, match func(Key) bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	// A request that is alone keeps its event, so that a key whose write caused it can
	// see the echo. Merged requests stand for several changes, and get none.
	alone := !r.pending.all && len(r.pending.some) == 0
	r.pending.trigger = informer.Trigger{Reason: t.Reason, Background: true}
	if alone {
		r.pending.trigger.Event = t.Event
	}
	if match == nil {
		r.pending.all = true
	} else {
		r.pending.some = append(r.pending.some, match)
	}
	chans.Notify(r.wake)
}

// take returns the waiting requests. Any that come later wait for the next pass.
func (r *revisits) take() (pending revisit) {
	r.mu.Lock()
	defer r.mu.Unlock()
	pending, r.pending = r.pending, revisit{}
	return pending
}

func (c *Controller) serveRevisits(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.revisits.wake:
			c.revisitPending()
		}
	}
}

// revisitPending makes one pass for the requests so far, if there are any.
//
// The keys come from two places. The sources name those whose objects are cached. The
// controller adds those that no cache would name: keys of deleted objects, and keys from
// outside, that are parked, tracking, failing or waiting for a timer. All are triggered as
// background work.
func (c *Controller) revisitPending() {
	pending := c.revisits.take()
	if !pending.all && len(pending.some) == 0 {
		return
	}
	c.revisits.passes.Add(1)
	known := c.parking.all()
	for _, key := range c.tracking.keys() {
		known[key] = fromOutside
	}
	c.schedule.each(func(e *entry) { known[e.key] = min(e.origin, fromOutside) })

	add := c.triggerOnce(pending)
	// The sources go first, so that a key which is in both gets the more dependable
	// origin.
	for _, source := range c.sources.all() {
		source.replayTo(func(key Key) { add(key, fromCache) }, c.log)
	}
	for key, from := range known {
		add(key, from)
	}
}

// triggerOnce returns a function that triggers each wanted key once, however many
// sources name it. A Map source calls it after the pass, from its own goroutine.
func (c *Controller) triggerOnce(r revisit) func(Key, origin) {
	var mu sync.Mutex
	// A source that names Everything in a replay would ask for passes without end.
	done := sets.New(informer.Everything())
	return func(key Key, from origin) {
		wanted := true // also if the gate's function panics: the gate is asked again before a run
		if !r.all {
			c.log.catch("Gate", func() {
				wanted = slices.ContainsFunc(r.some, func(gained func(Key) bool) bool { return gained(key) })
			})
		}
		if !wanted {
			return
		}
		mu.Lock()
		first := !done.Has(key)
		done.Insert(key)
		mu.Unlock()
		if t := r.trigger; first {
			t.Key = key
			c.schedule.trigger(t, from)
		}
	}
}
