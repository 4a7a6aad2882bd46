package reconcile

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/util/workqueue"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/queue"
)

// Options configures a Controller. Only Sources is required.
type Options struct {
	// Sources trigger the keys. A source may have three more methods:
	//
	//	Cache() informer.Cache               // the first run waits for it, and Check reports on it
	//	Watches(Key) (watched, leftOut bool) // a key that one leaves out and none watches is dropped
	//	Holds(Key) bool                      // the key has an object, so its tracked reads are never dropped
	Sources []informer.Source

	// WaitFor lists informers that the function reads but that are no source.
	// The first run waits for them too.
	WaitFor []informer.Cache

	// Workers is how many keys may run at once. The default is 4.
	Workers int

	// Queue orders the keys that are due. The controller shuts it down when it
	// stops, so each needs its own. The default lets namespaces take turns.
	// These methods of queue.Queue are used if the queue has them: AddBackground,
	// AddBackgroundRetry, AddAfter (with no delay, to count a retry), Stats and Waiting.
	Queue workqueue.TypedInterface[Key]

	// Backoff gives the delay after each failure. The default is per key, with
	// jitter, from 10 ms doubling to 5 minutes, and not much longer than the key
	// has been failing, so that a burst of triggers cannot run it up. The
	// controller owns the retries: a Queue's own backoff is never asked.
	Backoff workqueue.TypedRateLimiter[Key]

	// Timeout cancels a run's context. The default is 2 minutes; negative means never.
	Timeout time.Duration

	// SyncTimeout is how long Run waits for the caches before it returns what is
	// wrong with them. The default is 2 minutes; negative means for ever.
	SyncTimeout time.Duration

	// GracePeriod is how long runs may go on after the stop, before their
	// contexts are cancelled. The default is 10 seconds; negative means none.
	GracePeriod time.Duration

	// HotLoopLimit is how many runs in a row a key may cause for itself before it
	// is slowed to one a second. A run causes the next by a write, or by asking for a
	// delay under 10 ms. The default is 20; negative means no limit.
	HotLoopLimit int

	// Gate says which keys this replica may run. The default is all. If it has
	// the method Partitions of lease.Gate, Explain shows them.
	Gate Gate

	// OnRun is told how each run ended, on the worker's goroutine.
	OnRun func(Result)

	// Events is told of what an object's users must know, such as a finalizer that nobody will
	// remove. client-go's record.EventRecorder is one. The default is to only log that.
	Events interface {
		Event(object runtime.Object, eventType, reason, message string)
	}
}

type eventRecorder interface {
	Event(object runtime.Object, eventType, reason, message string)
}

// withDefaults checks the options and fills in the defaults. It copies the slices, so that
// the caller may go on using its own.
func (o Options) withDefaults() (Options, error) {
	switch {
	case len(o.Sources) == 0:
		return o, errors.New("option Sources is empty, so nothing would ever run")
	case slices.Contains(o.Sources, nil):
		return o, fmt.Errorf("option Sources[%d] is nil", slices.Index(o.Sources, nil))
	case slices.Contains(o.WaitFor, nil):
		return o, fmt.Errorf("option WaitFor[%d] is nil", slices.Index(o.WaitFor, nil))
	case o.Workers < 0:
		return o, fmt.Errorf("option Workers: %d is negative", o.Workers)
	}
	o.Sources, o.WaitFor = slices.Clone(o.Sources), slices.Clone(o.WaitFor)
	o.Workers = cmp.Or(o.Workers, 4)
	o.Timeout = cmp.Or(o.Timeout, 2*time.Minute)
	o.SyncTimeout = cmp.Or(o.SyncTimeout, 2*time.Minute)
	o.GracePeriod = cmp.Or(o.GracePeriod, 10*time.Second)
	o.HotLoopLimit = cmp.Or(o.HotLoopLimit, 20)
	var err error
	if o.Queue == nil {
		o.Queue, err = queue.New(queue.Options[Key]{Tenant: func(k Key) string { return k.Namespace }})
	}
	return o, err
}
