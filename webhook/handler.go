package webhook

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/webhook/internal/preserve"
	"github.com/setpoint/setpoint/webhook/internal/route"
	"github.com/setpoint/setpoint/webhook/internal/wire"
)

// PreserveAnnotation holds the parts of an object's spec that its present version has no
// place for. Status and other top-level fields go in "setpoint.example/preserved.v2". A
// controller that copies annotations to other objects should skip both.
//
// The format's version is in the key, so that a replica that predates a later
// format carries that annotation along instead of dropping it as corrupt.
const PreserveAnnotation = "setpoint.example/preserved.v1"

// HandlerOptions configures a [Handler]. The zero value is ready to use, and loses nothing:
// what the target version cannot hold is saved in annotations, and restored on the way back.
// That includes an explicit zero or null, and a default of the other version replaces none of it.
// A value that no converter changes also keeps its spelling, so 720h does not become 720h0m0s.
//
// The API server raises an object's generation only if something outside metadata changes in
// the version that the client writes. So if a client of an old version edits only the
// annotation, the hub's spec changes and the generation does not.
type HandlerOptions struct {
	// Lossy saves nothing. Any write through an old version, even of a label, then erases
	// the fields that this version lacks. It spares the cost of converting each object back.
	Lossy bool
	// StatusKey signs what is saved, so that an editor of the annotations cannot set the
	// status. It is at least 32 secret bytes, the same on every replica, and must never
	// change. The default is the key in the [Server]'s certificate Secret.
	//
	// With a CertDir, or on a server of your own, there is no default. A conversion that
	// would lose a status field then fails, and [NewServer] refuses such a pair of versions.
	// If the program has run with the default, give the Secret's entry signing.key here.
	StatusKey []byte
	// Manifest holds the kind's CRD, in YAML or JSON. A saved value that is not signed is
	// restored only if it passes its version's schema. Set it on a server of your own; a
	// [Server] supplies the schemas of its CRD.
	Manifest []byte
	// MaxBodyBytes limits a request. The default is 256 MiB, since a review may
	// hold a whole list. Whatever it is, one object may have 8 MiB, and all handlers of
	// a process share a memory budget of 128 MiB; a review that has to wait for that
	// longer than two seconds gets a 429, which an API server retries.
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
	kind       schema.GroupKind
	opts       HandlerOptions
	hub        *hub                // set by NewHandler
	reviewFunc ReviewFunc          // or else by NewReviewHandler
	preserver  *preserve.Preserver // for reviewFunc; nil if the handler is Lossy
	trust      preserve.Trust      // from opts
	failureLog rate.Sometimes
}

func newHandler(kind schema.GroupKind, opts HandlerOptions) (*Handler, error) {
	switch {
	case kind.Group == "" || kind.Kind == "":
		return nil, fmt.Errorf("webhook: a custom resource needs a group and a kind, got %q", kind)
	case opts.MaxBodyBytes < 0:
		return nil, errors.New("webhook: MaxBodyBytes is negative")
	}
	opts.MaxBodyBytes = cmp.Or(opts.MaxBodyBytes, 256<<20)
	trust, err := opts.trust(kind)
	if err != nil {
		return nil, fmt.Errorf("webhook: %w", err)
	}
	return &Handler{kind: kind, opts: opts, trust: trust, failureLog: wire.LogPace()}, nil
}

// ServeHTTP answers one review. A failed conversion is a 200 that holds a
// Failure, as the protocol requires; a request that is no review gets a 4xx.
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	start := time.Now()
	var answer []byte
	var result Result
	if body, err := wire.Read(w, r, h.opts.MaxBodyBytes); err != nil {
		result = refused(err)
	} else {
		defer body.Release()
		answer, result = h.review(r.Context(), body)
	}
	result.Kind, result.Duration = h.kind, time.Since(start)
	h.report(r.Context(), result)
	if result.Code != http.StatusOK {
		wire.Refuse(w, result.Err)
		return
	}
	wire.Answer(w, answer)
}

func refused(err error) Result { return Result{Code: wire.Code(err), Err: err} }

// review measures the request, claims the memory that it will take, and converts it.
func (h *Handler) review(ctx context.Context, body *wire.Body) (answer []byte, _ Result) {
	req, err := wire.ParseRequest(body.Data)
	if err != nil {
		return nil, refused(err)
	}
	if req.OverLimit != nil {
		err = fmt.Errorf("cannot convert to %.320s: %w", req.DesiredAPIVersion, req.OverLimit)
		return wire.Failure(req.UID, err), Result{Code: http.StatusOK, Objects: req.Count, Err: err}
	}
	// A hub decodes one object at a time, and a ReviewFunc is given all at once.
	convert, decoded := h.convertEach, req.LargestCost
	if h.hub == nil {
		convert, decoded = h.convertTogether, req.TotalCost
	}
	answerSize := len(body.Data) + len(body.Data)/8
	if err := body.Reserve(ctx, decoded+int64(answerSize)); err != nil {
		return nil, refused(err)
	}
	response := wire.NewResponse(slices.Grow(body.AnswerRoom(), answerSize), req.UID)
	if err := convert(ctx, req, response); err != nil {
		return wire.Failure(req.UID, err), Result{Code: http.StatusOK, Objects: req.Count, Err: err}
	}
	return response.Finish(), Result{Code: http.StatusOK, Objects: req.Count}
}

// checkKind refuses an object, or a desired version, that is not of this handler's kind.
func (h *Handler) checkKind(o wire.Object, desired string) error {
	inGroup := func(apiVersion string) bool {
		gv, err := schema.ParseGroupVersion(apiVersion)
		return err == nil && gv.Group == h.kind.Group && gv.Version != ""
	}
	if o.Kind != h.kind.Kind || !inGroup(o.APIVersion) || !inGroup(desired) {
		return failure(o, desired, fmt.Errorf("this handler converts only %v", h.kind))
	}
	return nil
}

// report logs a failure, and calls the OnReview hooks.
func (h *Handler) report(ctx context.Context, result Result) {
	if result.Err != nil {
		values := []any{"kind", h.kind.String(), "code", result.Code}
		if p, ok := errors.AsType[*wire.PanicError](result.Err); ok {
			values, result.Panicked = append(values, "stack", p.Stack), true
		}
		h.failureLog.Do(func() {
			klog.FromContext(ctx).Error(errors.New(wire.Message(result.Err)), "Conversion request failed", values...)
		})
	}
	if h.opts.OnReview != nil {
		h.opts.OnReview(result)
	}
	if onReview := route.From[Result](ctx).OnReview; onReview != nil { // the server's
		onReview(result)
	}
}

// failure names the object and both versions.
func failure(o wire.Object, desired string, err error) error {
	return fmt.Errorf("cannot convert %v from %.320s to %.320s: %w", o, o.APIVersion, desired, blameConverter(err))
}

// blameConverter says whose panic it was, if err is one.
func blameConverter(err error) error {
	if p, ok := err.(*wire.PanicError); ok { //nolint:errorlint // an error that wraps one says so itself
		return fmt.Errorf("the converter %w", p)
	}
	return err
}
