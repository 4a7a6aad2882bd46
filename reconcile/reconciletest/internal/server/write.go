package server

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
)

func (s *Server) create(t *table, req Request, body []byte) (*Object, error) {
	obj, err := t.decode(body, req.Key.Namespace)
	if err != nil {
		return nil, err
	}
	if obj.GetResourceVersion() != "" {
		return nil, failure(http.StatusInternalServerError, metav1.StatusReasonUnknown, "resourceVersion should not be set on objects to be created")
	}
	if prefix := obj.GetGenerateName(); obj.GetName() == "" && prefix != "" {
		obj.SetName(t.generateName(req.Key.Namespace, prefix))
	}
	key := cache.MetaObjectToName(obj)
	id := t.draw("uid " + key.String())
	obj.SetUID(types.UID(fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:16])))
	obj.SetCreationTimestamp(metav1.Now())
	obj.SetDeletionTimestamp(nil)
	obj.SetDeletionGracePeriodSeconds(nil)
	if t.generation {
		obj.SetGeneration(1)
	}
	if t.Status && !req.KeepStatus && (t.Custom() || t.Kind != "Node") { // a kubelet registers its Node with a status
		if err := t.clearStatus(obj); err != nil {
			return nil, err
		}
	}
	if err := t.validate(obj, nil); err != nil {
		return nil, err
	}
	if t.objects[key] != nil {
		return nil, apierrors.NewAlreadyExists(t.groupResource(), key.Name)
	}
	return obj, s.commit(t, req, nil, obj)
}

func (t *table) clearStatus(obj *Object) error {
	delete(obj.Object, "status")
	if t.Custom() {
		return nil
	}
	empty, err := runtime.DefaultUnstructuredConverter.ToUnstructured(t.newTyped())
	copyStatus(obj, &Object{Object: empty})
	return err
}

// draw returns bytes that look random, but depend only on the seed and on how
// often it has been used: a rerun of a scenario gets the same names and UIDs.
func (t *table) draw(seed string) [sha256.Size]byte {
	t.draws[seed]++
	return sha256.Sum256(fmt.Appendf(nil, "%s %s %d", t.GVR, seed, t.draws[seed]))
}

func (t *table) generateName(namespace, prefix string) string {
	const letters, suffix, longest = "bcdfghjklmnpqrstvwxz2456789", 5, 63
	for {
		name := []byte(prefix[:min(len(prefix), longest-suffix)])
		random := t.draw("name " + namespace + "/" + prefix)
		for _, b := range random[:suffix] {
			name = append(name, letters[int(b)%len(letters)])
		}
		if t.objects[cache.NewObjectName(namespace, string(name))] == nil {
			return string(name)
		}
	}
}

func (s *Server) update(t *table, req Request, old *Object, body []byte) (*Object, error) {
	obj, err := t.decode(body, req.Key.Namespace)
	if err != nil {
		return nil, err
	}
	if err := t.checkIdentity(req, old, obj); err != nil {
		return nil, err
	}
	switch {
	case req.Subresource == "status":
		sent := obj
		obj = old.DeepCopy()
		copyStatus(obj, sent)
		if req.PatchType == types.ApplyPatchType {
			obj.SetManagedFields(sent.GetManagedFields())
		}
	case t.Status:
		copyStatus(obj, old)
	}
	t.keepServerFields(old, obj)
	if obj, err = t.recordManager(req, old, obj); err != nil {
		return nil, err
	}
	if err := t.validate(obj, old); err != nil {
		return nil, err
	}
	switch {
	case old.GetDeletionTimestamp() != nil && len(obj.GetFinalizers()) == 0:
		// The update is never stored, so the reply keeps the old resourceVersion.
		return obj, s.commit(t, req, old, nil)
	case reflect.DeepEqual(old.Object, obj.Object):
		return old, nil
	}
	return obj, s.commit(t, req, old, obj)
}

// checkIdentity makes sure that the writer meant this object, in this version.
func (t *table) checkIdentity(req Request, old, obj *Object) error {
	name, version := old.GetName(), obj.GetResourceVersion()
	switch {
	case obj.GetName() != name:
		return apierrors.NewBadRequest(fmt.Sprintf("the object is named %q, but the request is for %q", obj.GetName(), name))
	case req.Verb == "update" && obj.GetUID() != "" && obj.GetUID() != old.GetUID():
		return t.preconditionFailed(name, "UID", string(obj.GetUID()), string(old.GetUID()))
	case req.Verb == "update" && version == "" && t.Custom():
		return apierrors.NewInvalid(t.GVK().GroupKind(), name, field.ErrorList{
			field.Invalid(field.NewPath("metadata", "resourceVersion"), version, "must be specified for an update"),
		})
	case version != "" && version != old.GetResourceVersion():
		return apierrors.NewConflict(t.groupResource(), name, errors.New("the object has been modified since it was read"))
	}
	return nil
}

func (t *table) preconditionFailed(name, what, want, have string) error {
	return apierrors.NewConflict(t.groupResource(), name, fmt.Errorf("precondition failed: the request has %s %s, and the object %s", what, want, have))
}

// keepServerFields sets the metadata that a client cannot.
func (t *table) keepServerFields(old, obj *Object) {
	obj.SetResourceVersion(old.GetResourceVersion())
	obj.SetCreationTimestamp(old.GetCreationTimestamp())
	obj.SetGeneration(old.GetGeneration())
	if obj.GetUID() == "" {
		obj.SetUID(old.GetUID())
	}
	if old.GetDeletionTimestamp() != nil {
		obj.SetDeletionTimestamp(old.GetDeletionTimestamp())
		obj.SetDeletionGracePeriodSeconds(old.GetDeletionGracePeriodSeconds())
	}
	if t.generation && !reflect.DeepEqual(t.desired(old), t.desired(obj)) {
		obj.SetGeneration(old.GetGeneration() + 1)
	}
}

// desired is the part of an object whose change begins a new generation.
func (t *table) desired(obj *Object) map[string]any {
	fields := maps.Clone(obj.Object)
	delete(fields, "metadata")
	if t.Status {
		delete(fields, "status")
	}
	if !t.Custom() && t.Kind == "Deployment" { // its annotations are copied to its ReplicaSets
		fields["metadata"] = obj.GetAnnotations()
	}
	return fields
}

func copyStatus(to, from *Object) {
	delete(to.Object, "status")
	if status, ok := from.Object["status"]; ok {
		to.Object["status"] = status
	}
}

func (s *Server) delete(t *table, req Request, old *Object) error {
	if p := req.Preconditions; p != nil {
		if p.UID != nil && *p.UID != old.GetUID() {
			return t.preconditionFailed(old.GetName(), "UID", string(*p.UID), string(old.GetUID()))
		}
		if p.ResourceVersion != nil && *p.ResourceVersion != old.GetResourceVersion() {
			return t.preconditionFailed(old.GetName(), "resourceVersion", *p.ResourceVersion, old.GetResourceVersion())
		}
	}
	if len(old.GetFinalizers()) == 0 {
		return s.commit(t, req, old, nil)
	}
	if old.GetDeletionTimestamp() != nil {
		return nil
	}
	obj := old.DeepCopy()
	obj.SetDeletionTimestamp(ptr.To(metav1.Now()))
	obj.SetDeletionGracePeriodSeconds(ptr.To[int64](0))
	if generation := obj.GetGeneration(); generation > 0 {
		obj.SetGeneration(generation + 1)
	}
	return s.commit(t, req, old, obj)
}

func (s *Server) deleteAll(t *table, req Request) error {
	matches, err := selector(req)
	if err != nil {
		return err
	}
	for _, obj := range t.list(matches) {
		before := s.version
		if err := s.delete(t, req, obj); err != nil {
			return err
		}
		if s.version != before {
			req.Admit = nil // it is one write, admitted once
		}
	}
	return nil
}

// commit stores a change and tells the watches. before is nil for a creation,
// and after for a removal.
func (s *Server) commit(t *table, req Request, before, after *Object) error {
	if req.DryRun {
		return nil
	}
	if req.Admit != nil {
		if err := req.Admit(); err != nil {
			return err
		}
	}
	s.version++
	if after == nil {
		delete(t.objects, cache.MetaObjectToName(before))
	} else {
		after.SetResourceVersion(strconv.FormatUint(s.version, 10))
		t.objects[cache.MetaObjectToName(after)] = after
	}
	t.log = append(t.log, change{version: s.version, at: time.Now(), before: before, after: after})
	close(t.grown)
	t.grown = make(chan struct{})
	return nil
}
