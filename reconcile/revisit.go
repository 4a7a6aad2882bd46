package reconcile

import (
	"context"
	"slices"
	"sync"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/chans"
)

// revisits are requests to trigger many keys. They are served on one goroutine,
// so that asking never blocks, and asking again and again costs one more pass.
type revisits struct {
	wake chan struct{}

	mu      sync.Mutex
	replays []func(add func(Key))
	reason  string
	all     bool
	some    []func(Key) bool
}

// requestRevisit asks for the known keys that match, or for all if match is nil.
func (c *Controller) requestRevisit(reason string, match func(Key) bool) {
	r := &c.revisits
	r.mu.Lock()
	defer r.mu.Unlock()
	r.reason = reason
	if match == nil {
		r.all = true
	} else {
		r.some = append(r.some, match)
	}
	chans.Notify(r.wake)
}

func (c *Controller) revisitLoop(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.revisits.wake:
			c.revisit()
		}
	}
}

// revisit serves the requests made so far, if any.
func (c *Controller) revisit() {
	r := &c.revisits
	r.mu.Lock()
	replays, reason, all, some := r.replays, r.reason, r.all, r.some
	r.all, r.some = false, nil
	r.mu.Unlock()
	if !all && len(some) == 0 {
		return
	}
	add := func(key Key, from origin) {
		if all || slices.ContainsFunc(some, func(match func(Key) bool) bool { return match(key) }) {
			_ = c.add(informer.Trigger{Key: key, Reason: reason, Background: true}, from) // only offers are refused
		}
	}

	// Keys are gathered first, so that one known twice is run once. A Map source
	// answers later, from its own goroutine.
	var mu sync.Mutex
	known := c.keys.known()
	for _, replay := range replays {
		replay(func(key Key) {
			mu.Lock()
			defer mu.Unlock()
			if known == nil {
				add(key, fromCache)
			} else {
				known[key] = fromCache
			}
		})
	}
	mu.Lock()
	gathered := known
	known = nil
	mu.Unlock()
	for key, from := range gathered {
		add(key, from)
	}
}
