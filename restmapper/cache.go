package restmapper

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/klog/v2"
)

// retryExpired is how soon hits try again to replace a snapshot after a refresh
// has failed. Without it they would spend every token for a whole outage.
const retryExpired = 10 * time.Second

// A snapshot is the outcome of one refresh. It never changes.
type snapshot struct {
	index    *index                        // of the latest refresh that succeeded
	broken   map[schema.GroupVersion]error // what that refresh could not read
	err      error                         // why this refresh failed, if it did
	number   uint64                        // refreshes are numbered from 1
	failures uint64                        // how many have failed so far
}

// outage returns the failure that leaves a miss of q in doubt, or nil.
func (s *snapshot) outage(q query) error {
	cause := s.err
	if cause == nil {
		groups := map[schema.GroupVersion]error{}
		for gv, err := range s.broken {
			if q.dependsOn(gv) {
				groups[gv] = err
			}
		}
		if len(groups) == 0 {
			return nil
		}
		cause = &discovery.ErrGroupDiscoveryFailed{Groups: groups}
	}
	return fmt.Errorf("cannot tell whether %q exists: discovery failed: %w", q, cause)
}

// A cache holds the current snapshot and decides when to replace it.
type cache struct {
	client          discovery.DiscoveryInterface
	maxAge, timeout time.Duration
	created         time.Time

	current atomic.Pointer[snapshot]
	begun   atomic.Uint64 // the number of the latest refresh to begin
	trusted atomic.Uint64 // the first snapshot number that no Reset has disowned
	expiry  atomic.Int64  // when a hit should begin a refresh, as time since created
	limited atomic.Uint64

	mu      sync.Mutex // orders all writes but those to limited; hits do not take it
	tokens  *rate.Limiter
	running chan struct{} // closed when the running refresh ends; nil if none runs
}

// lookUp answers q from the snapshot, and from newer ones if that misses.
func lookUp[V any](ctx context.Context, m *Mapper, q query, ask func(meta.RESTMapperWithContext) (V, error)) (V, error) {
	var none V
	if m.invalid != nil {
		return none, m.invalid
	}
	c := m.cache
	// A refresh that began before this call may have missed a CRD that the
	// caller has just installed, so only a later one proves absence.
	before, trusted := c.begun.Load(), c.trusted.Load()
	for {
		s := c.current.Load()
		found, err := answer(s.index, q, ask)
		miss := meta.IsNoMatchError(err)
		if !miss && s.number >= trusted {
			c.refreshIfExpired(ctx, s)
			return found, err
		}
		if s.number > before && miss {
			if err := s.outage(q); err != nil {
				return found, limit(err, c.delay(time.Now()))
			}
			return found, err
		}
		delay, ctxErr := c.await(ctx, s, m.wait)
		switch {
		case ctxErr != nil:
			return none, fmt.Errorf("cannot tell whether %q exists: waiting for discovery: %w", q, ctxErr)
		case delay > 0 && miss:
			c.limited.Add(1)
			return found, limit(cmp.Or(s.outage(q), err), delay)
		case delay > 0: // a hit after Reset: the old answer is the best there is
			return found, err
		}
	}
}

func limit(err error, delay time.Duration) error {
	if delay == 0 {
		return err
	}
	return &RateLimitedError{Err: err, Delay: delay}
}

// await waits for the refresh that replaces seen, beginning it if need be. If
// none is allowed it returns the time until one is or, if patient, sleeps for
// that time. Sleepers reserve no token: one refresh will serve them all.
func (c *cache) await(ctx context.Context, seen *snapshot, patient bool) (time.Duration, error) {
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	c.mu.Lock()
	done, delay := c.begin(ctx, seen)
	c.mu.Unlock()

	var allowed <-chan time.Time
	if done == nil {
		if delay == 0 || !patient {
			return delay, nil
		}
		allowed = time.After(delay)
	}
	select {
	case <-done:
	case <-allowed:
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	return 0, nil
}

func (c *cache) refreshIfExpired(ctx context.Context, seen *snapshot) {
	// If the lock is taken, a later hit will do this.
	if int64(time.Since(c.created)) >= c.expiry.Load() && c.mu.TryLock() {
		defer c.mu.Unlock()
		if _, delay := c.begin(ctx, seen); delay > 0 {
			c.expireIn(delay)
		}
	}
}

// begin returns the end of the refresh that will replace seen, or the time
// until one is allowed, or neither if seen has been replaced. c.mu is held.
func (c *cache) begin(ctx context.Context, seen *snapshot) (done <-chan struct{}, delay time.Duration) {
	if c.current.Load() != seen {
		return nil, 0
	}
	if c.running == nil {
		if now := time.Now(); !c.tokens.AllowN(now, 1) {
			return nil, max(c.delay(now), 1)
		}
		c.running = make(chan struct{})
		c.begun.Add(1)
		c.expiry.Store(math.MaxInt64)
		go c.refresh(context.WithoutCancel(ctx), seen)
	}
	return c.running, 0
}

// refresh replaces old, whether or not the server answers.
func (c *cache) refresh(ctx context.Context, old *snapshot) {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	next, lifetime := *old, c.maxAge
	next.number++
	groups, broken, err := discoverStarted(ctx, c.client, old)
	if next.err = err; err != nil {
		next.failures++
		lifetime = min(lifetime, retryExpired)
		if old.err == nil { // once an outage; a background refresh has no caller to tell
			klog.FromContext(ctx).Error(err, "Discovery failed; kinds that are already known still map")
		}
	} else {
		next.broken = broken
		// Most refreshes find no change, and hits keep their remembered answers.
		if !reflect.DeepEqual(groups, old.index.groups) {
			next.index = newIndex(groups)
		}
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	c.expireIn(lifetime)
	c.current.Store(&next)
	close(c.running)
	c.running = nil
}

func (c *cache) expireIn(d time.Duration) {
	now := time.Since(c.created)
	c.expiry.Store(int64(now + min(d, math.MaxInt64-now)))
}

// delay returns the time until the bucket holds a token.
func (c *cache) delay(now time.Time) time.Duration {
	seconds := max(1-c.tokens.TokensAt(now), 0) / float64(c.tokens.Limit())
	return time.Duration(min(math.Ceil(seconds*float64(time.Second)), 1<<62))
}

func (c *cache) reset() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.trusted.Store(c.begun.Load() + 1)
}
