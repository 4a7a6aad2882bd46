package reconcile

import (
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/echo"
)

const (
	// maxOffered bounds the pending keys that only an offer vouches for.
	maxOffered = 1000

	// rest is both the pause that ends a hot loop, and the pace of a slowed key.
	rest         = time.Second
	reasonSlowed = "slowed hot loop"
)

// origin is the sort of source that a trigger came from.
type origin int

const (
	fromCache origin = iota
	fromOutside
	fromOffer
)

// trigger takes a trigger. Only an offer can be refused.
func (t *table) trigger(trigger informer.Trigger, from origin) (err error) {
	e := echo.Open(trigger.Event)
	if from == fromCache && trigger.Background && e == nil && t.addToBacklog(trigger.Key, trigger.Reason) {
		return nil
	}
	t.change(trigger.Key, func(s *state) urgency {
		switch {
		case from == fromCache:
			t.setOffered(s, false)
		case s.needed():
		case from == fromOffer && t.offered >= maxOffered:
			err = apierrors.NewTooManyRequests(fmt.Sprintf("%d keys from outside are pending", maxOffered), 1)
			return notDue
		default:
			t.setOffered(s, from == fromOffer)
		}
		s.unlisted = from != fromCache && (s.unlisted || !s.needed())

		switch {
		case s.run == nil:
			return t.admit(s, trigger)
		case e != nil && len(s.held) < echo.Limit:
			// An event often comes before the reply to the write that caused it.
			s.held = append(s.held, trigger)
			return notDue
		}
		return s.queueFresh(trigger)
	})
	return err
}

// admit applies the echo and hot-loop rules to a key that is not running.
func (t *table) admit(s *state, trigger informer.Trigger) urgency {
	// Doubt is safe here, since slowing a key drops no trigger.
	e := echo.Open(trigger.Event)
	selfMade := e != nil && (e.Own && e.StatusOnly || s.wrote(e, (*echo.Write).MayHaveCaused))
	if !selfMade {
		return s.queueFresh(trigger)
	}
	why := cause{reason: trigger.Reason, event: e, echo: s.wrote(e, (*echo.Write).Caused)}
	if why.echo && s.failing != (failing{}) {
		return notDue
	}
	if s.queued {
		return fresh // it may be waiting as background work
	}
	last := s.lastRun()
	if time.Since(last.began.Add(last.duration)) > rest {
		s.streak, s.warned = 0, false
	}
	if wait := time.Until(last.began.Add(rest)); t.hotLoopLimit > 0 && s.streak >= t.hotLoopLimit && wait > 0 {
		if !s.warned {
			s.warned = true
			t.logger.Info("Warning: key keeps triggering itself, and is slowed to one run a second; write only when something has changed",
				"key", s.key, "runs", s.streak, "trigger", why)
		}
		if s.timer == nil || wait < time.Until(s.due) {
			t.setTimer(s, wait, reasonSlowed)
		}
		return notDue
	}
	s.streak++
	return s.queue(why, fresh)
}

// queueFresh makes the key due for a reason that is not of its own making.
func (s *state) queueFresh(trigger informer.Trigger) urgency {
	s.streak, s.warned = 0, false
	how := fresh
	if trigger.Background {
		how = background
	}
	return s.queue(cause{reason: trigger.Reason, event: echo.Open(trigger.Event)}, how)
}

func (s *state) queue(why cause, how urgency) urgency {
	if !s.queued {
		s.queued, s.queuedAt, s.cause = true, time.Now(), why
	} else if how == fresh && why.event != nil {
		s.cause = why // the latest change explains more than a timer or a resync
	}
	return how
}
