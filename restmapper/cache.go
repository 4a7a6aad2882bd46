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

	"github.com/setpoint/setpoint/internal/panics"
)

// retryAfterFailure is how long a failed refresh's snapshot lasts before a hit begins
// another refresh. With no such pause, hits would spend every token during an outage.
const retryAfterFailure = 10 * time.Second

// A snapshot is the outcome of one refresh. It never changes. A refresh that fails
// still makes a snapshot, with the index of the one before.
type snapshot struct {
	index    *index                        // of the latest refresh that succeeded
	failed   map[schema.GroupVersion]error // what that refresh could not read
	err      error                         // why this refresh failed, if it did
	number   uint64                        // refreshes are numbered from 1
	failures uint64                        // how many have failed so far
}

// outage returns nil if a miss of q proves absence. Otherwise it returns the failure
// that may have hidden the answer.
func (s *snapshot) outage(q query) error {
	cause := s.err
	if cause == nil {
		groups := map[schema.GroupVersion]error{}
		for gv, err := range s.failed {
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

// A cache holds the current snapshot and decides when to replace it. At most one
// refresh runs at a time, and each takes a token from the bucket.
type cache struct {
	client          discovery.DiscoveryInterface
	maxAge, timeout time.Duration
	created         time.Time

	current       atomic.Pointer[snapshot]
	lastBegun     atomic.Uint64 // the number of the latest refresh to begin
	firstValid    atomic.Uint64 // snapshots with a lower number began before the last Reset
	expiry        atomic.Int64  // when a hit should begin a refresh, as time since created
	limitedMisses atomic.Uint64

	mu      sync.Mutex // held to write any field but limitedMisses; a hit only reads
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
	begunBefore, firstValid := c.lastBegun.Load(), c.firstValid.Load()
	for {
		s := c.current.Load()
		found, err := answer(s.index, q, ask)
		miss := meta.IsNoMatchError(err)
		if !miss && s.number >= firstValid {
			c.refreshIfExpired(ctx, s)
			return found, err
		}
		if s.number > begunBefore && miss {
			if err := s.outage(q); err != nil {
				return found, withDelay(err, c.untilToken(time.Now()))
			}
			return found, err
		}
		delay, ctxErr := c.awaitRefresh(ctx, s, m.waitForToken)
		switch {
		case ctxErr != nil:
			return none, fmt.Errorf("cannot tell whether %q exists: waiting for discovery: %w", q, ctxErr)
		case delay > 0 && miss:
			c.limitedMisses.Add(1)
			return found, withDelay(cmp.Or(s.outage(q), err), delay)
		case delay > 0: // a hit after Reset: the old answer is the best there is
			return found, err
		}
	}
}

// withDelay marks err as rate-limited, unless a refresh is allowed at once.
func withDelay(err error, delay time.Duration) error {
	if delay == 0 {
		return err
	}
	return &RateLimitedError{Err: err, Delay: delay}
}

// awaitRefresh waits for the refresh that replaces seen, and begins it if need be.
// Without a token it returns the time until there is one or, with waitForToken,
// sleeps for that time. A sleeper reserves no token, since one refresh serves all.
func (c *cache) awaitRefresh(ctx context.Context, seen *snapshot, waitForToken bool) (time.Duration, error) {
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	c.mu.Lock()
	done, delay := c.beginRefresh(ctx, seen)
	c.mu.Unlock()

	var allowed <-chan time.Time
	if done == nil {
		if delay == 0 || !waitForToken {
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

// refreshIfExpired begins a refresh if seen is too old, and does not wait for it.
func (c *cache) refreshIfExpired(ctx context.Context, seen *snapshot) {
	if int64(time.Since(c.created)) < c.expiry.Load() {
		return
	}
	locked := c.mu.TryLock()
	if !locked {
		return // a hit never waits, and a later one will begin the refresh
	}
	defer c.mu.Unlock()
	_, delay := c.beginRefresh(ctx, seen)
	if delay > 0 {
		c.expireIn(delay)
	}
}

// beginRefresh makes sure that a refresh is replacing seen, and returns a channel
// that is closed at its end. Without a token it returns the time until there is one.
// It returns neither if seen has been replaced already. The caller holds c.mu.
func (c *cache) beginRefresh(ctx context.Context, seen *snapshot) (done <-chan struct{}, delay time.Duration) {
	if c.current.Load() != seen {
		return nil, 0
	}
	if c.running == nil {
		now := time.Now()
		allowed := c.tokens.AllowN(now, 1)
		if !allowed {
			return nil, max(c.untilToken(now), 1)
		}
		c.running = make(chan struct{})
		c.lastBegun.Add(1)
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
	var groups []*group
	var failed map[schema.GroupVersion]error
	// This runs on the mapper's own goroutine, where no caller could recover.
	err := panics.Catch(func() (err error) {
		groups, failed, err = discoverStarted(ctx, c.client, old)
		return err
	})
	next.err = err
	if err != nil {
		next.failures++
		lifetime = min(lifetime, retryAfterFailure)
		// A background refresh has no caller to tell, so an outage's first failure is logged.
		if old.err == nil {
			klog.FromContext(ctx).Error(err, "Discovery failed; kinds that are already known still map")
		}
	} else {
		next.failed = failed
		// Most refreshes find no change. Keeping the index keeps the answers that it remembers.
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

// expireIn sets the expiry to d from now, without overflow. The caller holds c.mu.
func (c *cache) expireIn(d time.Duration) {
	now := time.Since(c.created)
	c.expiry.Store(int64(now + min(d, math.MaxInt64-now)))
}

// untilToken returns the time until the bucket holds a token.
func (c *cache) untilToken(now time.Time) time.Duration {
	seconds := max(1-c.tokens.TokensAt(now), 0) / float64(c.tokens.Limit())
	return time.Duration(min(math.Ceil(seconds*float64(time.Second)), 1<<62))
}

func (c *cache) reset() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.firstValid.Store(c.lastBegun.Load() + 1)
}
