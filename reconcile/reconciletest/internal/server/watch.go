package server

import (
	"context"
	"fmt"
	"sort"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/utils/ptr"
)

// change is one committed write.
type change struct {
	version       uint64
	at            time.Time
	before, after *Object
}

// Event is a change as one watch sees it.
type Event struct {
	Type   watch.EventType
	Object *Object
	At     time.Time // when it was written; zero for the state that a watch begins with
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
	t, err := s.table(req)
	if err != nil {
		return nil, err
	}
	matches, err := selector(req)
	if err != nil {
		return nil, err
	}
	var initial []Event
	position := len(t.log)
	if from := req.List.ResourceVersion; ptr.Deref(req.List.SendInitialEvents, from == "" || from == "0") {
		initial = s.initialEvents(t, matches, req.List.SendInitialEvents != nil)
	} else if from != "" {
		version, err := strconv.ParseUint(from, 10, 64)
		if err != nil {
			return nil, apierrors.NewBadRequest(fmt.Sprintf("resourceVersion %q is not a number", from))
		}
		position = sort.Search(len(t.log), func(i int) bool { return t.log[i].version > version })
	}
	return func(ctx context.Context) (event Event, ok bool) {
		if len(initial) > 0 {
			event, initial = initial[0], initial[1:]
			return event, true
		}
		for !ok && ctx.Err() == nil {
			s.mu.Lock()
			log, grown := t.log, t.grown
			s.mu.Unlock()
			if position < len(log) {
				event, ok = log[position].through(matches)
				position++
				continue
			}
			select {
			case <-grown:
			case <-ctx.Done():
			}
		}
		return event, ok
	}, nil
}

func (s *Server) initialEvents(t *table, matches func(*Object) bool, markEnd bool) []Event {
	var events []Event
	for _, obj := range t.list(matches) {
		events = append(events, Event{Type: watch.Added, Object: obj})
	}
	if markEnd {
		mark := blank(t.GVK())
		mark.SetResourceVersion(strconv.FormatUint(s.version, 10))
		mark.SetAnnotations(map[string]string{metav1.InitialEventsAnnotationKey: "true"})
		events = append(events, Event{Type: watch.Bookmark, Object: mark})
	}
	return events
}

// through shows a change through a selector: to enter it is to be added, and to
// leave it is to be deleted, in the last state that matched.
func (c change) through(matches func(*Object) bool) (Event, bool) {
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

// selector joins a request's namespace, label selector and field selector.
func selector(req Request) (func(*Object) bool, error) {
	byLabel, err := labels.Parse(req.List.LabelSelector)
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	byField, err := fields.ParseSelector(req.List.FieldSelector)
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	return func(obj *Object) bool {
		return (req.Key.Namespace == "" || req.Key.Namespace == obj.GetNamespace()) &&
			(byLabel.Empty() || byLabel.Matches(labels.Set(obj.GetLabels()))) &&
			byField.Matches(fieldsByPath(obj.Object))
	}, nil
}

// fieldsByPath lets a selector name any field, where a real server knows a few.
type fieldsByPath map[string]any

func (f fieldsByPath) Has(path string) bool { return f.Get(path) != "" }

func (f fieldsByPath) Get(path string) string {
	value, _, _ := unstructured.NestedFieldNoCopy(f, strings.Split(path, ".")...)
	if value == nil {
		return ""
	}
	return fmt.Sprint(value)
}
