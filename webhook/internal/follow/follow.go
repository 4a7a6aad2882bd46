// Package follow keeps one named object right: it runs a function whenever the
// object changes or a time comes. It reads and watches nothing else.
package follow

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/internal/backoff"
	"github.com/setpoint/setpoint/internal/chans"
)

const (
	resync       = time.Minute     // the longest time between two Syncs, in case the watch is broken or forbidden
	syncSlow     = 4 * time.Second // a Sync that takes this long is reported
	syncTimeout  = 15 * time.Second
	firstRetry   = 200 * time.Millisecond // the pause after a failed Sync doubles from here
	lastRetry    = 5 * time.Second        // up to here
	maxConflicts = 5                      // in a row that are retried at once, without a report
)

// ErrNotWritten is in the error for an object that a Loop has yet to create or heal.
var ErrNotWritten = errors.New("missing or damaged, and not healed yet")

// A Loop follows one object.
type Loop struct {
	Client dynamic.ResourceInterface
	Name   string
	Title  string // kind and name, for messages
	// Sync makes the object right, and returns when to look again (zero: only on a change).
	Sync func(context.Context) (due time.Time, err error)
	// Now is the wall clock.
	Now func() time.Time
	// Wake asks for a Sync. It needs a buffer of one; see [chans.Notify].
	Wake chan struct{}

	Outcome // of the latest Sync
}

// Run calls Sync at once, and again after each change, wake-up or failure, until ctx ends.
func (l *Loop) Run(ctx context.Context) {
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() { l.watch(ctx) })

	pace := rate.NewLimiter(5, 20) // bounds the Syncs, however fast someone else edits the object
	retry := backoff.Delay{First: firstRetry, Limit: lastRetry}
	for conflicts := 0; pace.Wait(ctx) == nil; {
		var due time.Time
		err := l.attempt(ctx, func(ctx context.Context) (err error) {
			due, err = l.Sync(ctx)
			return err
		})
		if ctx.Err() != nil {
			return
		}
		if (apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err)) && conflicts < maxConflicts {
			conflicts++ // another replica was first, most likely with the same write
			continue
		}
		l.Report(ctx, err)
		now := l.Now()
		if err != nil {
			due = now.Add(retry.Next())
		} else {
			retry.Reset()
			conflicts = 0
		}
		if due.IsZero() || due.Sub(now) > resync {
			due = now.Add(resync)
		}
		l.sleep(ctx, due)
	}
}

// Retry calls try until it succeeds, fails with the final error, or ctx ends. It reports
// and paces as Run does, but follows no object, and so needs only Title and Now.
func (l *Loop) Retry(ctx context.Context, try func(context.Context) error, final error) error {
	for retry := (backoff.Delay{First: firstRetry, Limit: lastRetry}); ; l.sleep(ctx, l.Now().Add(retry.Next())) {
		err := l.attempt(ctx, try)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err != nil && errors.Is(err, final):
			l.record(err) // the caller reports it
			return err
		}
		if l.Report(ctx, err); err == nil {
			return nil
		}
	}
}

// attempt calls try. An API server that hangs is reported early, but given longer,
// since one that is only slow would otherwise never get an answer through.
func (l *Loop) attempt(ctx context.Context, try func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, syncTimeout)
	var wg sync.WaitGroup
	defer wg.Wait() // or the report of slowness could overwrite try's own result
	defer cancel()
	wg.Go(func() {
		select {
		case <-ctx.Done():
		case <-time.After(syncSlow):
			if l.Err() == nil {
				l.Report(ctx, fmt.Errorf("no answer from the API server about %s after %v", l.Title, syncSlow))
			}
		}
	})
	return try(ctx)
}

// sleep waits for a wake-up or until due. Timers stand still while a machine is
// suspended, and certificates do not, so it looks at the wall clock every second.
func (l *Loop) sleep(ctx context.Context, due time.Time) {
	for range int(resync/time.Second) + 1 { // bounded, in case the clock is set back
		left := due.Round(0).Sub(l.Now())
		if left <= 0 {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-l.Wake:
			return
		case <-time.After(min(left, time.Second)):
		}
	}
}

// watch turns the object's events into wake-ups. An informer would need the right
// to list, and its cache would go unused, since every write follows a live read.
func (l *Loop) watch(ctx context.Context) {
	opts := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", l.Name).String(), ResourceVersion: "0"}
	for warned := false; ; {
		w, err := l.Client.Watch(ctx, opts)
		pause := time.Second
		if err == nil {
			l.forward(ctx, w)
		} else if apierrors.IsForbidden(err) {
			pause = lastRetry
			if !warned {
				klog.FromContext(ctx).Error(err, "Cannot watch; looking for changes once a minute")
			}
			warned = true
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

// forward asks for a Sync after each event, until the watch ends.
func (l *Loop) forward(ctx context.Context, w watch.Interface) {
	defer w.Stop()
	defer chans.Notify(l.Wake) // if the watch ended because the API server has gone, Sync reports that
	for open := true; open; {
		chans.Notify(l.Wake) // also before the first event: a deletion while no watch was open sends none
		select {
		case <-ctx.Done():
			return
		case _, open = <-w.ResultChan():
		}
	}
}
