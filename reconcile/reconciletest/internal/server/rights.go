package server

import (
	"fmt"
	"maps"
	"path"
	"reflect"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/reconcile/reconciletest/internal/rbac"
)

// rights is what the controllers may do, and what they have needed so far.
type rights struct {
	limited bool // until Allow is called, they may do anything
	granted []rbac.Permission
	needed  map[rbac.Permission]bool
}

func (r *rights) has(p rbac.Permission) bool {
	return !r.limited || r.wasGranted(p)
}

func (r *rights) wasGranted(p rbac.Permission) bool {
	return slices.ContainsFunc(r.granted, func(granted rbac.Permission) bool { return granted.Covers(p) })
}

func (r *rights) record(p rbac.Permission) {
	if r.needed == nil {
		r.needed = map[rbac.Permission]bool{}
	}
	r.needed[p] = true
}

// Allow limits requests with FromController to these rules and those of earlier calls.
func (s *Server) Allow(rules []rbacv1.PolicyRule) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rights.limited = true
	s.rights.granted = append(s.rights.granted, rbac.Permissions(rules)...)
}

// Rights returns the least rules that allow all requests with FromController so far.
func (s *Server) Rights() []rbacv1.PolicyRule {
	s.mu.Lock()
	defer s.mu.Unlock()
	return rbac.Rules(slices.Collect(maps.Keys(s.rights.needed)))
}

// Unused returns what was granted, and covers nothing that requests have needed so far.
func (s *Server) Unused() []rbac.Permission {
	s.mu.Lock()
	defer s.mu.Unlock()
	needed := slices.Collect(maps.Keys(s.rights.needed))
	return slices.DeleteFunc(slices.Clone(s.rights.granted), func(p rbac.Permission) bool { return slices.ContainsFunc(needed, p.Covers) })
}

// require records that a request needs a permission, and refuses the request if
// that is not granted. why is appended to the refusal.
func (s *Server) require(req Request, p rbac.Permission, why string) error {
	forAll := p
	forAll.Name = "" // the objects of a test are only samples
	s.rights.record(forAll)
	if s.rights.has(p) {
		return nil
	}
	return forbidden(req, p, why)
}

func forbidden(req Request, missing rbac.Permission, why string) error {
	return apierrors.NewForbidden(req.Resource.GroupResource(), req.Key.Name,
		fmt.Errorf("the controllers cannot %s%s: no rule given to Harness.Allow grants it", missing, why))
}

// permission returns the permission for a verb on the request's own object.
func (r Request) permission(verb string) rbac.Permission {
	return rbac.Permission{Verb: verb, Group: r.Resource.Group, Resource: path.Join(r.Resource.Resource, r.Subresource), Name: r.NameInURL()}
}

// NameInURL returns the name that resourceNames in a rule are compared with. An
// authorizer sees only the URL, so it does not know the name of a new object.
func (r Request) NameInURL() string {
	switch {
	case r.Verb == "list" || r.Verb == "watch":
		if selector, err := fields.ParseSelector(r.List.FieldSelector); err == nil {
			name, _ := selector.RequiresExactMatch("metadata.name")
			return name
		}
	case r.Verb == "create" && r.Subresource == "":
		return ""
	}
	return r.Key.Name
}

// authorizeRequest checks the request's own verb.
func (s *Server) authorizeRequest(req Request) error {
	if !req.FromController {
		return nil
	}
	if req.Verb == "watch" && req.List.SendInitialEvents != nil && *req.List.SendInitialEvents {
		// A streaming list needs only watch, but clients fall back on list where a server has none.
		fallback := req.permission("list")
		fallback.Name = ""
		s.rights.record(fallback)
	}
	return s.require(req, req.permission(req.Verb), "")
}

// authorizeContent checks the rights that depend on what a write changes. old is
// nil for a creation.
func (s *Server) authorizeContent(req Request, old, obj *Object) error {
	if !req.FromController {
		return nil
	}
	if old == nil && req.isApply() {
		if err := s.require(req, req.permission("create"), ", as an apply of a new object must"); err != nil {
			return err
		}
	}
	if err := s.authorizeOwners(req, old, obj); err != nil {
		return err
	}
	return s.preventEscalation(req, old, obj)
}

// authorizeOwners is the admission plugin OwnerReferencesPermissionEnforcement.
// Only some clusters turn it on, but a Role should work on all.
func (s *Server) authorizeOwners(req Request, old, obj *Object) error {
	const plugin = " under OwnerReferencesPermissionEnforcement"
	var before []metav1.OwnerReference
	after := obj.GetOwnerReferences()
	if old != nil {
		before = old.GetOwnerReferences()
		if reflect.DeepEqual(before, after) {
			return nil
		}
		if err := s.require(req, req.permission("delete"), ", which a change of ownerReferences needs"+plugin); err != nil {
			return err
		}
	}
	for _, ref := range after {
		blockedBefore := slices.ContainsFunc(before, func(r metav1.OwnerReference) bool { return r.UID == ref.UID && blocksOwner(r) })
		if !blocksOwner(ref) || blockedBefore {
			continue
		}
		kind := schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind)
		resource, _ := meta.UnsafeGuessKindToResource(kind)
		if served, ok := s.findKind(kind.GroupKind()); ok {
			resource = served.GVR
		}
		finalizers := rbac.Permission{Verb: "update", Group: resource.Group, Resource: resource.Resource + "/finalizers", Name: ref.Name}
		if err := s.require(req, finalizers, ", which blockOwnerDeletion needs"+plugin); err != nil {
			return err
		}
	}
	return nil
}
