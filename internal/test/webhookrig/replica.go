// Package webhookrig runs webhook servers in end-to-end tests, on loopback.
package webhookrig

import (
	"context"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/ktesting"

	"github.com/setpoint/setpoint/webhook"
)

// A Replica is a running server, with its log and its requests to the API server.
type Replica struct {
	*webhook.Server
	Stop func() // the end of the test calls it too
	Log  ktesting.Buffer

	mu       sync.Mutex
	requests []string
}

// RoundTripper adapts a function to http.RoundTripper.
type RoundTripper func(*http.Request) (*http.Response, error)

// RoundTrip calls f.
func (f RoundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// Launch runs a server, and does not wait for it to be ready.
func Launch(t *testing.T, config *rest.Config, opts webhook.ServerOptions) *Replica {
	r, ctx := build(t, config, opts)
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan error, 1)
	go func() { done <- r.Run(ctx) }()
	r.Stop = sync.OnceFunc(func() { cancel(); assert.NoError(t, <-done) })
	t.Cleanup(r.Stop)
	return r
}

// Refused runs a server that must fail with [webhook.ErrNotOwned] and write nothing. It returns the error.
func Refused(t *testing.T, config *rest.Config, opts webhook.ServerOptions) error {
	t.Helper()
	r, ctx := build(t, config, opts)
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	go func() {
		select {
		case <-r.Ready():
			cancel()
		case <-ctx.Done():
		}
	}()
	err := r.Run(ctx)
	require.ErrorIs(t, err, webhook.ErrNotOwned)
	assert.Equal(t, r.Sent("GET "), r.Sent(""))
	return err
}

// build returns a replica, and the context that fills its log.
func build(t *testing.T, config *rest.Config, opts webhook.ServerOptions) (*Replica, context.Context) {
	r := &Replica{}
	config = rest.CopyConfig(config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return RoundTripper(func(req *http.Request) (*http.Response, error) {
			r.mu.Lock()
			r.requests = append(r.requests, req.Method+" "+req.URL.RequestURI())
			r.mu.Unlock()
			return next.RoundTrip(req)
		})
	})
	var err error
	r.Server, err = webhook.NewServer(dynamic.NewForConfigOrDie(config), opts)
	require.NoError(t, err)
	logger := ktesting.NewLogger(t, ktesting.NewConfig(ktesting.BufferLogs(true), ktesting.Verbosity(0)))
	r.Log = logger.GetSink().(ktesting.Underlier).GetBuffer()
	return r, klog.NewContext(context.Background(), logger)
}

// AwaitReady fails the test if the server is not ready within a minute. It returns r.
func (r *Replica) AwaitReady(t *testing.T) *Replica {
	t.Helper()
	select {
	case <-r.Ready():
	case <-time.After(time.Minute):
		t.Fatalf("not ready: %v", r.Check())
	}
	return r
}

// Sent returns the requests to the API server, as "METHOD URI", that contain the text.
func (r *Replica) Sent(text string) []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.requests), func(s string) bool { return !strings.Contains(s, text) })
}

// FreeAddr is for a server that must come back on the same port.
func FreeAddr(t *testing.T) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer l.Close()
	return l.Addr().String()
}
