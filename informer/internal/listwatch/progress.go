package listwatch

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"
)

// A watch can look healthy and deliver nothing: a proxy holds it back, the server's watch cache
// is stuck, or the server was restored from a backup and has yet to reach our version again.
// From here, each looks like an idle kind. So a watcher whose version stands still asks the
// server for its own, with a list of one item:
//
//	the same version   nothing has happened
//	an older one       the server has lost changes: list
//	a newer one        the next bookmark will bring us there, since the change may have
//	                   been to another kind. If none does, list and compare.
//
// bookmarks.go has the exception to the last rule, and gap.go what versions cannot show.

const (
	checkInterval = 10 * time.Second // a check looks at the clock, and seldom asks
	askInterval   = 2 * time.Minute
	askTimeout    = 15 * time.Second
	// bookmarkWait is a little more than the minute between a server's bookmarks.
	bookmarkWait = 70 * time.Second
)

var (
	errBehind   = errors.New("the server has changes, but its watch delivers nothing; a proxy may be holding the stream back, or the server's watch cache is stuck")
	errRestored = errors.New("the server is at an older resourceVersion than this cache, as after a restore from a backup")
	errSilent   = errors.New("the watch has gone silent")
)

// progress is how far the target is complete, and since when.
type progress struct {
	version string
	// resumable is false if the last list had no version. A watch then begins with an event for
	// each object, in no order, so the version of its last event says nothing.
	resumable bool

	roseAt      time.Time
	askedAt     time.Time
	behindSince time.Time // when the server was found ahead of version; zero after a rise
	ahead       string    // where it was then, or "" if it refused to say
}

func (p *progress) listed(version string) {
	*p = progress{version: version, resumable: version != "" && version != "0", roseAt: time.Now()}
}

// reach takes the version of an event or a bookmark.
func (p *progress) reach(version string) {
	if version != p.version && !older(version, p.version) {
		p.version, p.roseAt, p.behindSince = version, time.Now(), time.Time{}
	}
}

func (p *progress) isAt(version string) bool { return p.resumable && version == p.version }

// checkProgress returns nil if the watch may go on, and otherwise why it must end.
func (w *Watcher) checkProgress(ctx context.Context, s *stream) error {
	p := &w.progress
	if time.Since(p.roseAt) < bookmarkWait {
		return nil
	}
	// The reply to one of our own writes also shows that the server is ahead.
	if since := w.target.OldestPendingWrite(); !since.IsZero() && time.Since(since) >= bookmarkWait {
		return errBehind
	}
	if !p.behindSince.IsZero() && time.Since(p.behindSince) >= bookmarkWait && time.Since(p.roseAt) >= askInterval+bookmarkWait {
		if w.sendsNoBookmarks(ctx) && time.Since(p.roseAt) < bareDeadline {
			return nil
		}
		return errBehind
	}
	if time.Since(p.roseAt) < askInterval || time.Since(p.askedAt) < askInterval {
		return nil
	}
	return w.compareVersions(ctx, s)
}

// compareVersions asks the server for its version. It returns nil if the watch may go on.
func (w *Watcher) compareVersions(ctx context.Context, s *stream) error {
	p := &w.progress
	p.askedAt = time.Now()
	version, err := w.askVersion(ctx)
	switch {
	case err != nil && apiCode(err) == 0 && !isBusy(err):
		return unansweredError{err}
	case older(version, p.version):
		return errRestored
	case p.isAt(version):
		return nil
	}
	// The server is ahead, or has refused to say. A list will tell, unless the watch does first.
	if p.behindSince.IsZero() {
		p.behindSince, p.ahead = time.Now(), version
	}
	// Perhaps only this connection is dead, which is no failure to report. If the kind has had no
	// bookmark yet, that is unknown, and the next watch is a short one that will tell.
	if w.isDead(s) || w.bookmarks == bookmarksUnknown && time.Since(s.heardAt) >= bookmarkWait {
		return errSilent
	}
	return nil
}

// askVersion returns the version at which the server is now.
func (w *Watcher) askVersion(ctx context.Context) (string, error) {
	return w.versionOfList(ctx, metav1.ListOptions{Limit: 1})
}

func (w *Watcher) versionOfList(ctx context.Context, opts metav1.ListOptions) (string, error) {
	page, err := w.fetchPage(ctx, opts, askTimeout)
	if err != nil {
		return "", err
	}
	list, err := meta.ListAccessor(page)
	if err != nil {
		return "", err
	}
	return list.GetResourceVersion(), nil
}

// older reports whether version a is known to come before b.
func older(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return err == nil && order < 0
}
