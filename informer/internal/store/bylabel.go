package store

import (
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/setpoint/setpoint/internal/bounded"
)

const (
	// shortScan is how many objects a list tests before an index is worth its memory.
	shortScan = 64
	// maxLabelIndexes bounds a scope's indexes by label, since selectors may come from users' objects.
	maxLabelIndexes = 8
)

// A labelIndex files the keys of the objects that have one label, by the label's value.
// It reads only labels, so keeping it unpacks no object.
type labelIndex = bounded.Groups[string, Key, struct{}]

// AppendMatching appends the visible objects of a namespace, or of all, that match the selector.
// If that takes many tests, and the selector asks for a label's value, it first indexes that label.
func (s *Scope) AppendMatching(entries []Entry, namespace string, selector labels.Selector) []Entry {
	requirements, selectable := selector.Requirements()
	if !selectable {
		return entries
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	best, missing := s.narrowest(namespace, requirements)
	for missing != "" {
		s.mu.RUnlock()
		s.addLabelIndex(missing)
		s.mu.RLock()
		best, missing = s.narrowest(namespace, requirements)
	}
	if best == nil {
		return s.appendScanned(entries, namespace, selector)
	}
	for value := range best.Values() {
		for key := range s.byLabel[best.Key()].In(value) {
			if namespace != "" && key.Namespace != namespace {
				continue
			}
			if it := s.visible(key); selector.Matches(it.Labels()) {
				entries = append(entries, Entry{key, it})
			}
		}
	}
	return entries
}

// narrowest returns the indexed requirement that leaves the fewest objects to test, or nil
// if a scan is shorter. If those are still many, it also names a label that is worth indexing.
func (s *Scope) narrowest(namespace string, requirements labels.Requirements) (best *labels.Requirement, missing string) {
	fewest := s.store.items.Len()
	if namespace != "" {
		fewest = s.store.items.LenOf(namespace)
	}
	for n := range requirements {
		r := &requirements[n]
		if op := r.Operator(); op != selection.Equals && op != selection.DoubleEquals && op != selection.In {
			continue
		}
		index := s.byLabel[r.Key()]
		if index == nil {
			missing = r.Key()
			continue
		}
		count := 0
		for _, value := range r.ValuesUnsorted() {
			count += index.LenOf(value)
		}
		if count < fewest {
			best, fewest = r, count
		}
	}
	if fewest <= shortScan || len(s.byLabel) >= maxLabelIndexes {
		missing = ""
	}
	return best, missing
}

func (s *Scope) addLabelIndex(label string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byLabel[label] != nil || len(s.byLabel) >= maxLabelIndexes {
		return // another list came first
	}
	index := &labelIndex{}
	for key := range s.keysIn("") {
		if value, ok := labelOf(s.visible(key), label); ok {
			index.Set(value, key, struct{}{})
		}
	}
	if s.byLabel == nil {
		s.byLabel = map[string]*labelIndex{}
	}
	s.byLabel[label] = index
}

// refileByLabel brings the indexes by label up to date with a change. The caller holds the lock.
func (s *Scope) refileByLabel(key Key, before, after Item) {
	for label, index := range s.byLabel {
		old, had := labelOf(before, label)
		value, has := labelOf(after, label)
		if had == has && old == value {
			continue
		}
		if had {
			index.Delete(old, key)
		}
		if has {
			index.Set(value, key, struct{}{})
		}
	}
}

func labelOf(it Item, label string) (value string, ok bool) {
	if !it.Exists() {
		return "", false
	}
	return it.Labels().Lookup(label)
}
