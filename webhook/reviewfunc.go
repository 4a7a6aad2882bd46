package webhook

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	kjson "sigs.k8s.io/json"
)

// A Review is one request of the API server.
type Review struct {
	UID               types.UID
	DesiredAPIVersion string                       // group/version
	Objects           []*unstructured.Unstructured // their versions may differ
}

// A ReviewFunc converts a whole review. It edits or replaces each of
// review.Objects, keeps their order, and sets their apiVersion. An object that it
// leaves without metadata gets the original's. It must be safe for concurrent use.
type ReviewFunc func(ctx context.Context, review *Review) error

// NewReviewHandler returns a handler that gives every review of the kind to fn,
// and guards identity and metadata as [NewHandler] does.
func NewReviewHandler(kind schema.GroupKind, opts HandlerOptions, fn ReviewFunc) (*Handler, error) {
	switch {
	case fn == nil:
		return nil, errors.New("webhook: the ReviewFunc is nil")
	case opts.Preserve:
		return nil, errors.New("webhook: Preserve needs the typed converters of NewHandler")
	}
	h, err := newHandler(kind, opts)
	if err != nil {
		return nil, err
	}
	h.convert = fn.convertAll
	return h, nil
}

func (fn ReviewFunc) convertAll(ctx context.Context, req *request) error {
	if len(req.objects) == 0 {
		return nil
	}
	review := &Review{UID: types.UID(req.uid), DesiredAPIVersion: req.desired}
	for _, o := range req.objects {
		u := &unstructured.Unstructured{}
		data, err := o.appendTo(nil)
		if err == nil {
			err = kjson.UnmarshalCaseSensitivePreserveInts(data, &u.Object)
		}
		if err != nil {
			return failure(o, req.desired, err)
		}
		review.Objects = append(review.Objects, u)
	}
	err := fn.call(ctx, review)
	if err == nil && len(review.Objects) != len(req.objects) {
		err = fmt.Errorf("the converter left %d objects of %d", len(review.Objects), len(req.objects))
	}
	switch first := req.objects[0]; {
	case err != nil && len(req.objects) == 1:
		return failure(first, req.desired, err)
	case err != nil: // only fn knows which object it was
		return fmt.Errorf("cannot convert %d objects, the first being %v of %.320s, to %.320s: %w",
			len(req.objects), first, first.apiVersion, req.desired, err)
	}
	for i, o := range req.objects {
		if req.objects[i], err = accept(o, review.Objects[i], req.desired); err != nil {
			return failure(o, req.desired, err)
		}
	}
	return nil
}

func (fn ReviewFunc) call(ctx context.Context, review *Review) (err error) {
	defer catch(&err)
	return fn(ctx, review)
}

// accept checks what a ReviewFunc made of o.
func accept(o object, got *unstructured.Unstructured, desired string) (_ object, err error) {
	defer catch(&err) // got may hold values with their own MarshalJSON
	switch {
	case got == nil:
		return o, errors.New("the converter left a nil object")
	case got.GetAPIVersion() != desired:
		return o, fmt.Errorf("the converter left the apiVersion %q", got.GetAPIVersion())
	case got.GetKind() != o.kind && got.GetKind() != "":
		return o, fmt.Errorf("the converter changed the kind to %q", got.GetKind())
	}
	if given := got.Object["metadata"]; given != nil {
		var meta metadata
		data, err := json.Marshal(given)
		if err == nil {
			err = kjson.UnmarshalCaseSensitivePreserveInts(data, &meta)
		}
		if err != nil {
			return o, fmt.Errorf("the converter left invalid metadata: %w", err)
		}
		if err := o.takeMeta(&meta.ObjectMeta); err != nil {
			return o, err
		}
	}
	o.apiVersion = desired
	o.body, err = bodyOf(got.Object)
	return o, err
}
