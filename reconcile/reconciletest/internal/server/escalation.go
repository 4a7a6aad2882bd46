package server

import (
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/setpoint/setpoint/reconcile/reconciletest/internal/rbac"
)

// preventEscalation keeps the controllers from handing out rights that they lack,
// by writing a role or a binding. old is nil for a creation.
func (s *Server) preventEscalation(req Request, old, obj *Object) error {
	if req.Resource.Group != rbacv1.GroupName || old != nil && onlyDeletionFieldsDiffer(old, obj) {
		return nil
	}
	if strings.HasSuffix(req.Resource.Resource, "roles") {
		return s.authorizeRole(req, obj)
	}
	return s.authorizeBinding(req, obj)
}

// onlyDeletionFieldsDiffer reports whether a write changes nothing but finalizers and
// owners. A server allows such a write to any role, for the garbage collector's sake.
func onlyDeletionFieldsDiffer(old, obj *Object) bool {
	obj = obj.DeepCopy()
	old = old.DeepCopy()
	for _, o := range []*Object{old, obj} {
		o.SetFinalizers(nil)
		o.SetOwnerReferences(nil)
	}
	return sameContent(old, obj)
}

func (s *Server) authorizeRole(req Request, obj *Object) error {
	role, err := asRole(obj)
	if err != nil {
		return err
	}
	escalate := req.permission("escalate")
	if role.AggregationRule != nil || s.rights.wasGranted(escalate) { // an aggregated role may come to hold anything
		return s.require(req, escalate, ", which an aggregationRule needs")
	}
	return s.requireAll(req, role.Rules, "escalate")
}

func (s *Server) authorizeBinding(req Request, obj *Object) error {
	var binding rbacv1.RoleBinding
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, &binding); err != nil {
		return err
	}
	resource, key := rbacv1.SchemeGroupVersion.WithResource("clusterroles"), cache.ObjectName{Name: binding.RoleRef.Name}
	if binding.RoleRef.Kind == "Role" {
		resource.Resource, key.Namespace = "roles", binding.Namespace
	}
	var stored *Object
	if st := s.stores[resource]; st != nil {
		stored = st.objects[key]
	}
	bind := rbac.Permission{Verb: "bind", Group: resource.Group, Resource: resource.Resource, Name: key.Name}
	if stored == nil || s.rights.wasGranted(bind) {
		s.rights.record(bind)
		if !s.rights.has(bind) {
			return apierrors.NewNotFound(resource.GroupResource(), key.Name)
		}
		return nil
	}
	role, err := asRole(stored)
	if err != nil {
		return err
	}
	return s.requireAll(req, role.Rules, "bind")
}

// requireAll is require for all that a role grants. The verb would do instead.
func (s *Server) requireAll(req Request, rules []rbacv1.PolicyRule, verb string) error {
	permissions := rbac.Permissions(rules)
	for _, p := range permissions {
		s.rights.record(p)
	}
	if i := slices.IndexFunc(permissions, func(p rbac.Permission) bool { return !s.rights.has(p) }); i >= 0 {
		return forbidden(req, permissions[i], ", which they need to grant it to others without the verb "+verb)
	}
	return nil
}

// asRole reads a Role too, whose fields are among those of a ClusterRole.
func asRole(obj *Object) (role rbacv1.ClusterRole, err error) {
	err = runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, &role)
	return role, err
}
