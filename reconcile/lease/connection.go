package lease

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"
)

// useOwnConnections makes a client built from config dial for itself, and give up
// connections that have stopped answering. It returns a function that closes them all.
//
// HTTP/2 sends every request, retries too, over one connection. If a firewall or a
// load balancer drops that connection without a word, client-go takes 45 seconds to
// notice, which is three times as long as a Lease lasts by default.
func useOwnConnections(config *rest.Config) (closeAll func()) {
	dial := config.Dial
	if dial == nil {
		dial = (&net.Dialer{Timeout: 30 * time.Second, KeepAlive: 30 * time.Second}).DialContext
	}
	// client-go shares a transport between clients, unless one has a Dial function.
	// So closing these connections cuts no request of a controller.
	dialer := connrotation.NewDialer(dial)
	config.Dial = dialer.DialContext
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return &redialer{next: next, closeAll: dialer.CloseAll}
	})
	return dialer.CloseAll
}

// A redialer closes the connections when a request has timed out, and no other
// request was answered in the meantime. One slow request among many is no sign of
// a dead connection.
type redialer struct {
	next     http.RoundTripper
	closeAll func()
	progress atomic.Uint64 // rises with each answer, and with each new start
}

func (r *redialer) RoundTrip(req *http.Request) (*http.Response, error) {
	before := r.progress.Load()
	resp, err := r.next.RoundTrip(req)
	switch {
	case err == nil:
		r.progress.Add(1)
	case errors.Is(context.Cause(req.Context()), context.DeadlineExceeded):
		// Requests that time out together must not close each other's new connection.
		first := r.progress.CompareAndSwap(before, before+1)
		if first {
			r.closeAll()
		}
	}
	return resp, err
}

// WrappedRoundTripper lets client-go reach the transport underneath.
func (r *redialer) WrappedRoundTripper() http.RoundTripper { return r.next }
