package lease

import "sync"

// A mutex guards a Gate. Nothing is logged while it is held: a log can block,
// as on a full pipe, and the fence must close on time all the same.
type mutex struct {
	held  sync.Mutex
	later []func()
}

func (m *mutex) Lock() { m.held.Lock() }

// afterUnlock has the current holder call f once it has unlocked.
func (m *mutex) afterUnlock(f func()) { m.later = append(m.later, f) }

func (m *mutex) Unlock() {
	later := m.later
	m.later = nil
	m.held.Unlock()
	for _, f := range later {
		f()
	}
}
