// Package echo matches watch events to the writes that caused them. Informers
// describe both; a controller compares them.
package echo

import (
	"context"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
)

// A key remembers up to Limit writes, and forgets them at the end of a run once
// they are older than maxAge. That is safe: their events count as someone else's.
const (
	Limit  = 256
	maxAge = time.Minute
)

// Event describes one change that an informer saw.
type Event struct {
	Resource      string
	Object        cache.ObjectName
	UID           types.UID
	Before, After string // resourceVersions; Before is empty for a creation, both for a deletion
	StatusOnly    bool   // nothing changed outside status
	Deleting      bool   // the first sign that deletion was asked for
	Gone          bool   // the object left the cache
	Own           bool   // the triggered key is this object's own
}

// Sealed carries an Event through exported API without showing it.
type Sealed struct{ event *Event }

// Seal wraps e.
func Seal(e *Event) Sealed { return Sealed{e} }

// Open returns what was sealed, or nil.
func Open(s Sealed) *Event { return s.event }

// Write describes one successful write.
type Write struct {
	Object        cache.ObjectName
	UID           types.UID
	Before, After string // resourceVersions sent and received
	Conditional   bool   // it would have failed unless the object was at Before (absent, if that is empty)
	Deletes       bool
	Finalizes     bool // it removed the last finalizer

	at time.Time
}

// MayHaveCaused reports whether e shows the state that w answered with.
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

// Caused reports whether it is safe to take e for the result of w and of nothing else.
func (w *Write) Caused(e *Event) bool {
	switch {
	case !w.MayHaveCaused(e):
		return false
	case w.Deletes || w.Finalizes:
		return true
	case w.Conditional:
		// A relist can fold other people's changes into the same event.
		return w.Before == e.Before
	}
	// A write that changed nothing answers with the version of someone else's
	// change. That could be an edit of the spec, or a child becoming ready.
	return e.StatusOnly && e.Own
}

// Log collects the writes of one run.
type Log struct {
	mu     sync.Mutex
	writes []Write
}

type logKey struct{}

// Into returns a context under which Record writes to log.
func Into(ctx context.Context, log *Log) context.Context {
	return context.WithValue(ctx, logKey{}, log)
}

// Record notes w in the log of the run that ctx belongs to, if any.
func Record(ctx context.Context, w Write) {
	if log, ok := ctx.Value(logKey{}).(*Log); ok {
		log.mu.Lock()
		defer log.mu.Unlock()
		w.at = time.Now()
		log.writes = newest(append(log.writes, w))
	}
}

// AppendTo adds the logged writes to earlier ones, and drops the oldest.
func (l *Log) AppendTo(earlier []Write) []Write {
	l.mu.Lock()
	defer l.mu.Unlock()
	earlier = slices.DeleteFunc(earlier, func(w Write) bool { return time.Since(w.at) > maxAge })
	return newest(append(earlier, l.writes...))
}

func newest(writes []Write) []Write {
	return slices.Delete(writes, 0, max(0, len(writes)-Limit))
}
