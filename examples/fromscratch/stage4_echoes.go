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
// In the library: informer/write.go records each write, internal/echo matches events to writes, and
// admit in reconcile/schedule.go drops an echo. The library differs in two ways. It drops an echo
// only after a failed run, so that a function may take one step in each run. And it holds no lock
// during a write: it keeps a key's events until the run has ended, and matches them then.

// Stage4 is stage 3, except that a key is not woken by its own writes.
func Stage4(ctx context.Context, kube kubernetes.Interface, fn Func) error {
	c, q := newOwnWrites(kube), newQueue()
	defer q.ShutDown()
	e := &echoes{queue: q, writers: map[string]Key{}}
	return c.watch(ctx, func(key Key, version string) { e.addUnlessEcho(version, key) }, func() {
		work(ctx, q, func(key Key) error { return fn(ctx, recording{c, e, key}, key) })
	})
}

// echoes stands between the informer and the queue, and knows which key made each write.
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
	writer := e.writers[version] // the zero Key if someone else made the change
	delete(e.writers, version)
	for _, key := range keys {
		if key != writer {
			e.queue.Add(key)
		}
	}
}

// recording is the Client of one run. It notes each write under the run's key.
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
