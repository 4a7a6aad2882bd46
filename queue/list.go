package queue

import "slices"

// A link is embedded in a T to let it stand in one list at a time. Unlike
// container/list, that takes no allocation.
type link[T any] struct {
	prev, next *link[T]
	owner      *T
}

// A list is a ring of links. The zero value is empty.
type list[T any] struct {
	head *link[T]
	len  int
}

func (l *list[T]) front() *T { return l.head.owner }

// rotate sends the front to the back.
func (l *list[T]) rotate() { l.head = l.head.next }

// push puts n at the back.
func (l *list[T]) push(n *link[T]) {
	if l.len++; l.len == 1 {
		l.head, n.prev, n.next = n, n, n
		return
	}
	n.prev, n.next = l.head.prev, l.head
	n.prev.next, n.next.prev = n, n
}

func (l *list[T]) remove(n *link[T]) {
	n.prev.next, n.next.prev = n.next, n.prev
	if l.len--; l.len == 0 {
		l.head = nil
	} else if l.head == n {
		l.head = n.next
	}
}

func (l *list[T]) all(yield func(*T) bool) {
	for i, n := 0, l.head; i < l.len && yield(n.owner); i++ {
		n = n.next
	}
}

func (l *list[T]) sort(compare func(a, b *T) int) {
	links := make([]*link[T], l.len)
	for i := range links {
		links[i] = l.head
		l.rotate()
	}
	slices.SortFunc(links, func(a, b *link[T]) int { return compare(a.owner, b.owner) })
	*l = list[T]{}
	for _, n := range links {
		l.push(n)
	}
}
