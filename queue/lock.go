package queue

import "sync"

// A lock is a mutex that tries for a moment before it sleeps.
//
// sync.Mutex does that only when no other goroutine is ready to run, which with
// more workers than cores is seldom. Sleeping and waking cost more than the
// queue's work under the lock. TryLock fails while a sleeper is starving, so the
// mutex stays fair.
//
// With a plain sync.Mutex, the cycle that make bench measures takes about two fifths longer.
type lock struct{ sync.Mutex }

func (l *lock) Lock() {
	for range 300 {
		if l.TryLock() {
			return
		}
	}
	l.Mutex.Lock()
}
