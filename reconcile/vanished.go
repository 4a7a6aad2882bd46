package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/bounded"
	"github.com/setpoint/setpoint/internal/echo"
)

// An object can leave the cache with our finalizer on, and without having been seen as
// terminating. That has three causes, and only the first calls for a cleanup:
//
//   - The server was already deleting it when we added the finalizer, and so ignored that.
//   - Someone removed the finalizer, to keep what cleanup would destroy, and then deleted the
//     object. The watch was down, or the object had left the selector, so neither step was seen.
//   - It has only left the selector.

const (
	// raceWindow is how long after a finalizer was added the event of such a deletion can come.
	raceWindow = time.Minute
	// maxAdditions bounds what is remembered of a burst of new objects.
	maxAdditions = 10_000
)

// additions remembers to which objects this process has just added the finalizer.
type additions struct {
	mu sync.Mutex
	at bounded.Recent[types.UID, time.Time]
}

func (a *additions) record(uid types.UID) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.at.Limit = maxAdditions
	a.at.Set(uid, time.Now())
}

// racedWith reports whether the watch itself reported an object's end right after the addition.
func (a *additions) racedWith(end *echo.Event, uid types.UID) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	at := a.at.Get(uid)
	if at.IsZero() || end.Relisted || end.VanishedAt.Sub(at) > raceWindow {
		return false
	}
	a.at.Set(uid, at) // keeps it while the cleanup is retried
	return true
}

// vanishedObject returns the last state of the key's object, if that needs a cleanup although it
// is gone. If the object lives on outside the cache, it says so in the log and in an Event.
func (f *finalizer) vanishedObject(ctx context.Context, req *Request) (object, error) {
	end := req.vanished
	if end == nil || end.Informer != f.origin || !f.objects.Installed() {
		return nil, nil
	}
	last := end.Vanished.(object)
	// A stock fake has no resourceVersions, and ignores all finalizers.
	if !slices.Contains(last.GetFinalizers(), f.name) || last.GetResourceVersion() == "" {
		return nil, nil
	}
	cached, err := f.objects.Get(req.Key)
	if errors.Is(err, informer.ErrNotWatched) || err == nil && cached.GetUID() == last.GetUID() {
		return nil, nil // its namespace has left, or the object is back
	}
	// The watch reports an object that left the selector as deleted too, so ask the server.
	live, err := f.objects.Fetch(ctx, req.Key)
	switch {
	case err != nil && !apierrors.IsNotFound(err):
		return nil, fmt.Errorf("find out whether the object was deleted: %w", err)
	case err == nil && live.GetUID() == last.GetUID():
		if slices.Contains(live.GetFinalizers(), f.name) {
			f.reportStranded(ctx, req, live)
		}
		return nil, nil
	case !f.added.racedWith(end, last.GetUID()):
		klog.FromContext(ctx).Info("Object was deleted without waiting for its cleanup, so someone has removed the finalizer; no cleanup runs", "finalizer", f.name)
		return nil, nil
	}
	last = last.DeepCopyObject().(object)
	last.SetDeletionTimestamp(new(metav1.Now()))
	return last, nil
}

func (f *finalizer) reportStranded(ctx context.Context, req *Request, obj object) {
	message := "The object no longer matches its controller's selector, and still has the finalizer " + f.name +
		". Its deletion will hang until it matches again, or the finalizer is removed"
	klog.FromContext(ctx).Info("Warning: " + message)
	if req.events != nil {
		req.events.Event(obj, "Warning", "FinalizerStranded", message)
	}
}
