package listwatch

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/internal/chans"
)

const (
	// A watch that lasts this long was sound, so its end continues no earlier trouble.
	soundLifetime = 30 * time.Second
	// A proxy may hold a watch's headers back until its first event. So reads begin after
	// openGrace, open or not. That is long enough for the server to refuse the watch.
	openGrace = time.Second
)

var errClosedAtOnce = errors.New("the connection closes as soon as the watch begins")

// runWatch applies a watch's events until it ends, and returns the next step.
func (w *Watcher) runWatch(ctx context.Context, s *stream) step {
	began := time.Now()
	err := w.consume(ctx, s)
	neverOpened := !chans.Closed(s.answered) || s.err != nil
	s.stop()
	// Some servers send no bookmarks, and a bookmark is what ends a write that has no event.
	w.target.Advance(w.progress.version)

	_, unanswered := errors.AsType[unansweredError](err)
	switch {
	case ctx.Err() != nil:
		return stepResume
	case errors.Is(err, errBehind):
		return stepCompare
	case errors.Is(err, errRestored):
		w.fail(ctx, "list", err, watchOpened)
		return stepList
	case errors.Is(err, errWasAway):
		return stepList
	case errors.Is(err, errSilent):
		w.gap.unwatched = w.gap.unwatched || w.isDead(s)
		return w.resumeOrList()
	case unanswered || neverOpened:
		return w.afterFailedRequest(ctx, err)
	}
	return w.afterEnd(ctx, s, time.Since(began), err)
}

// afterFailedRequest follows a watch that could not be opened, or a server that has stopped answering.
func (w *Watcher) afterFailedRequest(ctx context.Context, err error) step {
	// The list is complete, so it can be read. A lack of rights does not pass, and should fail the start.
	if !apierrors.IsForbidden(err) && !apierrors.IsUnauthorized(err) && !apierrors.IsNotFound(err) && !w.client.fake {
		w.target.Synced()
	}
	// A first expired version is no failure, because the list that follows mends it.
	if !w.meansAbsent(err) && (!isExpired(err) || w.setbacks > 0) {
		w.fail(ctx, "watch", err, watchOpened)
	}
	w.backOff(ctx)
	switch {
	case isBusy(err):
		return w.resumeOrList()
	case apiCode(err) == 0:
		return stepReconnect
	}
	return stepList // any other answer may mean that our version is no longer valid
}

// afterEnd follows a watch that the other side has ended, with err or with none.
func (w *Watcher) afterEnd(ctx context.Context, s *stream, lifetime time.Duration, err error) step {
	if err == nil && !s.delivered && lifetime < time.Second {
		err = errClosedAtOnce
	}
	// Record how this watch ended. The next one is judged by that.
	brokeBefore := w.broke && lifetime < soundLifetime
	w.broke, w.brokeAfter = err != nil, 0
	if err == nil {
		w.setbacks = 0
		// A balancer or a crash can end a watch too, but not at the very time that the server was asked to.
		if late := time.Since(s.endsAt); late < -clockDrift || late >= endTolerance {
			w.gap.cutAt = time.Now()
			return w.resumeOrList()
		}
		w.health.observe(ctx, watchDelivered)
		if w.gap.unwatched {
			return stepList
		}
		w.endedOnTime()
		return w.resumeOrList()
	}
	if lifetime < soundLifetime {
		w.brokeAfter = lifetime
	}
	// One broken watch is ordinary: versions expire, and an edit of a CRD closes its
	// watches. It is a failure only if the watch before it broke too.
	klog.FromContext(ctx).V(1).Info("Watch ended", "err", err)
	if brokeBefore {
		w.fail(ctx, "watch", err, watchLasted)
	} else {
		w.setbacks = 0 // the server answers again, and an expired version calls for a list soon
	}
	w.backOff(ctx)
	return stepList // events may be missing
}

// consume returns nil when the server or ctx ends the watch, and otherwise why it has ended.
func (w *Watcher) consume(ctx context.Context, s *stream) error {
	// Until the watch is open, events and lasted are nil. From then on, these three are.
	answered, graceOver, slow := s.answered, time.After(openGrace), time.After(slowOpen)
	var events <-chan watch.Event
	var lasted <-chan time.Time
	for {
		var err error
		select {
		case <-ctx.Done():
			return nil
		case <-answered:
			if s.err != nil {
				return s.err
			}
			// To count as mended, a watch must clearly outlive the one that broke.
			events, lasted = s.events.ResultChan(), time.After(time.Second+2*w.brokeAfter)
			answered, graceOver, slow = nil, nil, nil
			w.health.observe(ctx, watchOpened)
			w.target.Synced()
			err = w.checkAfterCut(ctx, s)
		case <-graceOver:
			if !w.client.fake {
				w.target.Synced()
			}
		case <-slow:
			slow, err = w.explainSlowOpen(ctx, s)
		case <-lasted:
			w.health.observe(ctx, watchLasted)
		case <-w.checks:
			if time.Since(s.endsAt) > endTolerance {
				return errSilent // the server would have ended it by now
			}
			err = w.checkProgress(ctx, s)
		case event, open := <-events:
			if !open {
				return nil
			}
			err = w.apply(ctx, s, event)
		}
		if err != nil {
			return err
		}
	}
}

// explainSlowOpen finds out why a watch has not opened. It returns when to ask again, if at all.
func (w *Watcher) explainSlowOpen(ctx context.Context, s *stream) (again <-chan time.Time, _ error) {
	switch {
	case !s.gotBytes.Load():
		// If the server answers a list, then only a proxy is holding the headers back.
		err := w.compareVersions(ctx, s)
		if err == nil {
			w.health.observe(ctx, watchOpened)
		}
		return nil, err
	case time.Since(s.heardAt) < slowRequest:
		return time.After(slowRequest - slowOpen), nil
	}
	return nil, errPaused
}

// apply hands one event to the target. A bookmark carries no object, only a version up to
// which nothing more has changed.
func (w *Watcher) apply(ctx context.Context, s *stream, event watch.Event) error {
	obj, err := w.objectOf(event)
	if err != nil {
		return err
	}
	s.delivered, s.heardAt = true, time.Now()
	if event.Type == watch.Bookmark {
		w.bookmarks = bookmarksSent
	}
	if w.gap.unwatched {
		w.health.observe(ctx, watchDelivered)
		return errWasAway
	}
	version := obj.GetResourceVersion()
	if event.Type == watch.Bookmark && older(version, w.progress.version) {
		return nil // it comes from a watch cache that is behind our list
	}
	w.progress.reach(version)
	if event.Type == watch.Bookmark {
		w.target.Advance(version)
	} else {
		w.target.Apply(ctx, obj, event.Type == watch.Deleted)
	}
	w.health.observe(ctx, watchDelivered)
	return nil
}

// objectOf returns an event's object, or the error that the event carries.
func (w *Watcher) objectOf(event watch.Event) (Object, error) {
	switch {
	case event.Type == watch.Error:
		return nil, apierrors.FromObject(event.Object)
	case reflect.TypeOf(event.Object) != w.config.Type:
		return nil, fmt.Errorf("the watch delivered a %T, not a %v", event.Object, w.config.Type)
	}
	return event.Object.(Object), nil
}
