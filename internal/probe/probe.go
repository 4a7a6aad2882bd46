// Package probe lets the test kit watch controllers and informers through the
// context that they run under, so that a test wires them exactly as main does.
//
// A listener is found by the type of value that it takes:
//
//	*reconcile.Controller  a controller has begun to Run
//	probe.Began            a run is about to call the function
//	reconcile.Result       a run has ended
//	runtime.Object         an informer has put this very object in its cache
package probe

import (
	"context"

	"k8s.io/client-go/tools/cache"
)

// Began names a run that is starting.
type Began struct {
	Controller string
	Key        cache.ObjectName
}

type key[T any] struct{}

// Listen returns a context under which values of type T are reported to fn.
func Listen[T any](ctx context.Context, fn func(T)) context.Context {
	return context.WithValue(ctx, key[T]{}, fn)
}

// For returns the listener for T, or a function that does nothing.
func For[T any](ctx context.Context) func(T) {
	if fn, ok := ctx.Value(key[T]{}).(func(T)); ok {
		return fn
	}
	return func(T) {}
}
