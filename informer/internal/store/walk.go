package store

// Walk yields the visible objects, a few at a time, and holds no lock while it does. So it neither
// holds up the watch nor copies the list of objects. One that comes or goes meanwhile may be missed.
func (s *Scope) Walk(yield func(Entry) bool) {
	batch := make([]Entry, 0, 256)
	flush := func() bool {
		for _, e := range batch {
			if e.Exists() && !yield(e) {
				return false
			}
		}
		batch = batch[:0]
		return true
	}
	s.mu.RLock()
	for key := range s.keysIn("") {
		if batch = append(batch, Entry{key, s.visible(key)}); len(batch) == cap(batch) {
			s.mu.RUnlock()
			if !flush() {
				return
			}
			s.mu.RLock()
		}
	}
	s.mu.RUnlock()
	flush()
}
