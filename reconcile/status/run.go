package status

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/echo"
	"github.com/setpoint/setpoint/internal/trace"
	"github.com/setpoint/setpoint/reconcile"
)

const (
	// saveTimeout is how long the write may go on after the run's timeout or the stop. It is
	// shorter than the time after which a controller complains of a run that ignores its context.
	saveTimeout = 4 * time.Second

	// recheck is when a key runs again that waits for something which need not trigger it.
	recheck = 30 * time.Second
)

// A run is one call of the function that Keep returns.
type run struct {
	*keeper
	layout *layout
	obj    object // the function's own, which it edits
	author author

	// These are of the object as the function was given it.
	key        informer.Key
	uid        types.UID
	generation int64
	version    string

	// The function may start goroutines that report these.
	progress, success atomic.Pointer[standing]
	written           atomic.Pointer[string] // the version that the last write of the object made
	mu                sync.Mutex
	types             []string
	reached           []condition
	mistake           error
	pausedInside      bool // a Keep inside this one has found the object paused

	// saving is held during a save, and guards the rest.
	saving  sync.Mutex
	saved   any     // the status from which the function's edits are counted
	given   any     // saved, with the edits that an earlier run could not save
	latest  object  // the object as the server last showed it to this run, or nil
	backlog backlog // what this run leaves to the next
}

// run calls fn and saves the status. A nil fn stands for an object that is known to be paused.
func (k *keeper) run(ctx context.Context, req *reconcile.Request, obj object, fn step) error {
	l, err := k.prepare(obj)
	if err != nil {
		return reconcile.Fatal(err)
	}
	isPaused := fn == nil || k.isPaused(obj)
	if isPaused {
		k.awaitResume(ctx, req, obj)
		fn = func(context.Context, *reconcile.Request, object) error { return nil }
	}
	if outer := trace.From[run](ctx); outer != nil && outer.obj == obj {
		outer.include(k, isPaused)
		return fn(ctx, req, obj)
	}
	r := &run{
		keeper: k, layout: l, obj: obj, author: k.authorOf(ctx, obj), types: k.opts.Types,
		key: cache.MetaObjectToName(obj), uid: obj.GetUID(), generation: obj.GetGeneration(), version: obj.GetResourceVersion(),
	}
	if err := r.recall(ctx); err != nil {
		return fmt.Errorf("find out what the last run saved: %w", err)
	}
	isTerminating := obj.GetDeletionTimestamp() != nil
	if !isPaused && !isTerminating {
		r.withdrawOldReady(ctx)
	}

	returned := false
	defer func() {
		if !returned { // a panic, which goes on to the controller
			_ = r.finish(ctx, req, r.salvage(), failure(errors.New("the controller panicked")))
		}
	}()
	listening := r.listen(ctx)
	err = trace.Returned(listening, fn(listening, req, obj))
	v, err := r.conclude(req, err, isPaused, isTerminating)
	returned = true
	if saveErr := r.finish(ctx, req, statusOf(obj), v); saveErr != nil {
		return errors.Join(err, fmt.Errorf("save the status: %w", saveErr))
	}
	return err
}

// salvage returns the status to save after a panic. What the function has set may be the ID of a
// resource that it has made. But what it has cleared or shortened, it may have been about to fill again.
func (r *run) salvage() any {
	kept, keptErr := encode(r.given)
	edited, editedErr := encode(statusOf(r.obj))
	if keptErr != nil || editedErr != nil {
		return r.given
	}
	for _, e := range r.layout.editsOf(kept, edited) {
		if !e.takesAway() {
			e.applyTo(kept)
		}
	}
	return kept
}

// include makes a Keep that is inside this run's a part of it. On its own it would write a
// standing that the outer one, which has not heard of Progressing, would then replace.
func (r *run) include(inner *keeper, isPaused bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.types, r.pausedInside = slices.Concat(r.types, inner.opts.Types), isPaused
	if inner.opts.Paused != nil && r.opts.Paused == nil {
		r.mistake = errors.New("status: option Paused belongs on the outermost Keep")
	}
}

// awaitResume has the key run again when its object is no longer paused.
func (k *keeper) awaitResume(ctx context.Context, req *reconcile.Request, obj object) {
	if trace.From[trace.Run](ctx) == nil {
		return
	}
	resumed := func(_, after object) bool { return !k.isPaused(after) }
	if cached, err := k.objects.Track(ctx, resumed).Get(cache.MetaObjectToName(obj)); err == nil && !k.isPaused(cached) {
		req.RequeueAfter(time.Second) // the pause ended before the subscription began, or the cache has yet to show it
	}
}

// withdrawOldReady is for a status with no observedGeneration. Flux and Helm would take its
// Ready for that of the new spec, for as long as the function runs.
func (r *run) withdrawOldReady(ctx context.Context) {
	if r.layout.hasGeneration() {
		return
	}
	if c := find(r.layout.read(r.obj), ready); c.Status == isTrue && c.ObservedGeneration != 0 && c.ObservedGeneration != r.generation {
		_ = r.saveEarly(ctx, specChanged) // the write at the run's end meets the same error, and reports it
	}
}

// listen returns the context for the function.
func (r *run) listen(ctx context.Context) context.Context {
	if outer := trace.From[trace.Run](ctx); outer != nil {
		inner := *outer
		inner.Wrote = func(w echo.Write) {
			if w.UID == r.uid {
				r.written.Store(&w.After)
			}
			outer.Wrote(w)
		}
		ctx = trace.With(ctx, &inner)
	}
	return trace.With(ctx, r)
}

// conclude returns the run's standing and its result.
func (r *run) conclude(req *reconcile.Request, err error, isPaused, isTerminating bool) (*standing, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.mistake != nil {
		err = errors.Join(err, reconcile.Fatal(r.mistake))
	}
	progress := r.progress.Load()
	success := cmp.Or(progress, r.success.Load(), reconciled)
	switch {
	case isPaused || r.pausedInside:
		success = pausedStanding
	case isTerminating && progress == nil:
		success = terminating
	}
	// WithFinalizer lets the object go after a success, unless the run asks for another.
	if _, asked := req.Requeued(); err == nil && isTerminating && success != terminating && !asked {
		req.RequeueAfter(recheck)
	}
	return judge(err, success), err
}

// finish saves the status after, with the conditions for v.
func (r *run) finish(ctx context.Context, req *reconcile.Request, after any, v *standing) error {
	r.saving.Lock()
	defer r.saving.Unlock()
	if errors.Is(context.Cause(ctx), trace.ErrStopped) {
		// The result says nothing of the object, but no later run will be given the fields.
		v = nil
		r.mu.Lock()
		r.reached = nil
		r.mu.Unlock()
	}
	mine := r.remember(ctx, v)
	if r.isAtRest(after, v) {
		return nil
	}
	defer r.leaveBacklog(ctx, mine)

	s, err := r.newSave(after, v, true)
	if err != nil {
		return err
	}
	if hasLostKey(ctx) {
		r.backlog.edits = s.edits
		return nil
	}
	saving, cancel := outlastRun(ctx)
	defer cancel()
	switch err = s.write(saving); {
	case errors.Is(err, errGone):
		return nil
	case v != pausedStanding && s.base != nil && r.isPaused(s.base):
		r.awaitResume(ctx, req, r.obj)
	case s.overruled && v.gravity() == 0:
		req.RequeueAfter(recheck) // the other Keep may stop reporting, and tells nobody
	}
	return err
}

// isAtRest reports that there is nothing to save, as in most runs. It neither encodes nor
// copies anything. A wrong no costs only the full comparison.
func (r *run) isAtRest(after any, v *standing) bool {
	return r.latest == nil && r.written.Load() == nil && r.backlog.isEmpty() && !r.memory.severalAuthors.Load() &&
		reflect.DeepEqual(r.saved, after) && r.layout.shownBy(r.obj, r.reportFor(v, r.steps(v != nil && v.state != paused)))
}

// saveEarly saves while the function has not returned.
func (r *run) saveEarly(ctx context.Context, v *standing) error {
	r.saving.Lock()
	defer r.saving.Unlock()
	s, err := r.newSave(statusOf(r.obj), v, false)
	if err == nil {
		err = s.write(ctx)
	}
	if err != nil {
		return err
	}
	r.saved, r.given = s.to, s.to
	// The function may yet update its object. That must fail only if someone else has written.
	if s.replaced != "" && s.replaced == r.obj.GetResourceVersion() {
		r.obj.SetResourceVersion(r.latest.GetResourceVersion())
	}
	return nil
}

// hasLostKey reports whether the run has been cancelled, and another replica may have its key.
func hasLostKey(ctx context.Context) bool {
	return errors.Is(ctx.Err(), context.Canceled) && !errors.Is(context.Cause(ctx), trace.ErrStopped)
}

// outlastRun returns a context for the write, which must outlast the run's timeout and the stop.
// The loss of the key ends it at once.
func outlastRun(ctx context.Context) (context.Context, func()) {
	saving, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		if !hasLostKey(ctx) {
			select {
			case <-saving.Done():
			case <-time.After(saveTimeout):
			}
		}
		cancel()
	})
	return saving, func() { stop(); cancel() }
}
