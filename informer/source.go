package informer

import (
	"context"

	"github.com/setpoint/setpoint/internal/echo"
)

// Source pushes keys to a controller until ctx ends. Returning nil earlier ends
// only this source; an error stops the controller.
//
// A source that also has a method Cache() [Cache], as those of an Informer do,
// holds back the controller's first run until it has called [Sink.Synced].
type Source interface {
	Run(ctx context.Context, sink Sink) error
}

// Sink is a controller as a Source sees it. Its functions are safe for concurrent
// use. They never wait for a run or for the network, but they do call the
// controller's gate, and its queue with that queue's Route and Tenant functions.
type Sink struct {
	// Add takes a trigger. A key that this replica may not run yet is kept.
	Add func(Trigger)

	// Offer takes a trigger from a caller who can try again. It refuses with
	// an API ServiceUnavailable error if this replica would not run the key
	// now, and with TooManyRequests if too many offered keys are pending.
	Offer func(Trigger) error

	// Synced says that the source no longer holds back the first run. Most have
	// added their initial keys by then; a Map adds its own after Ready. The controller
	// calls replay, unless nil, whenever it wants every key that the source
	// knows; replay may go on calling add after it has returned.
	Synced func(replay func(add func(Key)))

	// Ready is closed once all the controller's caches can be read. Nil means now.
	Ready <-chan struct{}

	// Failing, unless nil, shows in the controller's Stats and explanations that the
	// source cannot deliver some of its keys. A nil error says that it can again.
	Failing func(error)
}

// Trigger asks for a run of a key.
type Trigger struct {
	Key Key

	// Reason is for people. It is logged and shown, and never reaches the function.
	Reason string

	// Background marks work that may wait behind fresh changes.
	Background bool

	// Event is set by informers and is opaque. A source that forwards another's
	// triggers should keep it, so that a controller can tell its own echoes.
	Event echo.Sealed
}

// Everything returns the key that stands for every key a controller knows: those
// of its informer sources, and any with a timer, an error or a kept trigger.
// No object can have this name.
func Everything() Key { return Key{Name: "/"} }

// waitUntilReady reports false if ctx ends first.
func (s Sink) waitUntilReady(ctx context.Context) bool {
	if s.Ready != nil {
		select {
		case <-ctx.Done():
		case <-s.Ready:
		}
	}
	return ctx.Err() == nil
}

func (s Sink) report(err error) {
	if s.Failing != nil {
		s.Failing(err)
	}
}
