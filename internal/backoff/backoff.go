// Package backoff computes the waits between attempts that keep failing.
package backoff

import "time"

// Doubled returns the wait after a number of failures in a row: first after one failure,
// twice as long after each further one, and never more than limit.
func Doubled(failures int, first, limit time.Duration) time.Duration {
	doublings := max(failures-1, 0)
	if first > limit>>doublings { // compared this way round, it cannot overflow
		return limit
	}
	return first << doublings
}

// A Delay counts failures in a row, for a loop that waits after each.
// It is not safe for concurrent use.
type Delay struct {
	First, Limit time.Duration

	failures int
}

// Next counts a failure, and returns how long to wait after it.
func (d *Delay) Next() time.Duration {
	d.failures++
	return Doubled(d.failures, d.First, d.Limit)
}

// Reset makes the next wait the first one again.
func (d *Delay) Reset() { d.failures = 0 }
