package main

import (
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
)

// Stage 4: echoes.
//
// A write causes an event, and an event causes a run. That event is the write's echo. In stage 3,
// a run that fails and records its error in its object is woken by that at once, whatever its
// delay, and so it fails as fast as the server can write. This stage drops a key's echoes.
//
// In the library: internal/echo tells an echo, and reconcile/schedule.go decides. It drops one only
// after a failed run, and holds a run's events until that has ended, where this stage holds a lock.

// Stage4 is stage 3 without echoes.
func Stage4(ctx context.Context, kube kubernetes.Interface, fn Func) error {
	c, q := newOwnWrites(kube), newQueue()
	defer q.ShutDown()
	e := &echoes{queue: q, writers: map[string]Key{}}
	return c.watch(ctx, func(key Key, version string) { e.addUnlessEcho(version, key) }, func() {
		work(ctx, q, func(key Key) error { return fn(ctx, recording{c, e, key}, key) })
	})
}

type echoes struct {
	queue queue

	// An event can come before the answer to its write. So a write holds mu until it has recorded
	// its answer, and an event waits for that.
	mu      sync.Mutex
	writers map[string]Key // by the resourceVersion that a write made
}

// addUnlessEcho adds the keys that a change concerns, except the one whose run made it.
func (e *echoes) addUnlessEcho(version string, keys ...Key) {
	e.mu.Lock()
	defer e.mu.Unlock()
	writer := e.writers[version]
	delete(e.writers, version)
	for _, key := range keys {
		if key != writer {
			e.queue.Add(key)
		}
	}
}

// recording is the Client of one run.
type recording struct {
	Client
	echoes *echoes
	key    Key
}

func (r recording) Save(ctx context.Context, cm *corev1.ConfigMap) (*corev1.ConfigMap, error) {
	r.echoes.mu.Lock()
	defer r.echoes.mu.Unlock()
	answer, err := r.Client.Save(ctx, cm)
	// An update that changes nothing is answered with the old version, which someone else may have made.
	if err == nil && answer.ResourceVersion != cm.ResourceVersion {
		r.echoes.writers[answer.ResourceVersion] = r.key
	}
	return answer, err
}
