package server

import (
	"cmp"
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
)

func (s *Server) create(st *store, req Request, body []byte) (*Object, error) {
	obj, err := st.decode(req, body)
	if err != nil {
		return nil, err
	}
	if obj.GetResourceVersion() != "" {
		return nil, failure(http.StatusInternalServerError, metav1.StatusReasonUnknown, "resourceVersion should not be set on objects to be created")
	}
	if prefix := obj.GetGenerateName(); obj.GetName() == "" && prefix != "" {
		obj.SetName(st.generateName(req, prefix))
	}
	key := cache.MetaObjectToName(obj)
	if !req.KeepUID {
		id := st.pseudoRandom(req, "uid "+key.String())
		obj.SetUID(types.UID(fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:16])))
	}
	obj.SetCreationTimestamp(metav1.Now())
	obj.SetDeletionTimestamp(nil)
	obj.SetDeletionGracePeriodSeconds(nil)
	if st.generation {
		obj.SetGeneration(1)
	}
	empty, err := st.empty()
	if err != nil {
		return nil, err
	}
	if req.KeepStatus && st.hasUnsetStatus(obj) {
		req.KeepStatus = false
	}
	if st.Status && !req.KeepStatus && (st.Custom() || st.Kind != "Node") { // a kubelet registers its Node with a status
		st.copyStatus(obj, empty)
	}
	if !req.isApply() {
		st.recordCreator(req, empty, obj)
	}
	if err := st.allocate(body, nil, obj); err != nil {
		return nil, err
	}
	if err := s.checkWrite(st, req, nil, obj); err != nil {
		return nil, err
	}
	if st.objects[key] != nil {
		return nil, apierrors.NewAlreadyExists(st.groupResource(), key.Name)
	}
	return obj, s.commit(st, req, nil, obj)
}

// checkWrite validates an object that is about to be stored, and then asks for the
// rights that depend on its content. old is nil for a creation.
func (s *Server) checkWrite(st *store, req Request, old, obj *Object) error {
	if err := st.validate(obj, old); err != nil {
		return err
	}
	return s.authorizeContent(req, old, obj)
}

// pseudoRandom returns bytes that depend only on the seed and on how often it has
// been used, so that a rerun of a scenario gets the same names and UIDs.
func (st *store) pseudoRandom(req Request, seed string) [sha256.Size]byte {
	if req.DryRun && req.FromController { // how many of those a controller makes depends on the variation
		seed = "dry run " + seed
	}
	st.seedUses[seed]++
	return sha256.Sum256(fmt.Appendf(nil, "%s %s %d", st.GVR, seed, st.seedUses[seed]))
}

func (st *store) generateName(req Request, prefix string) string {
	namespace := req.Key.Namespace
	const letters, suffix, longest = "bcdfghjklmnpqrstvwxz2456789", 5, 63
	for {
		name := []byte(prefix[:min(len(prefix), longest-suffix)])
		random := st.pseudoRandom(req, "name "+namespace+"/"+prefix)
		for _, b := range random[:suffix] {
			name = append(name, letters[int(b)%len(letters)])
		}
		if st.objects[cache.NewObjectName(namespace, string(name))] == nil {
			return string(name)
		}
	}
}

func (s *Server) update(st *store, req Request, old *Object, body []byte) (*Object, error) {
	obj, err := st.decode(req, body)
	if err != nil {
		return nil, err
	}
	if err := st.checkIdentity(req, old, obj); err != nil {
		return nil, err
	}
	switch {
	case req.Subresource == "status":
		sent := obj
		obj = old.DeepCopy()
		st.copyStatus(obj, sent)
		if req.isApply() {
			copyManagedFields(obj, sent)
		}
	case st.Status:
		st.copyStatus(obj, old)
	}
	st.keepServerFields(old, obj)
	if !req.isApply() && (!sameContent(old, obj) || !sameManagers(old, obj)) {
		st.recordChanges(req.managerName(), req.Subresource, old, obj)
	}
	if req.Subresource == "" {
		if err := st.allocate(body, old, obj); err != nil {
			return nil, err
		}
	}
	if st.generation && !reflect.DeepEqual(st.desired(old), st.desired(obj)) {
		obj.SetGeneration(old.GetGeneration() + 1)
	}
	if sameContent(old, obj) && sameManagers(old, obj) && !req.keepTimes {
		copyManagedFields(obj, old) // new times alone are no change
	}
	if err := s.checkWrite(st, req, old, obj); err != nil {
		return nil, err
	}
	switch {
	case old.GetDeletionTimestamp() != nil && len(obj.GetFinalizers()) == 0:
		// The update is never stored, so the reply keeps the old resourceVersion.
		return obj, s.commit(st, req, old, nil)
	case reflect.DeepEqual(old.Object, obj.Object):
		return old, nil
	}
	return obj, s.commit(st, req, old, obj)
}

// checkIdentity makes sure that the writer meant this object, in this version.
func (st *store) checkIdentity(req Request, old, obj *Object) error {
	name, version := old.GetName(), obj.GetResourceVersion()
	switch {
	case obj.GetName() != name:
		return wrongName(obj, name)
	case req.Verb == "update" && obj.GetUID() != "" && obj.GetUID() != old.GetUID():
		return st.preconditionFailed(name, "UID", string(obj.GetUID()), string(old.GetUID()))
	case st.Custom() && (version == "0" || version == "" && req.Verb == "update"):
		return apierrors.NewInvalid(st.GVK().GroupKind(), name, field.ErrorList{
			field.Invalid(field.NewPath("metadata", "resourceVersion"), version, "must be specified for an update"),
		})
	case version != "" && version != "0" && version != old.GetResourceVersion():
		return apierrors.NewConflict(st.groupResource(), name, errors.New("the object has been modified since it was read"))
	}
	return nil
}

func (st *store) preconditionFailed(name, what, want, have string) error {
	return apierrors.NewConflict(st.groupResource(), name, fmt.Errorf("precondition failed: the request has %s %s, and the object %s", what, want, have))
}

// keepServerFields sets the metadata that a client cannot.
func (st *store) keepServerFields(old, obj *Object) {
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
}

// desired is the part of an object whose change begins a new generation.
func (st *store) desired(obj *Object) map[string]any {
	fields := maps.Clone(obj.Object)
	delete(fields, "metadata")
	if st.Status {
		delete(fields, "status")
	}
	switch st.GVK().GroupKind().String() {
	case "Deployment.apps": // its annotations are copied to its ReplicaSets
		fields["metadata"] = obj.GetAnnotations()
	case "EndpointSlice.discovery.k8s.io": // its labels name its Service
		fields["metadata"] = obj.GetLabels()
	case "PriorityClass.scheduling.k8s.io":
		return nil
	}
	return fields
}

func (st *store) copyStatus(to, from *Object) {
	delete(to.Object, "status")
	if status, ok := from.Object["status"]; ok {
		to.Object["status"] = runtime.DeepCopyJSONValue(status)
	} else if st.Schema != nil {
		st.Schema.Default(to.Object) // a real server does so whenever it reads an object from storage
	}
}

// commit stores a change and tells the watches. before is nil for a creation,
// and after for a removal.
func (s *Server) commit(st *store, req Request, before, after *Object) error {
	if req.DryRun {
		return nil
	}
	if req.Admit != nil {
		if err := req.Admit(); err != nil {
			return err
		}
	}
	s.version++
	key := cache.MetaObjectToName(cmp.Or(after, before))
	if after == nil {
		delete(st.objects, key)
	} else {
		after.SetResourceVersion(strconv.FormatUint(s.version, 10))
		st.objects[key] = after
	}
	if s.collector != nil && before == nil && req.FromController {
		s.collector.newObject = after
	}
	s.collector.notice(location{st, key}, before, after)
	st.log = append(st.log, change{version: s.version, at: time.Now().Add(req.reportAfter), before: before, after: after})
	close(st.logGrew)
	st.logGrew = make(chan struct{})
	return nil
}
