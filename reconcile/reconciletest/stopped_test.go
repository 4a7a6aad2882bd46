package reconciletest_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

// besideAnother runs a controller that makes Secrets, and a second one as a part of its own.
func besideAnother(h *harness, second reconcile.Func, run func(context.Context, *reconcile.Controller) error) {
	h.Install(widgetCRD)
	h.Add(&Widget{ObjectMeta: named("web")})
	h.Start(func(c reconciletest.Clients) ([]reconcile.Runner, error) {
		parts, err := controller(fixedName)(c)
		if err != nil {
			return nil, err
		}
		widgets := parts[0].(*informer.Informer[*Widget])
		ctl, err := reconcile.New("second", second, reconcile.Options{Sources: []informer.Source{widgets.Changes()}})
		return append(parts, reconcile.RunnerFunc(func(ctx context.Context) error { return run(ctx, ctl) })), err
	})
}

func TestSettleOverlooksAControllerThatWasStoppedOnPurpose(t *testing.T) {
	for name, result := range map[string]error{"idle": nil, "with a failing key": errBroken} {
		t.Run(name, with(func(t *testing.T, h *harness) {
			besideAnother(h, func(context.Context, *reconcile.Request) error { return result }, func(ctx context.Context, c *reconcile.Controller) error {
				ctx, cancel := context.WithTimeout(ctx, time.Minute)
				defer cancel()
				return c.Run(ctx)
			})
			h.Advance(time.Minute)
			h.Add(&Widget{ObjectMeta: named("later")})
			stoppedAt := time.Now()
			h.Settle()
			assert.Len(t, secretsOf(t, h), 2)
			assert.Equal(t, stoppedAt, time.Now())
		}))
	}
}

func TestSettleNamesAControllerThatStoppedWithAnError(t *testing.T) {
	out := outputOfFailing(t, with(func(t *testing.T, h *harness) {
		deaf := func(context.Context, *reconcile.Request) error {
			time.Sleep(time.Minute)
			return nil
		}
		besideAnother(h, deaf, func(ctx context.Context, c *reconcile.Controller) error {
			ctx, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			_ = c.Run(ctx)
			return nil
		})
		h.Settle()
	}))
	assert.Contains(t, out, "controller second: left behind runs that ignore cancellation")
}
