package compact

import (
	"slices"
	"strings"
)

// A labelList is an object's labels: a count, then each key and its value, in the order
// of the keys. It is kept beside the snapshot, so that a selector need not unpack. A
// map would take more memory than all the rest of a packed object.
type labelList string

func appendLabels(data []byte, labels map[string]string) []byte {
	if len(labels) == 0 {
		return data
	}
	data = appendNumber(data, len(labels))
	for _, e := range sortedEntries(make([]mapEntry[string], 0, smallMap), labels) {
		data = appendText(appendText(data, e.key), e.value)
	}
	return data
}

// all yields parts of the list itself, so it allocates nothing.
func (l labelList) all(yield func(key, value string) bool) {
	if l == "" {
		return
	}
	c := cursor{data: bytesOf(string(l))}
	next := func() string {
		size := len(c.take(c.number()))
		return string(l[c.at-size : c.at])
	}
	for range c.number() {
		if !yield(next(), next()) {
			return
		}
	}
}

// asMap is for a list that is not empty.
func (l labelList) asMap() map[string]string {
	c := cursor{data: bytesOf(string(l))}
	labels := make(map[string]string, c.number())
	for key, value := range l.all {
		labels[key] = value
	}
	return labels
}

func (l labelList) Lookup(label string) (string, bool) {
	for key, value := range l.all {
		if key == label {
			return value, true
		}
	}
	return "", false
}

func (l labelList) Has(label string) bool {
	_, found := l.Lookup(label)
	return found
}

func (l labelList) Get(label string) string {
	value, _ := l.Lookup(label)
	return value
}

// smallMap is how many entries are sorted on the stack.
const smallMap = 16

type mapEntry[V any] struct {
	key   string
	value V
}

// sortedEntries appends m's entries to an empty slice. Equal maps must give equal
// bytes, or siblings would not share them.
func sortedEntries[V any](entries []mapEntry[V], m map[string]V) []mapEntry[V] {
	for key, value := range m {
		entries = append(entries, mapEntry[V]{key, value})
	}
	slices.SortFunc(entries, func(a, b mapEntry[V]) int { return strings.Compare(a.key, b.key) })
	return entries
}
