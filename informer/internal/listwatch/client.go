package listwatch

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http/httptrace"
	"path"
	"reflect"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/features"
	"k8s.io/client-go/util/watchlist"

	"github.com/setpoint/setpoint/internal/chans"
	"github.com/setpoint/setpoint/internal/served"
)

// client-go puts no deadline on a list or a watch, and sleeps inside the call for as
// long as a Retry-After says. So a request that is still out after slowRequest is
// reported as a failure. A page is given up only later, since it may be large and still arrive.
const (
	slowOpen    = 10 * time.Second // of a watch; worth a look, but no failure yet
	slowRequest = 20 * time.Second
	pageTimeout = 90 * time.Second // a server gives up after 60 seconds by default

	// MaxWatchLifetime bounds the random time after which the server is asked to end each watch,
	// as client-go does, so that watches spread again over servers that have come back.
	MaxWatchLifetime = 10 * time.Minute
	// While watches are known to miss changes, each asks for shortLifetime. On an idle kind, an
	// end that comes on time is the only sign that they work again.
	shortLifetime = 30 * time.Second

	// A watch has ended on time if it was less than this early, or late.
	clockDrift, endTolerance = time.Second, 5 * time.Second
)

var errPaused = errors.New("the server answered but gave no result: it is slow, or asks for a pause (429 Too Many Requests, or 5xx, with Retry-After)")

// An unansweredError says that the server cannot be reached, although a watch seems open.
type unansweredError struct{ error }

func (e unansweredError) Unwrap() error { return e.error }

// A lister is a Client, and what has been found out about it.
type lister struct {
	Client

	inMemory bool // it is a stock fake, which has no connection to lose
	fake     bool // it is that, or says that it is a fake: it may ignore timeouts and versions
	streams  bool // a streaming list is worth trying
}

// newLister wraps the client for one namespace, and finds out once what kind of client it
// is.
func newLister(client Client) lister {
	// Only a whole fake clientset admits to being one, so its parts are known by their package.
	t := reflect.TypeOf(client.Original)
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	l := lister{Client: client, inMemory: path.Base(t.PkgPath()) == "fake"}
	l.fake = l.inMemory || watchlist.DoesClientNotSupportWatchListSemantics(client.Original)
	l.streams = !l.fake && features.FeatureGates().Enabled(features.WatchListClient)
	return l
}

// fetchPage makes one list request, with the informer's selectors and a deadline.
func (w *Watcher) fetchPage(ctx context.Context, opts metav1.ListOptions, timeout time.Duration) (runtime.Object, error) {
	opts.LabelSelector, opts.FieldSelector = w.config.LabelSelector, w.config.FieldSelector
	var gotBytes, timedOut atomic.Bool
	whySlow := func(waited time.Duration) error {
		if gotBytes.Load() {
			return errPaused
		}
		return fmt.Errorf("timeout: no answer from the server within %v", waited)
	}
	requestCtx, cancel := noteFirstByte(ctx, &gotBytes)
	defer cancel()
	defer time.AfterFunc(slowRequest, func() { w.fail(ctx, "list", whySlow(slowRequest), watchOpened) }).Stop()
	defer time.AfterFunc(timeout, func() { timedOut.Store(true); cancel() }).Stop()

	page, err := w.client.List(requestCtx, opts)
	if w.config.Optional {
		err = served.ExplainGenerated(requestCtx, w.client.Original, w.config.Type, err)
	}
	if err != nil && timedOut.Load() {
		err = whySlow(timeout)
	}
	return page, err
}

// A stream is one watch request. It opens on a goroutine of its own, so that the watcher can
// go on judging the server while a proxy holds the answer back.
type stream struct {
	answered chan struct{} // closed when events or err is set
	events   watch.Interface
	err      error
	gotBytes atomic.Bool
	cancel   func()

	endsAt    time.Time // when the server was asked to end it
	heardAt   time.Time // its last event, or else its start
	delivered bool
}

// startWatch begins a watch, which the caller must stop. It asks for bookmarks, which keep the
// version fresh on a quiet kind.
func (w *Watcher) startWatch(ctx context.Context, opts metav1.ListOptions) *stream {
	lifetime := w.nextLifetime(opts.SendInitialEvents != nil).Truncate(time.Second)
	opts.LabelSelector, opts.FieldSelector = w.config.LabelSelector, w.config.FieldSelector
	opts.AllowWatchBookmarks, opts.TimeoutSeconds = true, new(int64(lifetime.Seconds()))

	s := &stream{answered: make(chan struct{}), heardAt: time.Now(), endsAt: time.Now().Add(lifetime)}
	ctx, s.cancel = noteFirstByte(ctx, &s.gotBytes)
	go func() {
		defer close(s.answered)
		s.events, s.err = w.client.Watch(ctx, opts)
		// When the connection closes before any answer, client-go returns this and no error.
		if s.err == nil && reflect.TypeOf(s.events) == reflect.TypeOf(watch.NewEmptyWatch()) {
			s.err = errClosedAtOnce
		}
	}()
	return s
}

// nextLifetime returns when the server is to end a watch. Where nothing else would show in time
// that the watch works, that is sooner than usual.
func (w *Watcher) nextLifetime(isList bool) time.Duration {
	switch {
	case w.health.awaits(watchDelivered) && !isList:
		return shortLifetime
	case w.bookmarks == bookmarksNone:
		return bareLifetime + rand.N(bareJitter)
	case w.bookmarks == bookmarksUnknown && !w.progress.behindSince.IsZero() && !isList:
		return askInterval // it may turn out to have none
	}
	return MaxWatchLifetime/2 + rand.N(MaxWatchLifetime/2)
}

func (s *stream) stop() {
	if !chans.Closed(s.answered) {
		s.cancel()
		<-s.answered
	}
	// An open watch is stopped first. client-go would log the cancellation as an error in the stream.
	if s.err == nil {
		s.events.Stop()
	}
	s.cancel()
}

// noteFirstByte returns the context for a request. client-go hides its own retries inside a
// call, so whether any byte came back is the only way to tell a server that asks for a
// pause from one that does not answer.
func noteFirstByte(ctx context.Context, gotBytes *atomic.Bool) (context.Context, context.CancelFunc) {
	return context.WithCancel(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GotFirstResponseByte: func() { gotBytes.Store(true) },
	}))
}
