package reconcile

import "time"

// backlogged is all there is to know about a key that a cache has listed and
// nothing else has touched. At start that is every key, and a full state for
// each would raise the peak memory.
type backlogged struct {
	reason string
	since  time.Time
}

func (b backlogged) state(key Key) state {
	return state{key: key, queued: true, queuedAt: b.since, cause: cause{reason: b.reason}}
}

// addToBacklog queues a key as background work, unless it has a state.
func (t *table) addToBacklog(key Key, reason string) bool {
	t.mu.Lock()
	stateless := t.states[key] == nil
	if _, waits := t.backlog[key]; stateless && !waits {
		if t.backlog == nil {
			t.backlog = map[Key]backlogged{}
		}
		t.backlog[key] = backlogged{reason, time.Now()}
	}
	t.mu.Unlock()
	if stateless {
		t.enqueue(key, background)
	}
	return stateless
}

// newState makes a key's state, from its place in the backlog if it has one.
func (t *table) newState(key Key) *state {
	b, ok := t.backlog[key]
	if !ok {
		return &state{key: key}
	}
	if delete(t.backlog, key); len(t.backlog) == 0 {
		t.backlog = nil // a map never shrinks
	}
	return new(b.state(key))
}

// all yields every state, with a stand-in for each key in the backlog.
func (t *table) all(yield func(*state) bool) {
	var standIn state
	for key, b := range t.backlog {
		if standIn = b.state(key); !yield(&standIn) {
			return
		}
	}
	for _, s := range t.states {
		if !yield(s) {
			return
		}
	}
}
