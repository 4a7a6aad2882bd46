package informer

import (
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/setpoint/setpoint/internal/bounded"
)

// maxAwayKeys bounds what is kept for namespaces that may never return.
const maxAwayKeys = 100_000

// awayKeys holds, for one running source, the keys that the objects of an unwatched namespace
// led to, such as their owners. An object that is deleted while its namespace is away has no
// event, so all those keys are triggered when the namespace returns.
type awayKeys struct {
	informer *engine
	sink     Sink

	mu         sync.Mutex
	keys       bounded.Groups[string, Key, struct{}] // by namespace
	overflowed bool                                  // keys were dropped, so any return may concern any key
}

func newAwayKeys(i *engine, sink Sink) *awayKeys { return &awayKeys{informer: i, sink: sink} }

func (a *awayKeys) keep(namespace string, key Key) {
	a.mu.Lock()
	if a.keys.Len() >= maxAwayKeys {
		a.keys, a.overflowed = bounded.Groups[string, Key, struct{}]{}, true
	}
	a.keys.Set(namespace, key, struct{}{})
	a.mu.Unlock()
	// A Map function may be so slow that the namespace is back already.
	if _, err := a.informer.readable(namespace); err == nil {
		a.release(namespace)
	}
}

func (a *awayKeys) release(namespace string) {
	a.mu.Lock()
	keys := sets.Set[Key]{}
	for key := range a.keys.In(namespace) {
		keys.Insert(key)
	}
	for key := range keys {
		a.keys.Delete(namespace, key)
	}
	if a.overflowed {
		keys.Insert(Everything())
	}
	a.mu.Unlock()
	for key := range keys {
		a.sink.Add(Trigger{Key: key, Reason: "namespace " + namespace + " has returned to " + a.informer.opts.Resource, Background: true})
	}
}
