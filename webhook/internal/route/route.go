// Package route tells a handler what the webhook server knows about the path
// that a request came in on. The values travel in the request's context, so they
// also reach a handler that the user has wrapped in middleware.
package route

import "context"

// A Route is the server's settings for one path. R is always webhook.Result,
// which this package cannot name because package webhook imports it.
type Route[R any] struct {
	Webhook  string  // the admission webhook's name; empty for any other path
	OnReview func(R) // nil if nobody listens; it does not panic
}

type key struct{}

// With returns a context that carries r.
func With[R any](ctx context.Context, r Route[R]) context.Context {
	return context.WithValue(ctx, key{}, r)
}

// From returns the context's Route. On a server of the user's own, that is the zero Route.
func From[R any](ctx context.Context) Route[R] {
	r, _ := ctx.Value(key{}).(Route[R])
	return r
}

// A Mutator is a handler that answers with patches. The API server refuses a patch
// from a validating webhook, so the webhook server refuses that pairing at the start.
type Mutator interface{ Mutates() bool }
