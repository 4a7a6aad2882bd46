package trace

import (
	"context"
	"errors"
	"sync"
)

// Locals is what the packages that a run uses keep until the run ends. The controller
// makes one for each run, and knows nothing of its contents. The zero value is ready to use.
type Locals struct {
	mu       sync.Mutex // the run's function may start goroutines
	values   []any      // pointers, each of another type
	onReturn []func(context.Context, error) error
}

// Local returns the run's one value of type S, which begins as S's zero value. Outside a
// run it returns nil. A run may have several goroutines, so S needs a lock of its own.
func Local[S any](ctx context.Context) *S {
	run := From[Run](ctx)
	if run == nil {
		return nil
	}
	return valueIn[S](run.Locals)
}

func valueIn[S any](l *Locals) *S {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, value := range l.values {
		if s, ok := value.(*S); ok {
			return s
		}
	}
	s := new(S)
	l.values = append(l.values, s)
	return s
}

// OnReturn has fn called once, when the user's function has returned, and before the run
// writes a status or removes a finalizer. Functions are called in the order given. Each gets
// the run's error so far, and an error that it returns is joined to that.
//
// Outside a run it does nothing, and returns false.
func OnReturn(ctx context.Context, fn func(ctx context.Context, runErr error) error) bool {
	run := From[Run](ctx)
	if run == nil {
		return false
	}
	run.Locals.mu.Lock()
	defer run.Locals.mu.Unlock()
	run.Locals.onReturn = append(run.Locals.onReturn, fn)
	return true
}

// Returned calls the functions that OnReturn was given and that have not been called yet. It
// returns err, joined with their errors. Whatever calls the user's function passes the result
// through Returned, so the innermost caller is the one that makes the calls.
func Returned(ctx context.Context, err error) error {
	run := From[Run](ctx)
	if run == nil {
		return err
	}
	for fn := run.Locals.takeNext(); fn != nil; fn = run.Locals.takeNext() {
		if failure := fn(ctx, err); err == nil {
			err = failure
		} else if failure != nil {
			err = errors.Join(err, failure)
		}
	}
	return err
}

func (l *Locals) takeNext() (fn func(context.Context, error) error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.onReturn) > 0 {
		fn, l.onReturn = l.onReturn[0], l.onReturn[1:]
	}
	return fn
}
