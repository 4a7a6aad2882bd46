package app

import (
	"context"
	"errors"
	"fmt"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/hosted"
	"github.com/setpoint/setpoint/internal/trace"
	"github.com/setpoint/setpoint/reconcile"
)

// waitForCaches holds the lease back, so that a replica with cold caches takes no
// work from one with warm caches.
func (a *App) waitForCaches(ctx context.Context) error {
	return waitForSync(ctx, append(a.unawaitedCaches(), a.awaited...))
}

// afterCachesSync makes runs wait for every informer of the App, so that a plain read of
// any of them works. The lease has done so already, but a test or a Gate of the program's has not.
func (a *App) afterCachesSync(fn reconcile.Func) reconcile.Func {
	if fn == nil {
		return nil // reconcile.New refuses it
	}
	program := &hosted.Program{Name: a.name, Event: a.Events.Event}
	return func(ctx context.Context, req *reconcile.Request) error {
		if !a.cachesSynced.Load() {
			if err := a.waitForCaches(ctx); err != nil {
				return err
			}
			a.cachesSynced.Store(true)
		}
		return fn(trace.With(ctx, program), req)
	}
}

// unawaitedCaches returns the informers that are in no controller's Sources or WaitFor,
// such as those that are read with Track. A controller gives its own caches a deadline
// and a place in the readiness probe, and the App does so for these.
func (a *App) unawaitedCaches() (caches []informer.Cache) {
	for _, c := range a.caches {
		if !contains(a.awaited, informer.Cache(c)) {
			caches = append(caches, c)
		}
	}
	return caches
}

// enforceSyncTimeout fails if an unawaited cache has not synced by --sync-timeout.
func (a *App) enforceSyncTimeout(ctx context.Context) error {
	limited, cancel := context.WithTimeout(ctx, a.flags.SyncTimeout)
	defer cancel()
	err := waitForSync(limited, a.unawaitedCaches())
	switch {
	case err == nil || ctx.Err() != nil:
		return nil
	case limited.Err() != nil:
		return fmt.Errorf("gave up after %v: %w", a.flags.SyncTimeout, err)
	}
	return err
}

// checkCaches says why the unawaited caches do not follow the server, or returns nil.
func (a *App) checkCaches() error {
	var errs []error
	for _, c := range a.unawaitedCaches() {
		errs = append(errs, c.Stats().Err)
	}
	return errors.Join(errs...)
}

func waitForSync(ctx context.Context, caches []informer.Cache) error {
	for _, c := range caches {
		if err := c.WaitForSync(ctx); err != nil {
			return err
		}
	}
	return nil
}
