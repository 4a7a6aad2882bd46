package reconciletest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"syscall"
	"time"

	"github.com/setpoint/setpoint/internal/panics"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/reconciletest/internal/server"
)

// Outside returns a client for a service outside the cluster, such as a cloud's API. Whatever
// its URL, a request goes to handler, in memory and on the virtual clock. So the handler may
// sleep, and the client's Timeout and the request's context work. A reply is delivered whole,
// when the handler returns. As behind a real server, the handler is called concurrently.
//
// Make the handler in the scenario, so that its state outlives a restart of the controllers.
// [Audit] makes each of their calls go wrong, in subtests that begin with name. What the
// test's own goroutine sends through the client is never made to fail.
func (h *Harness) Outside(name string, handler http.Handler) *http.Client {
	h.t.Helper()
	h.enter()
	switch {
	case !serviceName.MatchString(name):
		h.fatalf(`Outside(%q): the name must be one word of letters, digits, dots and dashes, such as "cloud"`, name)
	case h.hasResource(name) || likelyCauses[name] != "":
		h.fatalf("Outside(%q): a resource or a variation has that name, so Exempt could not tell them apart", name)
	case handler == nil:
		h.fatalf("Outside(%q) needs a handler", name)
	}
	h.services[name] = &service{h, name, handler}
	return &http.Client{Transport: h.services[name]}
}

var serviceName = regexp.MustCompile(`^[A-Za-z0-9.-]+$`)

// A service is the transport of a client from Outside.
type service struct {
	h       *Harness
	name    string
	handler http.Handler
}

// An outsideCall is a request to a service, which can be sent again.
type outsideCall struct {
	service *service
	request *http.Request // its body has been read
	body    []byte
}

// An outsideReply is what the handler answered.
type outsideReply struct {
	*http.Response
	body string
}

func (r outsideReply) succeeded() bool { return r.Response != nil && r.StatusCode/100 == 2 }

func (c outsideCall) isRead() bool {
	return c.request.Method == http.MethodGet || c.request.Method == http.MethodHead || c.request.Method == http.MethodOptions
}

func (c outsideCall) url() string { return c.service.name + " " + c.request.URL.RequestURI() }

// ref names the call's path as if it were an object, as in "cloud /buckets/web".
func (c outsideCall) ref() (ref server.Ref) {
	ref.Resource.Resource, ref.Key.Name = c.service.name, c.request.URL.Path
	return ref
}

// asWrite reads as in "cloud PUT /buckets/web".
func (c outsideCall) asWrite() Write {
	return Write{Verb: c.service.name, Resource: c.request.Method, Key: reconcile.Key{Name: c.request.URL.Path}}
}

func (s *service) RoundTrip(r *http.Request) (*http.Response, error) {
	call := outsideCall{service: s, request: r.Clone(r.Context())}
	if r.Body != nil {
		defer r.Body.Close()
		var err error
		if call.body, err = io.ReadAll(r.Body); err != nil {
			return nil, err
		}
	}
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	reply, err := s.answer(r.Context(), call)
	if err != nil {
		return nil, err
	}
	reply.Request = r
	return reply.Response, nil
}

func (s *service) answer(ctx context.Context, call outsideCall) (outsideReply, error) {
	h := s.h
	switch at := here(); {
	case h.ended.Load() || at.bubble != h.testLocation.bubble:
		return outsideReply{}, errors.New("reconciletest: " + outsideBubble)
	case at == h.testLocation:
		if h.trial.isScenario() {
			h.trial.onRead(server.Request{})
		}
		return call.send(ctx)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if p := h.newest; p != nil {
		if err := p.spendCall(call.asWrite()); err != nil {
			return outsideReply{}, err
		}
		if h.trial != nil {
			return h.trial.callOutside(ctx, p, call)
		}
	}
	return call.sendUnlocked(ctx)
}

// sendUnlocked is send for a caller that holds h.mu.
func (c outsideCall) sendUnlocked(ctx context.Context) (outsideReply, error) {
	c.service.h.mu.Unlock()
	defer c.service.h.mu.Lock()
	return c.send(ctx)
}

// send calls the handler on a goroutine of its own, so that the caller can give up on it.
func (c outsideCall) send(ctx context.Context) (outsideReply, error) {
	served, cancel := context.WithCancel(context.Background()) // the caller's values do not cross a network
	defer cancel()
	request := httptest.NewRequestWithContext(served, c.request.Method, c.request.URL.RequestURI(), bytes.NewReader(c.body))
	request.Header, request.Host = c.request.Header.Clone(), c.request.URL.Host
	if c.request.Host != "" {
		request.Host = c.request.Host
	}
	recorder, done := httptest.NewRecorder(), make(chan error, 1)
	go func() {
		defer close(done)
		done <- panics.Catch(func() error { c.service.handler.ServeHTTP(recorder, request); return nil })
	}()
	select {
	case <-ctx.Done():
		return outsideReply{}, ctx.Err()
	case err, returned := <-done:
		if err == nil && returned {
			return replyOf(recorder), nil
		}
		if p, ok := errors.AsType[*panics.Error](err); ok && p.Value != http.ErrAbortHandler.Error() {
			c.service.h.t.Errorf("reconciletest: the handler of %q panicked: %s\n\n%s", c.asWrite(), p.Value, p.Stack)
		}
		return outsideReply{}, io.ErrUnexpectedEOF // a real server closes the connection
	}
}

func replyOf(recorder *httptest.ResponseRecorder) outsideReply {
	return outsideReply{recorder.Result(), recorder.Body.String()}
}

// callOutside serves a controller's call, with the fault if this is its turn. The caller holds h.mu.
func (tr *trial) callOutside(ctx context.Context, p *process, call outsideCall) (outsideReply, error) {
	run := tr.currentRun()
	id, isNew := tr.number(call.asWrite().String(), call.request.URL.RawQuery+string(call.body), run)
	due := tr.plan.faultOf(id)
	tr.noteFault(run, due, call.asWrite(), call.ref())
	if due.isError() {
		tr.plan.mayExit = time.Now().Add(faultDuration)
	}
	switch due {
	case fails, keepsFailing:
		return refusal(http.StatusInternalServerError), nil
	case throttled:
		reply := refusal(http.StatusTooManyRequests)
		reply.Header.Set("Retry-After", "1")
		return reply, nil
	case unreachable:
		return outsideReply{}, &net.OpError{Op: "dial", Net: "tcp", Err: os.NewSyscallError("connect", syscall.ECONNREFUSED)}
	case pauseBefore:
		tr.pauseRun()
	default:
	}
	reply, err := tr.sendAndCompare(ctx, run, call)
	if isNew {
		tr.noteCall(&tr.outsideCalls, seenCall{id: id, target: call.ref(), outside: &call, succeeded: reply.succeeded()}, run)
	}
	switch due {
	case replyLost:
		return outsideReply{}, &net.OpError{Op: "read", Net: "tcp", Err: os.ErrDeadlineExceeded}
	case restart:
		p.kill()
		return outsideReply{}, errDead
	case pauseAfter:
		tr.pauseRun()
	default:
	}
	return reply, err
}

func refusal(code int) outsideReply {
	recorder := httptest.NewRecorder()
	http.Error(recorder, fmt.Sprintf("reconciletest refused this call with a %d", code), code)
	return replyOf(recorder)
}
