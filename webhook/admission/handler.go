package admission

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"time"

	"golang.org/x/time/rate"
	admissionv1 "k8s.io/api/admission/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/webhook"
	"github.com/setpoint/setpoint/webhook/internal/route"
	"github.com/setpoint/setpoint/webhook/internal/wire"
)

// maxBodyBytes has room for the largest new object, the largest old one, and the rest.
const maxBodyBytes = 2*wire.MaxObjectBytes + 1<<20

// A handler answers AdmissionReviews with one function. A request ends in one of three ways:
//
//   - It is refused with a 4xx, because it is no review, is too large, or finds no memory.
//   - It fails, because the function could not be run to its end. The API server gets
//     a denial, so that nothing is admitted unchecked, and the log gets the cause.
//   - The function gives its verdict. A denial is then no failure, and is not logged.
type handler[T any] struct {
	fn       func(context.Context, *Request[T]) error
	mutates  bool
	failures rate.Sometimes // paces the log, since any client can cause a failure
}

// Mutates implements route.Mutator.
func (h *handler[T]) Mutates() bool { return h.mutates }

func (h *handler[T]) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	start, ctx := time.Now(), r.Context()
	settings := route.From[webhook.Result](ctx)
	report := func(result webhook.Result) {
		result.Webhook, result.Duration = settings.Webhook, time.Since(start)
		_, result.Panicked = errors.AsType[*wire.PanicError](result.Err)
		if result.Err != nil {
			h.failures.Do(func() { logFailure(ctx, result) })
		}
		if settings.OnReview != nil && settings.Webhook != "" { // one given to Server.Handle has no name to count under
			settings.OnReview(result)
		}
	}

	body, err := wire.Read(w, r, maxBodyBytes)
	var rev *review
	if err == nil {
		defer body.Release()
		rev, err = readReview(ctx, body)
	}
	var v decision
	if err == nil {
		// Beside the function, the type's JSON methods and the error's methods are the user's code.
		err = wire.Catch(func() (err error) { v, err = h.judge(ctx, rev); return err })
	}
	if rev == nil || wire.Code(err) == http.StatusTooManyRequests {
		report(webhook.Result{Code: wire.Code(err), Err: err})
		wire.Refuse(w, err)
		return
	}

	result := webhook.Result{Code: http.StatusOK, Objects: 1, Denied: v.denial != nil, Patched: v.patch != nil}
	if err != nil {
		result.Err = fmt.Errorf("cannot admit %s: %w", rev.subject(), err)
		v = decision{denial: failureStatus(result.Err)}
	}
	report(result)
	wire.Answer(w, rev.appendAnswer(body.AnswerRoom(), v))
}

func readReview(ctx context.Context, body *wire.Body) (*review, error) {
	rev, err := splitReview(body.Data)
	if err == nil {
		if err := body.Reserve(ctx, rev.cost); err != nil {
			return nil, err
		}
		rev.body = body
		err = rev.decodeHeader()
	}
	if err != nil {
		return nil, fmt.Errorf("not an %s of admission.k8s.io/v1: %w", reviewKind, err)
	}
	return rev, nil
}

// judge runs the function. The error is a failure to do so; the function's own is in the decision.
func (h *handler[T]) judge(ctx context.Context, rev *review) (v decision, err error) {
	if h.mutates && rev.Request.Operation == admissionv1.Delete {
		return v, nil
	}
	if err := checkKind(reflect.TypeFor[T](), rev); err != nil {
		return v, err
	}
	req, unfit, err := newRequest[T](rev)
	if err != nil {
		return v, err
	}
	var before []byte
	if h.mutates {
		if before, err = encode(req.Object); err != nil {
			return v, err
		}
	}
	if err := h.fn(ctx, req); err != nil {
		return decision{denial: denialStatus(err), warnings: req.warnings}, nil
	}
	v.warnings = req.warnings
	if h.mutates {
		after, err := encode(req.Object)
		if err != nil {
			return v, err
		}
		v.patch, err = rev.textOf(ctx, makePatch(reflect.TypeFor[T](), rev.object, before, after, unfit))
		return v, err
	}
	return v, nil
}

// textOf returns the patch's JSON, once the memory budget has room for that and for the answer.
func (r *review) textOf(ctx context.Context, p patch) ([]byte, error) {
	switch size := p.size(); {
	case size > wire.MaxObjectBytes:
		return nil, unfitError{fmt.Errorf("the patch would have %d bytes in %d operations, and the limit is %d MiB", size, len(p), wire.MaxObjectBytes>>20)}
	case size > wire.SmallBody:
		if err := r.body.Reserve(ctx, r.cost+3*size); err != nil {
			return nil, err
		}
	}
	return p.text(), nil
}

// newRequest also returns the values that are zero in the request's Object because they do not fit.
func newRequest[T any](rev *review) (*Request[T], unfitValues, error) {
	from := &rev.Request
	req := &Request[T]{
		Operation: from.Operation, Kind: schema.GroupVersionKind(from.Kind), Namespace: from.Namespace, Name: from.Name,
		Subresource: from.Subresource, User: from.User, DryRun: from.DryRun,
	}
	unfit, err := req.decodeObjects(rev)
	if err != nil {
		return nil, nil, err
	}
	// A delete of a whole collection asks about each object, but leaves the name out.
	if old, ok := any(req.Old).(metav1.Object); ok && rev.old != nil && req.Name == "" {
		req.Name = old.GetName()
	}
	return req, unfit, nil
}

// An unfitError is an object that is over a limit, or that the Go type cannot hold.
type unfitError struct{ error }

func (e unfitError) Unwrap() error { return e.error }

func decode[T any](what string, data []byte, into *T) error {
	if data == nil {
		return nil
	}
	if err := wire.CheckObject(data); err != nil {
		return unfitError{fmt.Errorf("%s %w", what, err)}
	}
	if err := wire.Decode(data, into); err != nil {
		return unfitError{fmt.Errorf("%s does not fit %v: %w", what, reflect.TypeFor[T](), err)}
	}
	return nil
}

func encode[T any](object T) ([]byte, error) {
	data, err := json.Marshal(object)
	switch {
	case err != nil:
		return nil, fmt.Errorf("encoding %T: %w", object, err)
	case data[0] != '{':
		return nil, fmt.Errorf("the request's Object must encode as a JSON object, not as %.40s", data)
	}
	return data, nil
}

// denialStatus returns the status for the function's error.
func denialStatus(err error) *metav1.Status {
	status := metav1.Status{Code: http.StatusForbidden, Reason: metav1.StatusReasonForbidden}
	var apiStatus apierrors.APIStatus
	if errors.As(err, &apiStatus) {
		status = apiStatus.Status()
	}
	status.Status, status.Message = metav1.StatusFailure, err.Error()
	return &status
}

// failureStatus returns the status for a request on which the function gave no verdict.
func failureStatus(err error) *metav1.Status {
	status := &metav1.Status{Status: metav1.StatusFailure, Message: wire.Message(err), Code: http.StatusInternalServerError, Reason: metav1.StatusReasonInternalError}
	if _, ok := errors.AsType[unfitError](err); ok {
		status.Code, status.Reason = http.StatusBadRequest, metav1.StatusReasonBadRequest
	}
	return status
}

func logFailure(ctx context.Context, result webhook.Result) {
	values := []any{"webhook", result.Webhook, "code", result.Code}
	if p, ok := errors.AsType[*wire.PanicError](result.Err); ok {
		values = append(values, "stack", p.Stack)
	}
	klog.FromContext(ctx).Error(errors.New(wire.Message(result.Err)), "Admission request failed", values...)
}
