package app

import (
	"context"
	"errors"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/untyped"
	"github.com/setpoint/setpoint/reconcile"
)

// Kubernetes collects neither children that are Anywhere, nor fields in other people's objects.
// So an owner that may have them gets a finalizer of the App's, beside any of the program's.

// finalizerPrefix is followed by "PROGRAM.CONTROLLER". It is a stored format.
const finalizerPrefix = "children.setpoint.example/"

type object = untyped.Object

// clearUncollected removes all that Own and Patch keep for an owner, and that would outlive it.
func (a *App) clearUncollected(ctx context.Context, owners watchedCache, owner metav1.Object) error {
	var errs []error
	for _, sync := range a.watchOf(owners).uncollected {
		errs = append(errs, sync(ctx, owner))
	}
	return errors.Join(errs...)
}

// watchOf returns the watch of an informer. One that the program has made itself gets a watch
// with no type, which nothing else finds.
func (a *App) watchOf(objects watchedCache) *watch {
	if n := slices.IndexFunc(a.watches, func(w *watch) bool { return w.informer == objects }); n >= 0 {
		return a.watches[n]
	}
	w := &watch{informer: objects, kind: informer.Kind{Resource: "unknown"}}
	if !a.setUpEnded.Load() {
		a.watches = append(a.watches, w)
	}
	return w
}

// withUncollected wraps a controller's function in the App's finalizer. The program's Cleanup
// comes first, since it may need the children. Own and Patch may be called after Reconcile,
// so each run looks whether the finalizer is needed.
func (a *App) withUncollected(p reconcilePlan, fn reconcile.Func, cleanup func(context.Context, *reconcile.Request, object) error) reconcile.Func {
	w, finalizer := a.watchOf(p.objects), finalizerPrefix+storedName(a.name+"."+p.name)
	objects := untyped.InformerOf(p.objects)
	held := reconcile.WithFinalizer(objects, finalizer, func(ctx context.Context, req *reconcile.Request, _ object) error { return fn(ctx, req) }, cleanup)
	// An earlier release of the program may have needed the finalizer, so it is removed in any case.
	awaitingUs := objects.NewIndex(func(obj object) []string {
		if finalizers := obj.GetFinalizers(); obj.GetDeletionTimestamp() != nil && slices.Contains(finalizers, finalizer) && !slices.Contains(finalizers, p.finalizer) {
			return []string{obj.GetName()}
		}
		return nil
	})
	return func(ctx context.Context, req *reconcile.Request) error {
		if found, _ := awaitingUs.ListIn(req.Key.Namespace, req.Key.Name); len(found) > 0 { // fn reports what cannot be read
			return held(ctx, req)
		} else if len(w.uncollected) == 0 {
			return fn(ctx, req)
		}
		// An object that cannot be read may have gone just as it got the finalizer.
		if obj, err := objects.Get(req.Key); err == nil && obj.GetDeletionTimestamp() == nil || err != nil && !p.hasCleanup {
			return held(ctx, req)
		}
		return fn(ctx, req)
	}
}
