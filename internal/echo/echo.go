// Package echo matches watch events to the writes that caused them.
//
// When a run writes an object, the server reports that write on the watch like
// any other change. That event is an echo. An informer describes both the write
// and the event, and a controller compares the two with this package.
package echo

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/setpoint/setpoint/internal/bounded"
)

// Event describes one change that an informer saw.
type Event struct {
	// Informer tells apart two informers of one Resource, such as those of two clusters.
	Informer      interface{ WaitForSync(context.Context) error }
	Resource      string
	Object        cache.ObjectName
	UID           types.UID
	Before, After string // resourceVersions; Before is empty for a creation, and After for a deletion

	OfOwnObject   bool // the triggered key is this object's own
	StatusOnly    bool // nothing changed outside the status
	Deleting      bool // this is the first sign that deletion was asked for
	Gone          bool // the object left the cache
	LostFinalizer bool // the object lives on with a finalizer less
	Relisted      bool // a list found the change, so it may stand for several

	// Vanished is the last state of an object that left the cache with finalizers on
	// and with no deletion pending. Otherwise it is nil. Nobody may edit it.
	Vanished   runtime.Object
	VanishedAt time.Time
}

// Sealed carries an Event through exported API without showing it.
type Sealed struct{ event *Event }

// Seal wraps e.
func Seal(e *Event) Sealed { return Sealed{e} }

// Open returns what was sealed, or nil.
func Open(s Sealed) *Event { return s.event }

// Write describes one successful write.
type Write struct {
	Resource      string // the kind, or else the informer's name; for explanations
	Object        cache.ObjectName
	UID           types.UID
	Before, After string // resourceVersions sent and received; for a deletion, After is the last one seen
	Conditional   bool   // it would have failed unless the object was at Before (absent, if that is empty)
	Deletes       bool
	Finalizes     bool // it removed the last finalizer, and with it the object
	Unselected    bool // the informer's selectors do not match the object, so reads will not see it
}

// MayHaveCaused reports whether e shows the state that w was answered with.
//
// That does not prove that w caused it. A write that changes nothing is answered with the
// version of whoever wrote last.
func (w *Write) MayHaveCaused(e *Event) bool {
	switch {
	case w.UID != e.UID || w.Object != e.Object:
		return false
	case w.Deletes:
		return e.Deleting
	case w.Finalizes:
		return e.Gone
	}
	return w.After == e.After
}

// Caused reports whether e is the result of w and of nothing else, so that the key
// learns nothing from it. A controller may drop such an event. In doubt it is false.
//
// For example, a run updates an object from version 7, and is answered with 9. An event
// from 7 to 9 is that update and nothing else. An event from 5 to 9, which a relist can
// give, also holds someone's change from 5 to 7.
func (w *Write) Caused(e *Event) bool {
	switch {
	case !w.MayHaveCaused(e):
		return false
	case e.OfOwnObject && (e.Deleting || e.Gone || e.LostFinalizer):
		// Whoever caused it, the key's next run has other work to do than its last:
		// to clean up, or to put the finalizer back.
		return false
	case w.Deletes || w.Finalizes:
		// A deletion is not conditional, and its reply has no version. So the event must begin at
		// the version that the run saw, and come from a watch: a list could hide an edit in it.
		return !e.Relisted && e.Before == w.After
	}
	// If the event begins earlier than the write, it holds other changes too. And an unconditional
	// write that changed nothing is answered with the version of someone else's change.
	return w.Conditional && w.Before == e.Before
}

// Memory is the least time for which a Log keeps a write. An event that comes later
// counts as someone else's, which costs a run and loses nothing.
const Memory = time.Minute

// Log holds one key's recent writes, however many. The zero value is empty.
type Log struct {
	// Writes go into current. Once that is older than Memory it becomes previous,
	// so forgetting takes no search.
	current, previous *bounded.Map[result, []Write]
	currentSince      time.Time
}

// A result is the state that a write left an object in.
type result struct {
	uid     types.UID
	version string // empty for a deletion
}

// Add records the writes of a run that has just ended.
func (l *Log) Add(writes []Write) {
	if age := time.Since(l.currentSince); age > 2*Memory {
		l.current, l.previous = nil, nil
	} else if age > Memory {
		l.current, l.previous = nil, l.current
	}
	if l.current == nil {
		l.current, l.currentSince = &bounded.Map[result, []Write]{}, time.Now()
	}
	for _, w := range writes {
		r := result{w.UID, w.After}
		if w.Deletes || w.Finalizes {
			r.version = ""
		}
		if logged := l.current.Get(r); !slices.Contains(logged, w) {
			l.current.Set(r, append(logged, w))
		}
	}
}

// Match reports whether a logged write may have caused e, and whether one certainly did.
//
// It looks up the event's version, and the object's deletion, so its cost does not grow
// with the number of writes.
func (l *Log) Match(e *Event) (possible, certain bool) {
	for _, writes := range [...]*bounded.Map[result, []Write]{l.current, l.previous} {
		for _, r := range [...]result{{e.UID, e.After}, {e.UID, ""}} {
			for _, w := range writes.Get(r) {
				possible, certain = possible || w.MayHaveCaused(e), certain || w.Caused(e)
			}
		}
	}
	return possible, certain
}
