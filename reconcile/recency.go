package reconcile

import "container/list"

// recency is a bounded set of keys that forgets the one touched longest ago.
type recency struct {
	limit int
	order list.List
	index map[Key]*list.Element
}

// touch adds or renews key, and returns the key that made room for it, if any.
func (r *recency) touch(key Key) (evicted Key, ok bool) {
	if e := r.index[key]; e != nil {
		r.order.MoveToBack(e)
		return Key{}, false
	}
	if r.index == nil {
		r.index = map[Key]*list.Element{}
	}
	r.index[key] = r.order.PushBack(key)
	if r.order.Len() <= r.limit {
		return Key{}, false
	}
	evicted = r.order.Front().Value.(Key)
	r.remove(evicted)
	return evicted, true
}

func (r *recency) remove(key Key) {
	if e := r.index[key]; e != nil {
		r.order.Remove(e)
		delete(r.index, key)
	}
}

func (r *recency) has(key Key) bool { return r.index[key] != nil }
