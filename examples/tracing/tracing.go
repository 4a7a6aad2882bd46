// Package tracing gives each run of a controller an OpenTelemetry span. It is a
// recipe to copy: Setpoint itself does not depend on OpenTelemetry.
package tracing

import (
	"context"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/setpoint/setpoint/reconcile"
)

// Trace returns a function to run in place of fn, and the OnRun option to go with it.
// Call it once for each controller.
func Trace(tracer trace.Tracer, fn reconcile.Func) (reconcile.Func, func(reconcile.Result)) {
	var open sync.Map // from key to span; a key has one run at a time
	traced := func(ctx context.Context, req *reconcile.Request) error {
		ctx, span := tracer.Start(ctx, "reconcile")
		open.Store(req.Key, span)
		return fn(ctx, req)
	}
	onRun := func(r reconcile.Result) {
		stored, _ := open.LoadAndDelete(r.Key)
		span := stored.(trace.Span)
		span.SetAttributes(
			attribute.String("controller", r.Controller),
			attribute.Stringer("key", r.Key),
			attribute.String("outcome", string(r.Outcome)),
			attribute.Float64("waited_seconds", r.Waited.Seconds()),
		)
		if r.Err != nil {
			span.SetStatus(codes.Error, r.Err.Error())
		}
		span.End()
	}
	return traced, onRun
}
