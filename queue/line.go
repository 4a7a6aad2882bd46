package queue

import "container/list"

// A line is a container/list whose items have the type T. The zero value is empty.
type line[T any] struct{ list.List }

func (l *line[T]) first() T { return l.Front().Value.(T) }

func (l *line[T]) all(yield func(T) bool) {
	for place := l.Front(); place != nil && yield(place.Value.(T)); {
		place = place.Next()
	}
}
