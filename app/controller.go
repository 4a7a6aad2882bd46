package app

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/lease"
)

// Controller adds a controller, as [reconcile.New] builds it. It is put behind the
// lease, probed, measured and explained, and takes keys from POST /reconcile.
//
// Options that are set are kept: Workers and SyncTimeout then ignore their flags, and
// a Gate replaces the lease. OnRun is called beside the metrics.
func (a *App) Controller(name string, fn reconcile.Func, opts reconcile.Options) error {
	_, err := a.NewController(name, fn, opts)
	return err
}

// NewController is [App.Controller] for a program that needs the controller itself,
// as for its Watch method. The App runs it.
func (a *App) NewController(name string, fn reconcile.Func, opts reconcile.Options) (*reconcile.Controller, error) {
	if !a.inTest && len(opts.Sources) > 0 { // with none, let reconcile.New say so
		opts.Sources = append(slices.Clone(opts.Sources), &a.posted)
	}
	return a.addController(name, fn, opts)
}

// Task has one replica call fn, and retry with backoff until it succeeds or returns
// [reconcile.Fatal]. It is for work such as a storage migration. fn has no timeout, and
// its context ends at the stop or when the replica loses the lease.
//
// Each process that later takes the lease calls fn again, so it must be safe to repeat.
// A task appears in probes, metrics and explanations as a controller with one key.
func (a *App) Task(name string, fn func(context.Context) error) error {
	if fn == nil {
		return fmt.Errorf("task %s: the function is nil", name)
	}
	once := make(chan informer.Key, 1)
	once <- informer.Key{Name: name}
	_, err := a.addController(name, func(ctx context.Context, _ *reconcile.Request) error { return fn(ctx) },
		reconcile.Options{Sources: []informer.Source{informer.Channel(once)}, Workers: 1, Timeout: -1, GracePeriod: -1})
	return err
}

func (a *App) addController(name string, fn reconcile.Func, opts reconcile.Options) (*reconcile.Controller, error) {
	if a.setUpEnded.Load() {
		return nil, fmt.Errorf("controller %s: %w", name, errTooLate)
	}
	if slices.ContainsFunc(a.controllers, func(c *reconcile.Controller) bool { return c.Stats().Name == name }) {
		return nil, fmt.Errorf("controller %s: another has the same name", name)
	}
	opts.Workers = cmp.Or(opts.Workers, a.flags.Workers)
	opts.SyncTimeout = cmp.Or(opts.SyncTimeout, a.flags.SyncTimeout)
	if opts.Events == nil {
		opts.Events = a.Events
	}
	opts.OnRun = both(a.runs.Observe, opts.OnRun)
	gate := a.gate
	if !a.inTest && opts.Gate == nil {
		var err error
		if gate, err = a.lease(); err != nil {
			return nil, err
		}
		opts.Gate = gate
	}
	c, err := reconcile.New(name, a.afterCachesSync(fn), opts)
	if err != nil {
		return nil, err
	}
	a.gate, a.controllers = gate, append(a.controllers, c)
	a.countConditions(opts.Sources)
	a.awaited = append(a.awaited, opts.WaitFor...)
	for _, source := range opts.Sources {
		if source, ok := source.(interface{ Cache() informer.Cache }); ok && source.Cache() != nil {
			a.awaited = append(a.awaited, source.Cache())
		}
	}
	return c, nil
}

// both returns a hook that calls the App's, and then the program's if there is one.
func both[R any](ours, theirs func(R)) func(R) {
	if theirs == nil {
		return ours
	}
	return func(result R) { ours(result); theirs(result) }
}

// lease returns the gate that all controllers share.
func (a *App) lease() (*lease.Gate, error) {
	if a.gate != nil {
		return a.gate, nil
	}
	return lease.New(a.Config, lease.Options{
		Namespace: a.Namespace, Name: a.name, Partitions: a.flags.Partitions,
		StartTimeout: a.flags.SyncTimeout, WaitFor: a.waitForCaches,
	})
}
