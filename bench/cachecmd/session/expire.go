package session

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
)

const expired = `{"apiVersion":"v1","kind":"Status","status":"Failure","reason":"Expired","code":410,"message":"too old resource version"}`

// A watchBreaker forces a relist, as an outage does: it ends the watch, and says that the
// version from which the client would resume is too old.
type watchBreaker struct {
	next  http.RoundTripper
	lists atomic.Int64

	mu       sync.Mutex
	endWatch func()
	expired  bool // until the next list
}

func (b *watchBreaker) wrap(next http.RoundTripper) http.RoundTripper {
	b.next = next
	return b
}

func (b *watchBreaker) expire() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.expired = true
	b.endWatch()
}

func (b *watchBreaker) RoundTrip(r *http.Request) (*http.Response, error) {
	query := r.URL.Query()
	if query.Get("limit") == "1" { // no list: Setpoint asks for the server's version during a long one
		return b.next.RoundTrip(r)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case query.Has("sendInitialEvents") || !query.Has("watch") && !query.Has("continue"):
		b.lists.Add(1)
		b.expired = false
	case b.expired:
		return &http.Response{
			StatusCode: http.StatusGone, Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(strings.NewReader(expired)), Request: r,
		}, nil
	}
	ctx, cancel := context.WithCancel(r.Context())
	b.endWatch = cancel
	resp, err := b.next.RoundTrip(r.WithContext(ctx))
	if err == nil {
		resp.Body = endsQuietly{resp.Body, ctx}
	}
	return resp, err
}

// endsQuietly makes a cancelled watch look like one that the server has ended.
type endsQuietly struct {
	io.ReadCloser
	ctx context.Context
}

func (b endsQuietly) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if b.ctx.Err() != nil {
		return 0, io.EOF // the connection closes a moment later, and may deliver until then
	}
	return n, err
}
