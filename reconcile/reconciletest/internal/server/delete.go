package server

import (
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metav1validation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
)

// delete removes an object, or marks it as being deleted if it has finalizers.
func (s *Server) delete(st *store, req Request, old *Object) error {
	if p := req.Preconditions; p != nil {
		if p.UID != nil && *p.UID != old.GetUID() {
			return st.preconditionFailed(old.GetName(), "UID", string(*p.UID), string(old.GetUID()))
		}
		if p.ResourceVersion != nil && *p.ResourceVersion != old.GetResourceVersion() {
			return st.preconditionFailed(old.GetName(), "resourceVersion", *p.ResourceVersion, old.GetResourceVersion())
		}
	}
	finalizers := old.GetFinalizers()
	if s.collector != nil { // without it, nothing would ever remove its finalizers
		if errs := metav1validation.ValidateDeleteOptions(&metav1.DeleteOptions{PropagationPolicy: req.Propagation}); len(errs) > 0 {
			return apierrors.NewInvalid(metav1.SchemeGroupVersion.WithKind("DeleteOptions").GroupKind(), "", errs)
		}
		finalizers = finalizersFor(st.propagation(req, old), finalizers)
	}
	if len(finalizers) == 0 {
		return s.commit(st, req, old, nil)
	}
	if old.GetDeletionTimestamp() != nil && slices.Equal(finalizers, old.GetFinalizers()) {
		return nil
	}
	obj := old.DeepCopy()
	obj.SetFinalizers(finalizers)
	if old.GetDeletionTimestamp() == nil {
		obj.SetDeletionTimestamp(new(metav1.Now()))
		obj.SetDeletionGracePeriodSeconds(new(int64(0)))
		if generation := obj.GetGeneration(); generation > 0 {
			obj.SetGeneration(generation + 1)
		}
	}
	return s.commit(st, req, old, obj)
}

// propagation decides what becomes of an object's dependents. The request comes
// first, then a finalizer that the object already has, then the default of its kind.
func (st *store) propagation(req Request, obj *Object) metav1.DeletionPropagation {
	switch {
	case req.Propagation != nil:
		return *req.Propagation
	case !st.Custom() && (st.Kind == "Job" || st.Kind == "ReplicationController"):
		return propagationByFinalizer(obj, metav1.DeletePropagationOrphan)
	}
	return propagationByFinalizer(obj, metav1.DeletePropagationBackground)
}

func propagationByFinalizer(obj *Object, otherwise metav1.DeletionPropagation) metav1.DeletionPropagation {
	switch finalizers := obj.GetFinalizers(); {
	case slices.Contains(finalizers, metav1.FinalizerOrphanDependents):
		return metav1.DeletePropagationOrphan
	case slices.Contains(finalizers, metav1.FinalizerDeleteDependents):
		return metav1.DeletePropagationForeground
	}
	return otherwise
}

// finalizersFor adds the finalizer by which a policy is handed to the garbage
// collector, and removes that of another policy.
func finalizersFor(policy metav1.DeletionPropagation, finalizers []string) []string {
	for owner, finalizer := range map[metav1.DeletionPropagation]string{
		metav1.DeletePropagationOrphan:     metav1.FinalizerOrphanDependents,
		metav1.DeletePropagationForeground: metav1.FinalizerDeleteDependents,
	} {
		if owner != policy {
			finalizers = without(finalizers, finalizer)
		} else if !slices.Contains(finalizers, finalizer) {
			finalizers = append(finalizers, finalizer)
		}
	}
	return finalizers
}

func without(finalizers []string, unwanted string) []string {
	return slices.DeleteFunc(finalizers, func(finalizer string) bool { return finalizer == unwanted })
}

func (s *Server) deleteAll(st *store, req Request) error {
	matches, err := st.selector(req)
	if err != nil {
		return err
	}
	for _, obj := range st.list(matches) {
		before := s.version
		if err := s.delete(st, req, obj); err != nil {
			return err
		}
		if s.version != before {
			req.Admit = nil // the request is one write, however many objects it deletes
		}
	}
	return nil
}
