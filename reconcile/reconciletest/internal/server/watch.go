package server

import (
	"context"
	"fmt"
	"sort"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/utils/ptr"
)

// change is one committed write. before is nil for a creation, and after for a removal.
type change struct {
	version       uint64
	at            time.Time
	before, after *Object
}

// Event is a change as one watch sees it.
type Event struct {
	Type   watch.EventType
	Object *Object
	At     time.Time // when it is due, which is almost always when it was written; zero for the state that a watch begins with
}

// Stream waits for the next event of a watch. It returns false once ctx is done.
//
// A stream is a position in its resource's log and has no buffer, so no burst
// can overflow it.
type Stream func(ctx context.Context) (Event, bool)

// Watch begins after the request's resourceVersion, or without one, with the
// present state.
func (s *Server) Watch(req Request) (Stream, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	st, err := s.route(req)
	if err != nil {
		return nil, err
	}
	matches, err := st.selector(req)
	if err != nil {
		return nil, err
	}
	var initial []Event
	position := len(st.log)
	if from := req.List.ResourceVersion; ptr.Deref(req.List.SendInitialEvents, from == "" || from == "0") {
		initial = s.initialEvents(st, matches, req.List.SendInitialEvents != nil)
	} else if from != "" {
		version, err := strconv.ParseUint(from, 10, 64)
		if err != nil {
			return nil, apierrors.NewBadRequest(fmt.Sprintf("resourceVersion %q is not a number", from))
		}
		position = sort.Search(len(st.log), func(i int) bool { return st.log[i].version > version })
	}
	return func(ctx context.Context) (event Event, ok bool) {
		if len(initial) > 0 {
			event, initial = initial[0], initial[1:]
			return event, true
		}
		for !ok && ctx.Err() == nil {
			s.mu.Lock()
			log, logGrew := st.log, st.logGrew
			s.mu.Unlock()
			if position < len(log) {
				event, ok = log[position].asSeenBy(matches)
				position++
				continue
			}
			select {
			case <-logGrew:
			case <-ctx.Done():
			}
		}
		return event, ok
	}, nil
}

func (s *Server) initialEvents(st *store, matches func(*Object) bool, markEnd bool) []Event {
	var events []Event
	for _, obj := range st.list(matches) {
		events = append(events, Event{Type: watch.Added, Object: obj})
	}
	if markEnd {
		mark := &Object{}
		mark.SetGroupVersionKind(st.GVK())
		mark.SetResourceVersion(strconv.FormatUint(s.version, 10))
		mark.SetAnnotations(map[string]string{metav1.InitialEventsAnnotationKey: "true"})
		events = append(events, Event{Type: watch.Bookmark, Object: mark})
	}
	return events
}

// asSeenBy returns the event, if any, for a watch with a selector. An object that
// begins to match is added. One that stops matching is deleted, and the event
// carries the last state that matched.
func (c change) asSeenBy(matches func(*Object) bool) (Event, bool) {
	was, is := c.before != nil && matches(c.before), c.after != nil && matches(c.after)
	switch {
	case was && is:
		return Event{watch.Modified, c.after, c.at}, true
	case is:
		return Event{watch.Added, c.after, c.at}, true
	case was:
		last := c.before.DeepCopy()
		last.SetResourceVersion(strconv.FormatUint(c.version, 10))
		return Event{watch.Deleted, last, c.at}, true
	}
	return Event{}, false
}
