package webhook

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	kjson "sigs.k8s.io/json"

	"github.com/setpoint/setpoint/webhook/internal/preserve"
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
// and guards identity, metadata and fields as [NewHandler] does.
//
// To learn what fn loses, the handler also calls it with reviews of one object each, at least
// once for each object and in any direction. With [HandlerOptions.Lossy] it makes no such call.
// The storage version takes the place of the hub: a field that it lacks is kept for the version
// that wrote it, and other versions do not show it.
func NewReviewHandler(kind schema.GroupKind, opts HandlerOptions, fn ReviewFunc) (*Handler, error) {
	if fn == nil {
		return nil, errors.New("webhook: the ReviewFunc is nil")
	}
	h, err := newHandler(kind, opts)
	if err != nil {
		return nil, err
	}
	h.reviewFunc = fn
	if !opts.Lossy {
		h.preserver = preserve.New(kind, "")
	}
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
		u, err := unstructuredOf(o)
		if err != nil {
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
	trust := h.trustFor(ctx)
	for i, o := range originals {
		var converted wire.Object
		err := wire.Catch(func() (err error) { // the object may hold values with their own MarshalJSON
			converted, err = accept(o, review.Objects[i], desired)
			if review.Objects[i] = nil; err == nil && h.preserver != nil && o.APIVersion != desired {
				converted, err = h.preserver.Convert(ctx, &oneByOne{h.reviewFunc, review.UID, o, converted}, trust, o, desired)
			}
			return err
		})
		if err != nil {
			return failure(o, desired, err)
		}
		response.Add(converted)
	}
	return nil
}

func unstructuredOf(o wire.Object) (*unstructured.Unstructured, error) {
	u := &unstructured.Unstructured{}
	return u, wire.Decode(o.AppendJSON(nil), &u.Object)
}

// oneByOne implements preserve.Converters with a ReviewFunc, for one object of a review.
type oneByOne struct {
	fn               ReviewFunc
	uid              types.UID
	given, converted wire.Object // by the call with the whole review, which is not repeated
}

func (*oneByOne) APIVersions() []string    { return nil }
func (*oneByOne) Type(string) reflect.Type { return nil }

func (*oneByOne) Normalize(_ context.Context, o wire.Object) ([]byte, error) { return o.Body, nil }

func (c *oneByOne) Convert(ctx context.Context, o wire.Object, apiVersion string, normalized *[]byte) (out wire.Object, err error) {
	if normalized != nil {
		*normalized = o.Body
	}
	if o.APIVersion == c.given.APIVersion && apiVersion == c.converted.APIVersion && bytes.Equal(o.Body, c.given.Body) {
		return preserve.WithoutSaved(c.converted), nil
	}
	u, err := unstructuredOf(o)
	if err != nil {
		return o, err
	}
	review := &Review{UID: c.uid, DesiredAPIVersion: apiVersion, Objects: []*unstructured.Unstructured{u}}
	err = wire.Catch(func() error {
		if err := c.fn(ctx, review); err != nil {
			return err
		}
		if len(review.Objects) != 1 {
			return fmt.Errorf("the converter left %d objects of 1", len(review.Objects))
		}
		out, err = accept(o, review.Objects[0], apiVersion)
		return err
	})
	return out, err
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
