package webhook

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/internal/panics"
	"github.com/setpoint/setpoint/webhook/internal/route"
	"github.com/setpoint/setpoint/webhook/internal/wire"
)

const (
	// stopGrace is the time that requests under way get at a stop. A review takes milliseconds.
	stopGrace = 2 * time.Second
	// drainTime is the first part of stopGrace, in which idle connections stay open.
	drainTime = time.Second
)

// serve answers requests until ctx ends, and then stops gracefully.
func (s *Server) serve(ctx context.Context, listener net.Listener) error {
	// Requests get a context that outlives ctx, so that those under way can finish.
	requests, abandon := context.WithCancel(route.With(context.WithoutCancel(ctx), route.Route[Result]{OnReview: s.onReview(ctx)}))
	defer abandon()
	var open sync.Map // from each connection to its http.ConnState
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if s.stopped.Load() {
				w.Header().Set("Connection", "close")
			}
			s.mux.ServeHTTP(w, r)
		}),
		TLSConfig:         &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: s.certs().GetCertificate},
		Protocols:         new(http.Protocols),
		ReadHeaderTimeout: 5 * time.Second,
		ReadTimeout:       10 * time.Second,
		WriteTimeout:      30 * time.Second, // the API server waits no longer
		IdleTimeout:       2 * time.Minute,  // longer than the API server's, so that it closes first
		MaxHeaderBytes:    64 << 10,
		BaseContext:       func(net.Listener) context.Context { return requests },
		ErrorLog:          log.New(&connectionLog{klog.FromContext(ctx), wire.LogPace()}, "", 0),
		ConnState: func(conn net.Conn, state http.ConnState) {
			if state == http.StateClosed || state == http.StateHijacked {
				open.Delete(conn)
			} else {
				open.Store(conn, state)
			}
		},
	}
	server.Protocols.SetHTTP1(true) // all that an API server speaks to a Service
	served := make(chan error, 1)
	go func() { served <- server.ServeTLS(listener, "", "") }()
	select {
	case err := <-served:
		return fmt.Errorf("webhook: %w", errors.Join(err, server.Close()))
	case <-ctx.Done():
	}
	s.stopped.Store(true)
	grace, cancel := context.WithTimeout(requests, stopGrace)
	defer cancel()
	_ = listener.Close()
	err := <-served
	drain(&open)
	if server.Shutdown(grace) != nil {
		_ = server.Close()
	}
	if !errors.Is(err, net.ErrClosed) {
		return fmt.Errorf("webhook: %w", err)
	}
	return nil
}

// drain gives the clients time to use up their connections, each of which now ends with
// its next answer. Closing an idle one at once would fail a request that is just being
// sent on it. An API server does not retry that, and if it was a conversion for an update,
// one before 1.37 erases the object's managedFields.
func drain(open *sync.Map) {
	anyOpen := func() bool {
		for range open.Range {
			return true
		}
		return false
	}
	for start := time.Now(); anyOpen() && time.Since(start) < drainTime; {
		time.Sleep(drainTime / 100)
	}
	// HTTP clients dial spare connections that they may never use, and Shutdown would wait for a request on each.
	for conn, state := range open.Range {
		if state == http.StateNew {
			_ = conn.(net.Conn).Close()
		}
	}
}

// connectionLog receives net/http's error log, where a client's distrust of the
// certificate shows. Any client can cause such lines, so their rate is limited.
type connectionLog struct {
	logger klog.Logger
	pace   rate.Sometimes
}

func (c *connectionLog) Write(line []byte) (int, error) {
	text := strings.TrimSpace(string(line))
	// A TCP probe ends in EOF and a stop in ErrClosed. Neither is a failure.
	if !strings.HasSuffix(text, "EOF") && !strings.HasSuffix(text, net.ErrClosed.Error()) {
		c.pace.Do(func() { c.logger.Info("A webhook connection failed", "cause", text) })
	}
	return len(line), nil
}

// onReview returns the OnReview option in a form that cannot panic, or nil.
func (s *Server) onReview(ctx context.Context) func(Result) {
	if s.opts.OnReview == nil {
		return nil
	}
	var logOnce sync.Once
	return func(result Result) {
		err := panics.Catch(func() error { s.opts.OnReview(result); return nil })
		if p, ok := errors.AsType[*panics.Error](err); ok {
			logOnce.Do(func() {
				klog.FromContext(ctx).Error(p, "ServerOptions.OnReview panicked; logged once", "stack", p.Stack)
			})
		}
	}
}
