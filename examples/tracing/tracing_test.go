package tracing_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/examples/tracing"
	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
)

func TestEachRunHasASpanWithItsOutcomeAndItsWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		spans := tracetest.NewSpanRecorder()
		tracer := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)).Tracer("test")
		fn, onRun := tracing.Trace(tracer, func(ctx context.Context, req *reconcile.Request) error {
			assert.True(t, trace.SpanFromContext(ctx).IsRecording(), "the function can start spans under the run's")
			time.Sleep(2 * time.Second)
			if req.Key.Name == "second" && req.Attempt == 1 {
				panic("oops")
			}
			return nil
		})
		keys := make(chan informer.Key, 2)
		c, err := reconcile.New("demo", fn, reconcile.Options{Sources: []informer.Source{informer.Channel(keys)}, Workers: 1, OnRun: onRun})
		require.NoError(t, err)
		keys <- informer.Key{Name: "first"}
		keys <- informer.Key{Name: "second"}
		ctx, cancel := context.WithTimeout(klog.NewContext(t.Context(), klog.Logger{}), time.Minute)
		defer cancel()
		require.NoError(t, reconcile.Run(ctx, c))

		var got []string
		for _, span := range spans.Ended() {
			line := fmt.Sprint(span.EndTime().Sub(span.StartTime()), " ", span.Status())
			for _, a := range span.Attributes() {
				line += fmt.Sprint(" ", a.Key, "=", a.Value.AsInterface())
			}
			got = append(got, line)
		}
		assert.Equal(t, []string{
			"2s {Unset } controller=demo key=first outcome=success waited_seconds=0",
			"2s {Error panic: oops} controller=demo key=second outcome=panic waited_seconds=2",
			"2s {Unset } controller=demo key=second outcome=success waited_seconds=0",
		}, got)
	})
}
