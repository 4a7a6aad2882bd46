package webhook

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"

	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/klog/v2"
	kjson "sigs.k8s.io/json"
)

// PreserveAnnotation holds what [HandlerOptions.Preserve] saves: a JSON object
// from a version's name to the parts of its spec that were lost on leaving it.
//
// The format's version is in the key, so that a replica that predates a later
// format carries that annotation along instead of dropping it as corrupt.
const PreserveAnnotation = "setpoint.example/preserved.v1"

// hopPreserving is hop, but restores what was saved on leaving the version to,
// and saves what the version from would not get back.
func (h *hub) hopPreserving(ctx context.Context, o object, from, to *version) (object, error) {
	drop := func(err error) {
		h.corrupt.Do(func() {
			klog.FromContext(ctx).Error(errors.New(message(err)), "Dropped corrupt preserved data", "object", o.String(), "annotation", PreserveAnnotation)
		})
	}
	saved, err := takeSaved(&o)
	if err != nil {
		drop(err)
	}
	out, err := hop(ctx, o, from, to)
	if err != nil {
		return o, err
	}
	var back object
	if losses := saved[to.gvk.Version]; len(losses) > 0 {
		// Anyone who may edit the object can write the annotation. What the Go type
		// or the converter rejects would otherwise break every reader of the kind.
		restored, err := restoreInto(ctx, out, to, losses)
		if err == nil {
			back, err = hop(ctx, restored, to, from)
		}
		if err == nil {
			out = restored
		} else {
			drop(err)
			back = object{}
		}
	}
	if back.body == nil {
		if back, err = hop(ctx, out, to, from); err != nil {
			return o, fmt.Errorf("converting back, to find what to preserve: %w", err)
		}
	}
	losses, err := lost(ctx, o, back, from)
	if err != nil {
		return o, err
	}
	delete(saved, to.gvk.Version)
	delete(saved, from.gvk.Version)
	if len(losses) > 0 {
		saved[from.gvk.Version] = losses
	}
	err = putSaved(&out, saved)
	return out, err
}

// takeSaved removes the annotation from o. The map is usable even with an error.
func takeSaved(o *object) (map[string][]loss, error) {
	saved := map[string][]loss{}
	text, ok := o.meta.Annotations[PreserveAnnotation]
	if !ok {
		return saved, nil
	}
	annotations := maps.Clone(o.meta.Annotations)
	delete(annotations, PreserveAnnotation)
	o.setMeta(o.meta.Labels, annotations)

	strict, err := kjson.UnmarshalStrict([]byte(text), &saved)
	if err == nil && saved == nil {
		err = errors.New("null is not an object")
	}
	if err = errors.Join(append(strict, err)...); err != nil {
		return map[string][]loss{}, err
	}
	return saved, nil
}

func putSaved(o *object, saved map[string][]loss) error {
	if len(saved) == 0 {
		return nil
	}
	text, err := marshalPlain(saved)
	if err != nil {
		return err
	}
	annotations := map[string]string{}
	maps.Copy(annotations, o.meta.Annotations)
	annotations[PreserveAnnotation] = string(text)
	if apivalidation.ValidateAnnotationsSize(annotations) != nil {
		return fmt.Errorf("preserving what %s cannot hold takes %d bytes, which puts the annotations over their limit of 256 KiB",
			o.apiVersion, len(text))
	}
	o.setMeta(o.meta.Labels, annotations)
	return nil
}

// lost compares o's spec with what came back from a round trip.
func lost(ctx context.Context, o, back object, v *version) ([]loss, error) {
	// Only differences that the Go type can tell count: "0.5" and "500m" are one quantity.
	o, err := hop(ctx, o, v, v)
	if err != nil || bytes.Equal(o.body, back.body) {
		return nil, err
	}
	before, err := decodeBody(o)
	if err != nil {
		return nil, err
	}
	after, err := decodeBody(back)
	if err != nil {
		return nil, err
	}
	return diff(nil, []string{"spec"}, before["spec"], after["spec"]), nil
}

func restoreInto(ctx context.Context, o object, v *version, losses []loss) (object, error) {
	fields, err := decodeBody(o)
	if err != nil {
		return o, err
	}
	for i, l := range losses {
		switch {
		case len(l.Path) == 0 || l.Path[0] != "spec":
			return o, fmt.Errorf("the path %q is not in spec", l.Path)
		case i > 0 && !l.follows(losses[i-1]):
			return o, fmt.Errorf("the path %q is out of order or overlaps another", l.Path)
		}
		l.restore(fields)
	}
	if o.body, err = json.Marshal(fields); err != nil {
		return o, err
	}
	return hop(ctx, o, v, v)
}

func decodeBody(o object) (map[string]any, error) {
	var body exact
	err := body.UnmarshalJSON(o.body)
	fields, _ := body.value.(map[string]any) // a body is always an object
	if err == nil && fields["spec"] == nil {
		fields["spec"] = map[string]any{} // emptying a spec that is omitzero does not remove it
	}
	return fields, err
}
