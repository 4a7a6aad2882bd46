package status

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/setpoint/setpoint/internal/trace"
	"github.com/setpoint/setpoint/reconcile"
)

// WithFinalizer stands outside Keep, and so decides two things that Keep cannot see: to add
// a finalizer, and to call a cleanup that no Keep wraps. The first Keep of an informer leaves
// it a hook for each.
func (k *keeper) joinFinalizers() {
	hooks := trace.Attached[trace.Finalizing[*reconcile.Request]](k.objects.Changes())
	hooks.Unfinished.CompareAndSwap(nil, new(k.reportCleanup))
	if k.opts.Paused != nil {
		hooks.Skip.CompareAndSwap(nil, new(k.skipIfPaused))
	}
}

func (k *keeper) skipIfPaused(ctx context.Context, req *reconcile.Request, obj runtime.Object) (bool, error) {
	if !k.isPaused(obj.(object)) {
		return false, nil
	}
	return true, k.run(ctx, req, obj.(object), nil)
}

// reportCleanup saves the result of a cleanup, unless a Keep around it has done so. The
// object would otherwise show Ready for as long as its cleanup fails.
func (k *keeper) reportCleanup(ctx context.Context, req *reconcile.Request, obj runtime.Object, err error) error {
	if _, unusable := k.prepare(obj.(object)); unusable != nil || k.timesKept(ctx, obj.(object), 0) > 0 {
		return err
	}
	return k.run(ctx, req, obj.(object), func(context.Context, *reconcile.Request, object) error { return err })
}
