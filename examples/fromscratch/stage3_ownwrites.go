package main

import (
	"context"
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
)

// Stage 3: reading your own writes.
//
// The server answers a write before the watch reports it. In stage 2, a run that comes between
// the two does not see the child that the last run created, and creates a second one. So this
// stage keeps each answer, and reads prefer it until the watch has caught up.
//
// In the library: informer/internal/store/pending.go, which also covers deletions and selectors.

// Stage3 is stage 2 with another Client.
func Stage3(ctx context.Context, kube kubernetes.Interface, fn Func) error {
	c, q := newOwnWrites(kube), newQueue()
	defer q.ShutDown()
	return c.watch(ctx, func(key Key, _ string) { q.Add(key) }, func() {
		work(ctx, q, func(key Key) error { return fn(ctx, c, key) })
	})
}

// ownWrites is a Client whose reads see its own writes at once.
type ownWrites struct {
	cached

	mu      sync.Mutex
	answers map[Key]*corev1.ConfigMap // the library calls these pending writes
}

func newOwnWrites(kube kubernetes.Interface) *ownWrites {
	return &ownWrites{cached: newCached(kube), answers: map[Key]*corev1.ConfigMap{}}
}

func (c *ownWrites) Save(ctx context.Context, cm *corev1.ConfigMap) (*corev1.ConfigMap, error) {
	answer, err := c.cached.Save(ctx, cm)
	if err == nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.answers[cache.MetaObjectToName(answer)] = answer.DeepCopy()
	}
	return answer, err
}

// pending returns the answers that the cache does not show yet. A watch delivers changes in the
// order of their versions, so a cache that has reached a write's version has seen that write.
func (c *ownWrites) pending() map[Key]*corev1.ConfigMap {
	c.mu.Lock()
	defer c.mu.Unlock()
	reached := c.informer.GetStore().LastStoreSyncResourceVersion()
	maps.DeleteFunc(c.answers, func(_ Key, answer *corev1.ConfigMap) bool {
		order, err := resourceversion.CompareResourceVersion(reached, answer.ResourceVersion)
		return err == nil && order >= 0
	})
	return maps.Clone(c.answers)
}

func (c *ownWrites) Get(key Key) (*corev1.ConfigMap, error) {
	if answer := c.pending()[key]; answer != nil {
		return answer.DeepCopy(), nil
	}
	return c.cached.Get(key)
}

func (c *ownWrites) List(namespace string) ([]*corev1.ConfigMap, error) {
	pending := c.pending() // before the cache, or a write could end between the two and be in neither
	all, err := c.cached.List(namespace)
	all = slices.DeleteFunc(all, func(cm *corev1.ConfigMap) bool { return pending[cache.MetaObjectToName(cm)] != nil })
	for key, answer := range pending {
		if key.Namespace == namespace {
			all = append(all, answer.DeepCopy())
		}
	}
	return all, err
}
