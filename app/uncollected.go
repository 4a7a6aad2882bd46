package app

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/untyped"
	"github.com/setpoint/setpoint/reconcile"
)

// Kubernetes collects neither children that are Anywhere, nor fields in other people's objects.
// So an owner that may have them gets a finalizer of the App's, beside any of the program's.

// finalizerPrefix is followed by "PROGRAM.CONTROLLER". It is a stored format.
const finalizerPrefix = "children.setpoint.example/"

func finalizerOf(program, controller string) string {
	return finalizerPrefix + storedName(program+"."+controller)
}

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
	w, objects := a.watchOf(p.objects), untyped.InformerOf(p.objects)
	heldBy := func(finalizer string) reconcile.Func {
		return reconcile.WithFinalizer(objects, finalizer, func(ctx context.Context, req *reconcile.Request, _ object) error { return fn(ctx, req) }, cleanup)
	}
	own := finalizerOf(a.name, p.name)
	held := heldBy(own)
	// A program or a controller that was renamed says so in its Sets' options, and still has
	// to remove the finalizer of its earlier name.
	removers := sync.OnceValue(func() map[string]reconcile.Func {
		all := map[string]reconcile.Func{own: held}
		for _, name := range w.setNames {
			if program, controller, ok := strings.Cut(name, "/"); ok && all[finalizerOf(program, controller)] == nil {
				all[finalizerOf(program, controller)] = heldBy(finalizerOf(program, controller))
			}
		}
		return all
	})
	// An earlier release of the program may have needed the finalizer, so it is removed in any case.
	cleanedUp := objects.NewIndex(func(obj object) []string {
		if obj.GetDeletionTimestamp() != nil && !slices.Contains(obj.GetFinalizers(), p.finalizer) {
			return []string{obj.GetName()}
		}
		return nil
	})
	return func(ctx context.Context, req *reconcile.Request) error {
		var awaited reconcile.Func
		found, _ := cleanedUp.ListIn(req.Key.Namespace, req.Key.Name) // fn reports what cannot be read
		for _, obj := range found {
			for _, finalizer := range obj.GetFinalizers() {
				if remove := removers()[finalizer]; remove != nil {
					awaited = remove
				}
			}
		}
		if awaited != nil {
			return awaited(ctx, req)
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
