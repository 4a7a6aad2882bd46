package listwatch

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Bookmarks come from the server's watch cache, and some kinds have none, such as Events. A quiet
// watch of such a kind stays behind the server for ever, although it misses nothing. It reads
// straight from etcd, so its own end takes the place of a bookmark: if the server ends it on time,
// it has delivered every change up to the version that the server gave well before.

const (
	// Such a watch lasts for two askIntervals, so that it and its one list keep to that rate.
	bareLifetime, bareJitter = 2 * askInterval, 20 * time.Second
	// bareDeadline is how long the watcher may be without an event or such an end.
	bareDeadline = bareLifetime + bareJitter + checkInterval
)

// bookmarks is what is known of whether the server sends any for this kind.
type bookmarks int

const (
	bookmarksUnknown bookmarks = iota
	bookmarksSent
	bookmarksNone // until one arrives
)

// isDead reports whether a watch is silent although it owes its end, or a bookmark. A watch cache
// sends none before its version has passed the one at which the watch began.
func (w *Watcher) isDead(s *stream) bool {
	return time.Since(s.heardAt) >= bookmarkWait && (time.Since(s.endsAt) > endTolerance || w.bookmarks == bookmarksSent && s.delivered)
}

// sendsNoBookmarks is asked when a bookmark is overdue. If none has ever come, the cause may also be
// a watch cache that is stuck. A list of any version tells, since a watch cache would answer
// that with its own.
func (w *Watcher) sendsNoBookmarks(ctx context.Context) bool {
	if p := &w.progress; w.bookmarks == bookmarksUnknown && p.resumable && older(p.version, p.ahead) {
		version, err := w.versionOfList(ctx, metav1.ListOptions{ResourceVersion: "0", Limit: 1})
		if err == nil && (version == p.ahead || older(p.ahead, version)) {
			w.bookmarks = bookmarksNone
		}
	}
	return w.bookmarks == bookmarksNone
}

// endedOnTime takes the end of a watch for a bookmark, if the server sends none.
func (w *Watcher) endedOnTime() {
	p := &w.progress
	if w.bookmarks != bookmarksNone {
		return
	}
	if !p.behindSince.IsZero() && time.Since(p.behindSince) >= bookmarkWait && older(p.version, p.ahead) {
		p.reach(p.ahead)
		w.target.Advance(p.version)
	}
	p.roseAt, p.behindSince = time.Now(), time.Time{}
}
