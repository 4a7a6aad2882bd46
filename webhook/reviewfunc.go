package webhook

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	kjson "sigs.k8s.io/json"

	"github.com/setpoint/setpoint/webhook/internal/wire"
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
	if fn == nil {
		return nil, errors.New("webhook: the ReviewFunc is nil")
	}
	h, err := newHandler(kind, opts)
	if err != nil {
		return nil, err
	}
	h.reviewFunc = fn
	return h, nil
}

// convertTogether gives all of the request's objects to the ReviewFunc in one call.
func (h *Handler) convertTogether(ctx context.Context, req *wire.Request, response *wire.Response) error {
	desired := req.DesiredAPIVersion
	review := &Review{UID: types.UID(req.UID), DesiredAPIVersion: desired}
	var originals []wire.Object
	err := req.EachObject(func(o wire.Object) error {
		if err := h.checkKind(o, desired); err != nil {
			return err
		}
		u := &unstructured.Unstructured{}
		if err := kjson.UnmarshalCaseSensitivePreserveInts(o.AppendJSON(nil), &u.Object); err != nil {
			return failure(o, desired, err)
		}
		originals, review.Objects = append(originals, o), append(review.Objects, u)
		return nil
	})
	if err != nil || len(originals) == 0 {
		return err
	}
	err = wire.Catch(func() error { return h.reviewFunc(ctx, review) })
	if err == nil && len(review.Objects) != len(originals) {
		err = fmt.Errorf("the converter left %d objects of %d", len(review.Objects), len(originals))
	}
	switch first := originals[0]; {
	case err != nil && len(originals) == 1:
		return failure(first, desired, err)
	case err != nil: // only the ReviewFunc knows which object it was
		return fmt.Errorf("cannot convert %d objects, the first being %v of %.320s, to %.320s: %w",
			len(originals), first, first.APIVersion, desired, blameConverter(err))
	}
	for i, o := range originals {
		var converted wire.Object
		err := wire.Catch(func() (err error) { // the object may hold values with their own MarshalJSON
			converted, err = accept(o, review.Objects[i], desired)
			return err
		})
		if err != nil {
			return failure(o, desired, err)
		}
		response.Add(converted)
	}
	return nil
}

// accept checks what a ReviewFunc made of o.
func accept(o wire.Object, got *unstructured.Unstructured, desired string) (_ wire.Object, err error) {
	switch {
	case got == nil:
		return o, errors.New("the converter left a nil object")
	case got.GetAPIVersion() != desired:
		return o, fmt.Errorf("the converter left the apiVersion %q", got.GetAPIVersion())
	case got.GetKind() != o.Kind && got.GetKind() != "":
		return o, fmt.Errorf("the converter changed the kind to %q", got.GetKind())
	}
	if given := got.Object["metadata"]; given != nil {
		var meta struct {
			metav1.ObjectMeta
			ManagedFields json.RawMessage `json:"managedFields"` // not decoded, since they go back as they came
		}
		data, err := json.Marshal(given)
		if err == nil {
			err = kjson.UnmarshalCaseSensitivePreserveInts(data, &meta)
		}
		if err != nil {
			return o, fmt.Errorf("the converter left invalid metadata: %w", err)
		}
		if err := o.AcceptMeta(&meta.ObjectMeta); err != nil {
			return o, err
		}
	}
	o.APIVersion = desired
	fields := maps.Clone(got.Object)
	delete(fields, "apiVersion")
	delete(fields, "kind")
	delete(fields, "metadata")
	o.Body, err = json.Marshal(fields)
	return o, err
}
