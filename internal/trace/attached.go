package trace

import (
	"context"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime"
)

// Attached returns an informer's one value of type S, which begins as S's zero value and lives
// as long as the informer. It is how packages that are given the same informer find each other.
// changes is the informer's Changes, which has the way in, so that the informer exports none.
func Attached[S any](changes any) *S {
	return valueIn[S](changes.(interface{ Attached() *Locals }).Attached())
}

// Finalizing is attached to an informer by a package that reports on its objects, and is
// called by reconcile.WithFinalizer. R is *reconcile.Request, which this package cannot import.
// Either function may be unset.
type Finalizing[R any] struct {
	// Skip is asked before anything is done to an object. If it says so, the run ends with its error.
	Skip atomic.Pointer[func(context.Context, R, runtime.Object) (bool, error)]

	// Unfinished is given the result of a cleanup after which the object will still exist, and
	// returns the run's.
	Unfinished atomic.Pointer[func(context.Context, R, runtime.Object, error) error]
}
