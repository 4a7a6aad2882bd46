package main

import (
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"
)

// Stage 5: tracked reads.
//
// A run reads more than its own object. In stage 4, only a change of that object runs it again, so
// it misses an edit of its settings, and the deletion of its child. This stage notes what each run
// reads, and runs the key again when any of that changes.
//
// In the library: informer/track.go subscribes, and informer/internal/readers finds the readers of
// a change through an index, where this stage asks every key.

// Stage5 is stage 4, and also wakes the readers of each change.
func Stage5(ctx context.Context, kube kubernetes.Interface, fn Func) error {
	c, q := newOwnWrites(kube), newQueue()
	defer q.ShutDown()
	e, r := &echoes{queue: q, writers: map[string]Key{}}, &reads{byKey: map[Key]sets.Set[Key]{}}
	changed := func(key Key, version string) { e.addUnlessEcho(version, append(r.readersOf(key), key)...) }
	return c.watch(ctx, changed, func() {
		work(ctx, q, func(key Key) error {
			r.forget(key) // this run will read anew whatever still matters
			return fn(ctx, tracking{recording{c, e, key}, r, key}, key)
		})
	})
}

// reads holds what each key's last run has read. A Key with no name stands for a whole namespace.
type reads struct {
	mu    sync.Mutex
	byKey map[Key]sets.Set[Key]
}

func (r *reads) note(reader, object Key) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byKey[reader] == nil {
		r.byKey[reader] = sets.Set[Key]{}
	}
	r.byKey[reader].Insert(object)
}

func (r *reads) forget(reader Key) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.byKey, reader)
}

func (r *reads) readersOf(object Key) (readers []Key) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for reader, read := range r.byKey {
		if read.HasAny(object, Key{Namespace: object.Namespace}) {
			readers = append(readers, reader)
		}
	}
	return readers
}

// tracking is the Client of one run. It notes a read before making it. A change between the two
// then brings a needless run. In the other order, it would bring none.
type tracking struct {
	Client
	reads *reads
	key   Key
}

func (t tracking) Get(key Key) (*corev1.ConfigMap, error) {
	if key != t.key { // its own object runs it anyway
		t.reads.note(t.key, key)
	}
	return t.Client.Get(key)
}

func (t tracking) List(namespace string) ([]*corev1.ConfigMap, error) {
	t.reads.note(t.key, Key{Namespace: namespace})
	return t.Client.List(namespace)
}
