package queue

import "time"

// forever bounds delays, so that adding one to a time cannot overflow.
const forever = 100 * 365 * 24 * time.Hour

// A clock tells time as the duration since the queue was made. That is a third
// of the size of a time.Time, and takes one reading of the system's clocks, not two.
type clock struct{ epoch time.Time }

func (c clock) now() time.Duration { return time.Since(c.epoch) }

// An alarm calls ring on a goroutine that lasts only for the call.
type alarm struct {
	ring    func()
	timer   *time.Timer
	stopped bool
}

// set replaces any earlier setting.
func (a *alarm) set(after time.Duration) {
	switch {
	case a.stopped:
	case a.timer == nil:
		a.timer = time.AfterFunc(after, a.ring)
	default:
		a.timer.Reset(after)
	}
}

// stop silences the alarm for good.
func (a *alarm) stop() {
	if a.stopped = true; a.timer != nil {
		a.timer.Stop()
	}
}
