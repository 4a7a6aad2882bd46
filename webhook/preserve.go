package webhook

import (
	"context"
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
	c := crossing{from: from, to: to, converted: out}
	if c.original, err = from.normalize(ctx, o); err != nil {
		return o, err
	}
	out, losses, err := c.restoreUnlessEdited(ctx, saved[to.gvk.Version])
	if err != nil && len(saved[to.gvk.Version]) > 0 {
		// Anyone who may edit the object can write the annotation. What the Go type
		// or the converter rejects would otherwise break every reader of the kind.
		drop(err)
		out, losses, err = c.restore(ctx, nil)
	}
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
