package server

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metav1validation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/yaml"
)

// apply is server-side apply. old is nil if the object does not exist.
func (s *Server) apply(st *store, req Request, old *Object) (*Object, error) {
	if errs := metav1validation.ValidatePatchOptions(&metav1.PatchOptions{FieldManager: req.Manager}, req.PatchType); len(errs) > 0 {
		return nil, apierrors.NewInvalid(metav1.SchemeGroupVersion.WithKind("PatchOptions").GroupKind(), "", errs)
	}
	merged, err := st.merge(req, old)
	if err != nil {
		return nil, err
	}
	if merged.GetName() != req.Key.Name {
		return nil, wrongName(merged, req.Key.Name)
	}
	if old == nil {
		if uid := merged.GetUID(); uid != "" {
			return nil, apierrors.NewConflict(st.groupResource(), req.Key.Name, fmt.Errorf("the request has UID %s, but there is no such object", uid))
		}
		merged.SetResourceVersion("") // unlike the UID, it does not keep the object from being created
	}
	data, err := merged.MarshalJSON()
	if err != nil {
		return nil, err
	}
	if old == nil {
		return s.create(st, req, data)
	}
	req.keepTimes = st.Custom() && hasEmptyMetadata(merged)
	return s.update(st, req, old, data)
}

// merge returns the object as an apply would leave it, with its new managedFields.
func (st *store) merge(req Request, old *Object) (*Object, error) {
	applied := &Object{}
	if err := yaml.Unmarshal(req.Body, &applied.Object); err != nil {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("the patch is malformed: %v", err))
	}
	st.dropUnwritable(req, applied)
	live, err := st.empty()
	if err != nil {
		return nil, err
	}
	if old != nil {
		live = old.DeepCopy()
	}
	if st.Status && req.Subresource == "" { // the update puts it back
		delete(live.Object, "status")
	}
	manager, err := st.fieldManager(req.Subresource, live, applied)
	if err != nil {
		return nil, err
	}
	merged, err := manager.Apply(live, applied, req.Manager, req.Force)
	if status := apierrors.APIStatus(nil); err != nil && !errors.As(err, &status) {
		err = failure(http.StatusInternalServerError, metav1.StatusReasonUnknown, "%v", err) // such as a field that the kind lacks
	}
	if err != nil {
		return nil, err
	}
	return merged.(*Object), nil
}

// dropUnwritable removes from an applied object what its request cannot write, and so cannot own.
func (st *store) dropUnwritable(req Request, applied *Object) {
	switch {
	case req.Subresource == "status":
		keepOnly(applied.Object, "apiVersion", "kind", "metadata", "status")
		keepOnly(metadataOf(applied), "name", "namespace", "uid", "resourceVersion", "managedFields")
	case st.Status:
		delete(applied.Object, "status")
	}
}

func keepOnly(fields map[string]any, names ...string) {
	maps.DeleteFunc(fields, func(name string, _ any) bool { return !slices.Contains(names, name) })
}

// hasEmptyMetadata reports whether the metadata has a field such as "labels: {}".
// A real server drops that field from a custom resource only after it has looked
// for changes. So the apply counts as a change, and its new time is stored.
func hasEmptyMetadata(obj *Object) bool {
	for _, value := range metadataOf(obj) {
		if v := reflect.ValueOf(value); (v.Kind() == reflect.Map || v.Kind() == reflect.Slice) && v.Len() == 0 {
			return true
		}
	}
	return false
}

func wrongName(obj *Object, requested string) error {
	return apierrors.NewBadRequest(fmt.Sprintf("the object is named %q, but the request is for %q", obj.GetName(), requested))
}
