package reconcile_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/ktesting"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
)

// rig runs one controller on a virtual clock, and is itself a source of it.
type rig struct {
	*testing.T
	*reconcile.Controller
	queue     workqueue.TypedInterface[reconcile.Key]
	verbosity int
	sink      informer.Sink
	log       func() string
	began     time.Time
	stop      func() error

	mu   sync.Mutex
	runs []ran
}

type ran struct {
	reconcile.Result
	at time.Duration
}

// onBothQueues runs a test on the default queue and on client-go's.
func onBothQueues(t *testing.T, test func(*rig)) {
	t.Run("default queue", func(t *testing.T) { onDefaultQueue(t, test) })
	t.Run("client-go queue", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { test(&rig{T: t, queue: workqueue.NewTyped[reconcile.Key]()}) })
	})
}

func onDefaultQueue(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) { test(&rig{T: t}) })
}

type sourceFunc func(context.Context, informer.Sink) error

func (f sourceFunc) Run(ctx context.Context, sink informer.Sink) error { return f(ctx, sink) }

// start runs the controller after the given parts. Unless the test calls stop
// for itself, the end must be clean.
func (r *rig) start(fn reconcile.Func, opts reconcile.Options, parts ...reconcile.Runner) {
	opts.Sources = append(opts.Sources, sourceFunc(func(_ context.Context, sink informer.Sink) error { r.sink = sink; return nil }))
	if opts.Queue == nil {
		opts.Queue = r.queue
	}
	opts.OnRun = func(result reconcile.Result) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.runs = append(r.runs, ran{result, time.Since(r.began) - result.Duration})
	}
	var err error
	r.Controller, err = reconcile.New("test", fn, opts)
	require.NoError(r, err)

	logger := ktesting.NewLogger(ktesting.NopTL{}, ktesting.NewConfig(ktesting.BufferLogs(true), ktesting.Verbosity(r.verbosity)))
	r.log, r.began = logger.GetSink().(ktesting.Underlier).GetBuffer().String, time.Now()
	ctx, cancel := context.WithCancel(klog.NewContext(context.Background(), logger))
	done := make(chan error, 1)
	go func() { done <- reconcile.Run(ctx, append(parts, r.Controller)...); close(done) }()
	r.stop = func() error { cancel(); return <-done }
	r.Cleanup(func() { assert.NoError(r, r.stop()) })
	synctest.Wait()
}

func key(name string) reconcile.Key { return reconcile.Key{Namespace: "ns", Name: name} }

func (r *rig) trigger(names ...string) {
	for _, name := range names {
		r.sink.Add(informer.Trigger{Key: key(name), Reason: "by hand"})
	}
	synctest.Wait()
}

func (r *rig) sleep(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// ran returns the runs of one key so far.
func (r *rig) ran(name string) []ran {
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.runs), func(run ran) bool { return run.Key != key(name) })
}

func (r *rig) times(name string) (times []time.Duration) {
	for _, run := range r.ran(name) {
		times = append(times, run.at)
	}
	return times
}

func get(h http.Handler, query string) (int, string) {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/?"+query, nil))
	return w.Code, w.Body.String()
}

func succeed(context.Context, *reconcile.Request) error { return nil }

func failWith(err error) reconcile.Func {
	return func(context.Context, *reconcile.Request) error { return err }
}
