package server

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/applyconfigurations"
	"k8s.io/client-go/kubernetes/scheme"
)

// builtInSchemas take a noticeable time to parse. That is why an object's fields
// are tracked only from its first apply, and a test without one never pays.
var builtInSchemas = sync.OnceValue(func() managedfields.TypeConverter {
	return applyconfigurations.NewTypeConverter(scheme.Scheme)
})

// apply is server-side apply. old is nil if the object does not exist.
func (s *Server) apply(t *table, req Request, old *Object) (*Object, error) {
	if req.Manager == "" {
		return nil, apierrors.NewInvalid(schema.GroupKind{Group: "meta.k8s.io", Kind: "PatchOptions"}, "", field.ErrorList{
			field.Required(field.NewPath("fieldManager"), "is required for apply patch"),
		})
	}
	applied := &Object{}
	if err := yaml.Unmarshal(req.Body, &applied.Object); err != nil {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("the patch is malformed: %v", err))
	}
	if applied.GetName() != req.Key.Name {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("the object is named %q, but the request is for %q", applied.GetName(), req.Key.Name))
	}
	if t.Status { // a manager cannot own what this endpoint cannot write
		maps.DeleteFunc(applied.Object, func(name string, _ any) bool {
			return name != "apiVersion" && name != "kind" && name != "metadata" && (name == "status") != (req.Subresource == "status")
		})
	}
	manager, err := t.fieldManager(req.Subresource)
	if err != nil {
		return nil, err
	}
	merged, err := manager.Apply(cmp.Or(old, blank(t.GVK())).DeepCopy(), applied, req.Manager, req.Force)
	if status := apierrors.APIStatus(nil); err != nil && !errors.As(err, &status) {
		err = failure(http.StatusInternalServerError, metav1.StatusReasonUnknown, "%v", err) // such as a field that the kind lacks
	}
	if err != nil {
		return nil, err
	}
	data, err := merged.(*Object).MarshalJSON()
	if err != nil {
		return nil, err
	}
	if old == nil {
		return s.create(t, req, data)
	}
	return s.update(t, req, old, data)
}

// recordManager gives the writer the fields that it changed.
func (t *table) recordManager(req Request, old, obj *Object) (*Object, error) {
	if req.PatchType == types.ApplyPatchType || len(old.GetManagedFields()) == 0 {
		return obj, nil
	}
	manager, err := t.fieldManager(req.Subresource)
	if err != nil {
		return nil, err
	}
	return manager.UpdateNoErrors(old.DeepCopy(), obj, cmp.Or(req.Manager, "reconciletest")).(*Object), nil
}

func (t *table) fieldManager(subresource string) (*managedfields.FieldManager, error) {
	schemas := managedfields.NewDeducedTypeConverter()
	if !t.Custom() {
		schemas = builtInSchemas()
	}
	return managedfields.NewDefaultCRDFieldManager(schemas, oneVersion{}, oneVersion{}, oneVersion{}, t.GVK(), t.GVR.GroupVersion(), subresource, nil)
}

func blank(gvk schema.GroupVersionKind) *Object {
	obj := &Object{}
	obj.SetGroupVersionKind(gvk)
	return obj
}

// oneVersion is the scheme of a kind with no defaults and nothing to convert to.
type oneVersion struct{}

func (oneVersion) New(gvk schema.GroupVersionKind) (runtime.Object, error) { return blank(gvk), nil }

func (oneVersion) Default(runtime.Object) {}

func (oneVersion) Convert(_, _, _ any) error { return errors.ErrUnsupported }

func (oneVersion) ConvertToVersion(in runtime.Object, _ runtime.GroupVersioner) (runtime.Object, error) {
	return in, nil
}

func (oneVersion) ConvertFieldLabel(_ schema.GroupVersionKind, label, value string) (string, string, error) {
	return label, value, nil
}
