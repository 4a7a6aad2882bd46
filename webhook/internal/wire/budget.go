package wire

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"sync"
	"time"
)

const (
	budgetBytes = 128 << 20
	// maxClaim is the most that one review is charged. A review that needs more is
	// let in at this price, since an API server may send a list of any length. Two
	// such claims never fit together, so those reviews run one at a time.
	maxClaim = budgetBytes * 3 / 8
	// maxHeldByWaiters is what waiting reviews may hold between them. The rest is
	// enough for the largest claim, so waiters never wait only for each other.
	maxHeldByWaiters = budgetBytes - 2*maxClaim
	maxWait          = 2 * time.Second
)

// processBudget is the only one, because all handlers share the process's memory.
var processBudget budget

// A budget shares memory among the reviews that are under way.
//
// A claim is granted only if it leaves as much free as it takes. However many
// large reviews arrive, there is then still room for a smaller one.
type budget struct {
	mu            sync.Mutex
	used          int64     // the sum of every claim's held
	heldByWaiters int64     // the part of used that belongs to waiters
	waiters       []*waiter // the smallest want first; none of them fits
}

// A claim is one review's part of a budget.
type claim struct {
	budget *budget
	held   int64 // guarded by budget.mu
}

type waiter struct {
	claim   *claim
	want    int64
	granted chan struct{}
}

// raise makes the claim as large as want. It may wait for that, up to maxWait.
func (c *claim) raise(ctx context.Context, want int64) error {
	w, granted := c.budget.grantOrQueue(c, min(want, maxClaim))
	if w != nil {
		timer := time.NewTimer(maxWait)
		defer timer.Stop()
		select {
		case <-w.granted:
		case <-timer.C:
		case <-ctx.Done():
		}
		granted = !c.budget.withdraw(w)
	}
	if !granted {
		return refusal(http.StatusTooManyRequests, "other reviews hold too much of the memory budget of %d MiB; try again", budgetBytes>>20)
	}
	return nil
}

// grantOrQueue returns a waiter if the claim cannot be granted now but may wait.
func (b *budget) grantOrQueue(c *claim, want int64) (_ *waiter, granted bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.grant(c, want) {
		return nil, true
	}
	// A waiter that holds more than maxHeldByWaiters may still wait if no other
	// holds anything: all the rest will become free for it.
	if c.held > 0 && b.heldByWaiters > 0 && b.heldByWaiters+c.held > maxHeldByWaiters {
		return nil, false
	}
	w := &waiter{c, want, make(chan struct{})}
	i, _ := slices.BinarySearchFunc(b.waiters, want+1, func(w *waiter, want int64) int { return cmp.Compare(w.want, want) })
	b.waiters = slices.Insert(b.waiters, i, w) // after those that want as much
	b.heldByWaiters += c.held
	return w, false
}

// grant raises the claim if it fits. The caller holds b.mu.
func (b *budget) grant(c *claim, want int64) bool {
	if want <= c.held {
		return true
	}
	if free := budgetBytes - b.used + c.held; free < 2*want {
		return false
	}
	b.used += want - c.held
	c.held = want
	return true
}

// withdraw takes w out of the queue, and reports whether it was still there.
func (b *budget) withdraw(w *waiter) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	i := slices.Index(b.waiters, w)
	if i >= 0 {
		b.waiters = slices.Delete(b.waiters, i, i+1)
		b.heldByWaiters -= w.claim.held
	}
	return i >= 0
}

// release gives back all that the claim holds, and lets in the waiters that then fit.
func (c *claim) release() {
	b := c.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	b.used -= c.held
	c.held = 0
	b.waiters = slices.DeleteFunc(b.waiters, func(w *waiter) bool {
		held := w.claim.held
		if !b.grant(w.claim, w.want) {
			return false
		}
		b.heldByWaiters -= held
		close(w.granted)
		return true
	})
}
