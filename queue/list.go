package queue

// A link is embedded in a struct to let it stand in one list at a time. Unlike
// container/list, that takes no allocation. P points to the struct.
//
// With container/list, the cycle that make bench measures takes about half again as long.
type link[P any] struct{ prev, next P }

func (l *link[P]) links() *link[P] { return l }

type linked[P any] interface {
	comparable
	links() *link[P]
}

// A list is a doubly linked list. The zero value is empty.
//
// The head's prev is stale. Clearing it would make each removal from the front
// touch a second item, which in a long backlog is a cache miss.
type list[P linked[P]] struct {
	head, tail P
	len        int
}

// push puts p at the back.
func (l *list[P]) push(p P) {
	l.len++
	if l.len == 1 {
		l.head = p
	} else {
		l.tail.links().next, p.links().prev = p, l.tail
	}
	l.tail = p
}

func (l *list[P]) remove(p P) {
	n := p.links()
	l.len--
	switch {
	case l.len == 0:
		*l = list[P]{}
	case p == l.head:
		l.head = n.next
	case p == l.tail:
		l.tail, n.prev.links().next = n.prev, n.next
	default:
		n.prev.links().next, n.next.links().prev = n.next, n.prev
	}
	*n = link[P]{}
}

func (l *list[P]) all(yield func(P) bool) {
	for i, p := 0, l.head; i < l.len && yield(p); i++ {
		p = p.links().next
	}
}
