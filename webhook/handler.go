package webhook

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"os"
	"runtime/debug"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/webhook/internal/route"
)

// HandlerOptions configures a [Handler]. The zero value is ready to use.
type HandlerOptions struct {
	// Preserve keeps the parts of spec that the target version cannot hold in
	// [PreserveAnnotation], and restores them on the way back. It needs typed
	// converters. Restored values are not validated against the CRD's schema.
	Preserve bool
	// MaxBodyBytes limits a request. The default is 256 MiB, since a review may
	// hold a whole list.
	MaxBodyBytes int64
	// OnReview is called once for each request, from many goroutines, just before
	// the answer is sent.
	OnReview func(Result)
}

// A Result describes one answered request, for metrics.
type Result struct {
	Kind     schema.GroupKind // the handler's, whatever the request claimed
	Objects  int              // in the review
	Duration time.Duration
	Code     int   // the HTTP status: 200 for a failed conversion too, 4xx for a bad request
	Err      error // nil if every object was converted
	Panicked bool  // Err is a converter's panic

	// Webhook is the name of the admission webhook that answered, and is empty for a
	// conversion. Kind is then empty, and Err is nil if the function allowed or denied the request.
	Webhook         string
	Denied, Patched bool // the admission function's verdict
}

// A Handler answers the ConversionReview v1 requests for one kind. It logs
// through the klog logger of each request's context.
type Handler struct {
	kind     schema.GroupKind
	opts     HandlerOptions
	convert  func(ctx context.Context, req *request) error // replaces req.objects
	hub      *hub                                          // nil with a ReviewFunc
	failures rate.Sometimes
	scratch  sync.Pool // of room for a usual request and its answer
}

const scratchSize = 2 * usualLimit

func newHandler(kind schema.GroupKind, opts HandlerOptions) (*Handler, error) {
	switch {
	case kind.Group == "" || kind.Kind == "":
		return nil, fmt.Errorf("webhook: a custom resource needs a group and a kind, got %q", kind)
	case opts.MaxBodyBytes < 0:
		return nil, errors.New("webhook: MaxBodyBytes is negative")
	}
	opts.MaxBodyBytes = cmp.Or(opts.MaxBodyBytes, 256<<20)
	return &Handler{kind: kind, opts: opts, failures: sparingly(), scratch: sync.Pool{New: func() any { return new([scratchSize]byte) }}}, nil
}

// sparingly paces log lines that a client can cause at will.
func sparingly() rate.Sometimes { return rate.Sometimes{First: 10, Interval: 10 * time.Second} }

// ServeHTTP answers one review. A failed conversion is a 200 that holds a
// Failure, as the protocol requires; a request that is no review gets a 4xx.
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	start := time.Now()
	scratch := h.scratch.Get().(*[scratchSize]byte)
	defer h.scratch.Put(scratch)
	answer, result := h.answer(w, r, scratch[:0:scratchSize/2], scratch[scratchSize/2:scratchSize/2])
	if result.Err != nil {
		h.failures.Do(func() { h.logFailure(r.Context(), result) })
	}
	result.Kind, result.Duration = h.kind, time.Since(start)
	_, result.Panicked = errors.AsType[*panicError](result.Err)
	if h.opts.OnReview != nil {
		h.opts.OnReview(result)
	}
	if onReview := route.From[Result](r.Context()).OnReview; onReview != nil {
		onReview(result)
	}
	if result.Code != http.StatusOK {
		http.Error(w, message(result.Err), result.Code)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(answer)))
	_, _ = w.Write(answer) // a client that has left cannot be told
}

// answer uses the room in the two empty buffers as far as it goes.
func (h *Handler) answer(w http.ResponseWriter, r *http.Request, in, out []byte) ([]byte, Result) {
	body, code, err := h.read(w, r, in)
	if err != nil {
		return nil, Result{Code: code, Err: err}
	}
	var req *request
	if h.hub != nil {
		req = h.hub.parseUsual(body)
	}
	if req == nil {
		req, err = parseRequest(body)
	}
	if err != nil {
		return nil, Result{Code: http.StatusBadRequest, Err: fmt.Errorf("not a %s of %s: %w", reviewKind, reviewAPIVersion, err)}
	}
	var answer []byte
	if err = h.check(req); err == nil {
		err = h.convert(r.Context(), req)
	}
	if err == nil {
		answer, err = appendSuccess(slices.Grow(out, len(body)+len(body)/8), req.uid, req.objects)
	}
	if err != nil {
		answer = appendFailure(nil, req.uid, err)
	}
	return answer, Result{Code: http.StatusOK, Objects: len(req.objects), Err: err}
}

// read returns the body, or the status code and the reason for refusing it.
func (h *Handler) read(w http.ResponseWriter, r *http.Request, room []byte) (body []byte, code int, err error) {
	if r.Method != http.MethodPost {
		w.Header().Set("Allow", http.MethodPost)
		return nil, http.StatusMethodNotAllowed, fmt.Errorf("the method must be POST, not %s", r.Method)
	}
	if given := r.Header.Get("Content-Type"); given != "application/json" {
		if media, _, _ := mime.ParseMediaType(given); media != "application/json" {
			return nil, http.StatusUnsupportedMediaType, fmt.Errorf("the Content-Type must be application/json, not %q", given)
		}
	}
	switch limit := h.opts.MaxBodyBytes; {
	case r.ContentLength > limit:
		err = &http.MaxBytesError{Limit: limit}
	case r.ContentLength > 0 && r.ContentLength < int64(cap(room)): // a larger claim earns no memory in advance
		buf := bytes.NewBuffer(room)
		_, err = buf.ReadFrom(http.MaxBytesReader(w, r.Body, limit))
		body = buf.Bytes()
	case r.Body != nil:
		body, err = io.ReadAll(http.MaxBytesReader(w, r.Body, limit))
	}
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, http.StatusRequestEntityTooLarge, fmt.Errorf("the body is over the limit of %d bytes", tooLarge.Limit)
	}
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, http.StatusRequestTimeout, fmt.Errorf("timed out after %d bytes of the body", len(body))
	case err != nil:
		return nil, http.StatusBadRequest, fmt.Errorf("reading the body: %w", err)
	case len(body) == 0:
		return nil, http.StatusBadRequest, errors.New("the body is empty")
	}
	return body, http.StatusOK, nil
}

// check refuses what is not of this handler's kind.
func (h *Handler) check(req *request) error {
	if req.malformed != nil {
		return fmt.Errorf("cannot convert to %.320s: %w", req.desired, req.malformed)
	}
	ours := func(apiVersion string) bool {
		gv, err := schema.ParseGroupVersion(apiVersion)
		return err == nil && gv.Group == h.kind.Group && gv.Version != ""
	}
	i := slices.IndexFunc(req.objects, func(o object) bool {
		return o.kind != h.kind.Kind || !ours(o.apiVersion) || !ours(req.desired)
	})
	if i >= 0 {
		return failure(req.objects[i], req.desired, fmt.Errorf("this handler converts only %v", h.kind))
	}
	return nil
}

func (h *Handler) logFailure(ctx context.Context, result Result) {
	values := []any{"kind", h.kind.String(), "code", result.Code}
	if p, ok := errors.AsType[*panicError](result.Err); ok {
		values = append(values, "stack", string(p.stack))
	}
	klog.FromContext(ctx).Error(errors.New(message(result.Err)), "Conversion request failed", values...)
}

// failure names the object and both versions.
func failure(o object, desired string, err error) error {
	return fmt.Errorf("cannot convert %v from %.320s to %.320s: %w", o, o.apiVersion, desired, err)
}

type panicError struct {
	value any
	stack []byte
}

func (p *panicError) Error() string { return fmt.Sprintf("the converter panicked: %v", p.value) }

// catch, when deferred, turns a panic into *err.
func catch(err *error) {
	if value := recover(); value != nil {
		*err = &panicError{value, debug.Stack()}
	}
}
