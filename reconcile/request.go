package reconcile

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/echo"
	"github.com/setpoint/setpoint/internal/trace"
	"github.com/setpoint/setpoint/internal/undecodable"
	"github.com/setpoint/setpoint/internal/untyped"
)

// Key names an object.
type Key = informer.Key

// Func brings one key to the state that it should be in. It is not told what
// changed: triggers merge, and after a restart nobody knows. Its context carries
// a klog logger that names the controller, the key and the run.
type Func func(ctx context.Context, req *Request) error

// Request is one run's key, and its way to ask for another run. A test can make
// one as a literal. It is not safe for concurrent use.
type Request struct {
	Key Key

	// Attempt is 1, plus the number of runs in a row that have just failed.
	Attempt int

	after    time.Duration
	requeue  bool
	vanished *echo.Event   // the key's object left the cache with finalizers on; WithFinalizer clears it when done
	events   eventRecorder // or nil
}

// RequeueAfter asks for another run, d after this one ends, unless a trigger
// brings one sooner. Of several calls, the soonest wins. It also holds if the run
// returns [Fatal].
//
// Zero means at once, and not never. A key that keeps asking for less than 10 ms
// is in a hot loop: see [Options.HotLoopLimit].
func (r *Request) RequeueAfter(d time.Duration) {
	if !r.requeue || d < r.after {
		r.after, r.requeue = max(d, 0), true
	}
}

// Requeued returns what RequeueAfter has asked for, if anything.
func (r *Request) Requeued() (after time.Duration, ok bool) { return r.after, r.requeue }

// For returns a Func that hands fn its own copy of the key's object, and does
// nothing if that is gone or its namespace is no longer watched. Objects that are
// being deleted do reach fn.
func For[T informer.Object](objects *informer.Informer[T], fn func(context.Context, *Request, T) error) Func {
	if objects == nil || fn == nil {
		return nil // New refuses it
	}
	return forObject(objects, untypedStep(fn))
}

// Generic code is compiled again in the user's package, for each type. So the generic
// functions of this package only convert, to these two types.
type (
	object = untyped.Object
	step   = func(context.Context, *Request, object) error
)

func untypedStep[T informer.Object](fn func(context.Context, *Request, T) error) step {
	return func(ctx context.Context, req *Request, obj object) error { return fn(ctx, req, obj.(T)) }
}

// forObject is For. Inlined, it would be compiled in the user's package after all.
//
//go:noinline
func forObject(typed informer.Cache, fn step) Func {
	objects := untyped.InformerOf(typed)
	return func(ctx context.Context, req *Request) error {
		// The object is read when the run begins, and not when it was triggered, so fn
		// gets the newest state.
		obj, err := objects.Get(req.Key)
		bad, isUndecodable := errors.AsType[*undecodable.Error](err)
		switch {
		case isUndecodable: // the cause is about the key's own object, so it may be shown
			return fmt.Errorf("%w: %w", err, undecodable.Cause(bad.Placeholder))
		case apierrors.IsNotFound(err), errors.Is(err, informer.ErrNotWatched):
			return nil
		case apierrors.IsBadRequest(err): // the cache can never hold this key
			return Fatal(err)
		case err != nil:
			return err
		}
		if run := trace.From[trace.Run](ctx); run != nil && run.Subject.Informer == nil {
			run.Subject = trace.Subject{UID: obj.GetUID(), Informer: objects}
		}
		return fn(ctx, req, obj)
	}
}
