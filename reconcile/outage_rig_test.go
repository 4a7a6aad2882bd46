package reconcile_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"k8s.io/client-go/rest"
)

// An outage is a way to lose the server. The zero value is a healthy one.
type outage struct {
	dial        func(context.Context) (net.Conn, error) // in place of a connection
	answer      http.HandlerFunc                        // in place of every answer
	watch       http.HandlerFunc                        // in place of every new watch
	holdHeaders bool                                    // a watch's headers go out only with its first event
	keepConns   bool                                    // open watches go silent, and are not closed
}

// pipeServer serves one ConfigMap over in-memory connections, so that real clients
// and net/http run on a virtual clock.
type pipeServer struct {
	bookmarks bool
	config    *rest.Config
	accept    chan net.Conn
	closed    chan struct{}

	mu      sync.Mutex
	version int
	changed chan struct{} // closed and replaced at each edit
	outage  outage
	outages int
	lists   []string // their limits
	conns   []net.Conn
}

func newPipeServer(t *testing.T, bookmarks bool) (*pipeServer, *rest.Config) {
	s := &pipeServer{bookmarks: bookmarks, accept: make(chan net.Conn), closed: make(chan struct{}), version: 1, changed: make(chan struct{})}
	server, transport := &http.Server{Handler: s}, &http.Transport{DialContext: s.dial}
	go func() { _ = server.Serve(s) }()
	t.Cleanup(func() {
		_ = server.Close()
		transport.CloseIdleConnections()
		time.Sleep(time.Minute) // lets dials that nobody waits for time out
	})
	s.config = &rest.Config{Host: "http://127.0.0.1:1", Transport: transport, QPS: -1}
	return s, s.config
}

func (s *pipeServer) Addr() net.Addr { return &net.TCPAddr{} }
func (s *pipeServer) Close() error   { close(s.closed); return nil }

func (s *pipeServer) Accept() (net.Conn, error) {
	select {
	case conn := <-s.accept:
		return conn, nil
	case <-s.closed:
		return nil, net.ErrClosed
	}
}

func (s *pipeServer) state() (version int, changed <-chan struct{}, now outage, outages int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.version, s.changed, s.outage, s.outages
}

func (s *pipeServer) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	if _, _, now, _ := s.state(); now.dial != nil {
		return now.dial(ctx)
	}
	client, server := net.Pipe()
	s.mu.Lock()
	s.conns = append(s.conns, server)
	s.mu.Unlock()
	select {
	case s.accept <- server:
		return client, nil
	case <-s.closed:
		return nil, net.ErrClosed
	}
}

func (s *pipeServer) begin(o outage) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.outage = o
	s.outages++
	if !o.keepConns {
		for _, conn := range s.conns {
			conn.Close()
		}
		s.conns = nil
	}
}

// mend makes new requests work. Those that hang go on hanging.
func (s *pipeServer) mend() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.outage = outage{}
}

func (s *pipeServer) edit() { s.moveBy(1) }

// moveBy changes the object's version. A restore from a backup moves it back.
func (s *pipeServer) moveBy(versions int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.version += versions
	close(s.changed)
	s.changed = make(chan struct{})
}

// takeLists returns the limit of each list since the last call.
func (s *pipeServer) takeLists() (limits []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	limits, s.lists = s.lists, nil
	return limits
}

func (s *pipeServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	version, _, now, _ := s.state()
	watching := r.URL.Query().Get("watch") == "true"
	switch {
	case now.answer != nil:
		now.answer(w, r)
	case watching && now.watch != nil:
		now.watch(w, r)
	case watching:
		s.serveWatch(w, r)
	default:
		s.mu.Lock()
		s.lists = append(s.lists, r.URL.Query().Get("limit"))
		s.mu.Unlock()
		fmt.Fprintf(w, `{%s,"metadata":{"resourceVersion":"%d"},"items":[%s]}`, typeOf(r, "List"), version, object(r, version, ""))
	}
}

func (s *pipeServer) serveWatch(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	sent, _ := strconv.Atoi(query.Get("resourceVersion"))
	seconds, _ := strconv.Atoi(query.Get("timeoutSeconds"))
	end := time.After(time.Duration(seconds) * time.Second)
	hasSent := false
	send := func(kind string, version int, more string) {
		hasSent = true
		fmt.Fprintf(w, `{"type":%q,"object":%s}`+"\n", kind, object(r, version, more))
		sent = version
	}
	version, _, _, outagesBefore := s.state()
	if query.Get("sendInitialEvents") == "true" {
		send("ADDED", version, "")
		send("BOOKMARK", version, `,"annotations":{"k8s.io/initial-events-end":"true"}`)
	}
	for bookmarkDue, over := false, false; ; {
		version, changed, now, outages := s.state()
		switch {
		case outages != outagesBefore:
			hang(w, r)
			return
		case over:
			return
		case version > sent:
			send("MODIFIED", version, "")
		case bookmarkDue && s.bookmarks:
			send("BOOKMARK", version, "")
		}
		if hasSent || !now.holdHeaders {
			w.(http.Flusher).Flush()
		}
		select {
		case <-changed:
		case <-time.After(time.Minute):
			bookmarkDue = true
		case <-end:
			over = true
		case <-r.Context().Done():
			return
		}
	}
}

func typeOf(r *http.Request, suffix string) string {
	if strings.Contains(r.Header.Get("Accept"), "PartialObjectMetadata") {
		return `"apiVersion":"meta.k8s.io/v1","kind":"PartialObjectMetadata` + suffix + `"`
	}
	return `"apiVersion":"v1","kind":"ConfigMap` + suffix + `"`
}

func object(r *http.Request, version int, more string) string {
	return fmt.Sprintf(`{%s,"metadata":{"namespace":"ns","name":"a","uid":"1","resourceVersion":"%d"%s}}`, typeOf(r, ""), version, more)
}

func statusJSON(code int) string {
	return fmt.Sprintf(`{"apiVersion":"v1","kind":"Status","status":"Failure","code":%d,"message":%q}`, code, http.StatusText(code))
}

func hang(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

func answerWith(code int, retryAfter string) outage {
	return outage{answer: func(w http.ResponseWriter, _ *http.Request) {
		if retryAfter != "" {
			w.Header().Set("Retry-After", retryAfter)
		}
		w.WriteHeader(code)
		fmt.Fprint(w, statusJSON(code))
	}}
}

func refuseDial(context.Context) (net.Conn, error) {
	return nil, &net.OpError{Op: "dial", Net: "tcp", Err: os.NewSyscallError("connect", syscall.ECONNREFUSED)}
}

func timeOutDial(context.Context) (net.Conn, error) {
	time.Sleep(30 * time.Second)
	return nil, &net.OpError{Op: "dial", Net: "tcp", Err: os.ErrDeadlineExceeded}
}

// closeUnanswered is a proxy that takes the request and has no server behind it.
func closeUnanswered(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }
