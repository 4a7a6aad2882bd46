package main

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	crreconcile "sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/setpoint/setpoint/app"
	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/test/controlplane"
	"github.com/setpoint/setpoint/reconcile"
)

const (
	statusObjects = 300
	statusPasses  = 20 // in each round
	statusWorkers = 4
)

// Each controller keeps the status of objects that are ready already, and is asked to run them
// all again. The objects come from a real API server, and the runs make no request.
var _ = register("status", 27, func(ctx context.Context, t *table) error {
	cp, err := controlplane.Start(ctx, controlplane.Options{})
	if err != nil {
		return err
	}
	defer func() { _ = cp.Stop() }()
	config := cp.Config()
	config.QPS = -1
	keys, size, err := createWorkloads(ctx, config)
	if err != nil {
		return err
	}
	contender := func(controller statusController) func() (float64, error) {
		return func() (float64, error) { return timeRunsAtRest(ctx, config, keys, controller) }
	}
	m, err := medians(5, contender(statusOurs), contender(statusPeer))
	if err != nil {
		return err
	}
	t.add(row{
		Work: "A run that changes nothing, from its trigger; an object of " + byteSize.format(float64(size)), Unit: seconds,
		Ours: m[0], Peer: "controller-runtime, comparing the status", Theirs: m[1], Target: timesBetter(1.3),
	})
	return nil
})

// A statusController keeps the status of Workloads until ctx ends. It calls ran in each run,
// and hands over a function that triggers a key.
type statusController func(ctx context.Context, config *rest.Config, ran func(), trigger chan<- func(informer.Key)) error

func timeRunsAtRest(ctx context.Context, config *rest.Config, keys []informer.Key, controller statusController) (perRun float64, _ error) {
	ctx, stop := context.WithTimeout(ctx, 2*time.Minute)
	defer stop()
	var runs atomic.Int64
	passed, triggers := make(chan struct{}, 1), make(chan func(informer.Key), 1)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		return controller(ctx, config, func() {
			if runs.Add(1)%int64(len(keys)) == 0 {
				passed <- struct{}{}
			}
		}, triggers)
	})
	group.Go(func() error {
		defer stop()
		var start time.Time
		var trigger func(informer.Key)
		for pass := 0; ; pass++ {
			select {
			case <-ctx.Done():
				return fmt.Errorf("%d runs in %d passes: %w", runs.Load(), pass, ctx.Err())
			case <-passed:
			}
			switch pass {
			case 0: // the start's own
				trigger, start = <-triggers, time.Now()
			case statusPasses:
				perRun = time.Since(start).Seconds() / float64(statusPasses*len(keys))
				return nil
			}
			for _, key := range keys {
				trigger(key)
			}
		}
	})
	err := group.Wait()
	return perRun, err
}

type triggerSource chan<- func(informer.Key)

func (s triggerSource) Run(_ context.Context, sink informer.Sink) error {
	s <- func(key informer.Key) { sink.Add(informer.Trigger{Key: key, Reason: "bench"}) }
	return nil
}

func statusOurs(ctx context.Context, config *rest.Config, ran func(), trigger chan<- func(informer.Key)) error {
	parts, err := app.Parts("status", config, func(a *app.App) error {
		app.Define[*Workload](a, []byte(workloadCRD), "v1")
		return app.Reconcile(a, app.Watch[*Workload](a, informer.Options{}), app.Steps[*Workload]{
			Apply: func(_ context.Context, _ *reconcile.Request, w *Workload) error {
				w.Status.Containers = len(w.Spec.Containers)
				return nil
			},
			Options: reconcile.Options{Workers: statusWorkers, Sources: []informer.Source{triggerSource(trigger)}, OnRun: func(r reconcile.Result) {
				if r.Outcome == reconcile.OutcomeSuccess {
					ran()
				}
			}},
		})
	})
	if err != nil {
		return err
	}
	return reconcile.Run(ctx, parts...)
}

func statusPeer(ctx context.Context, config *rest.Config, ran func(), trigger chan<- func(informer.Key)) error {
	scheme := runtime.NewScheme()
	scheme.AddKnownTypes(workloads.GroupVersion(), &Workload{}, &WorkloadList{})
	metav1.AddToGroupVersion(scheme, workloads.GroupVersion())
	mgr, err := manager.New(config, manager.Options{Scheme: scheme, Metrics: metricsserver.Options{BindAddress: "0"}})
	if err != nil {
		return err
	}
	err = builder.ControllerManagedBy(mgr).For(&Workload{}).
		WatchesRawSource(source.Func(func(_ context.Context, q workqueue.TypedRateLimitingInterface[crreconcile.Request]) error {
			trigger <- func(key informer.Key) { q.Add(crreconcile.Request{NamespacedName: key.AsNamespacedName()}) }
			return nil
		})).
		WithOptions(controller.Options{MaxConcurrentReconciles: statusWorkers, SkipNameValidation: new(true)}).
		Complete(crreconcile.Func(func(ctx context.Context, req crreconcile.Request) (none crreconcile.Result, _ error) {
			w := &Workload{}
			if err := mgr.GetClient().Get(ctx, req.NamespacedName, w); err != nil {
				return none, err
			}
			before := w.DeepCopyObject().(*Workload)
			w.setReady()
			if !equality.Semantic.DeepEqual(before.Status, w.Status) {
				return none, mgr.GetClient().Status().Update(ctx, w)
			}
			ran()
			return none, nil
		}))
	if err != nil {
		return err
	}
	return mgr.Start(ctx)
}
