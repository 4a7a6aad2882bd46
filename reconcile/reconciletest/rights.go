package reconciletest

import (
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/setpoint/setpoint/reconcile/reconciletest/internal/rbac"
)

// Allow limits the controllers to these rules, as if they were bound in every
// namespace. From then on, the server answers any other call with 403 Forbidden.
// A later call adds rules, and a first call without any forbids everything. The
// test's own clients are never limited. A refused Event fails the test at once, since no run would.
//
// Some writes need more than their own verb: an apply that creates, and a write of an
// owner reference, a role or a binding. The refusal names the missing right, and
// the package's documentation lists them all.
func (h *Harness) Allow(rules ...rbacv1.PolicyRule) {
	h.t.Helper()
	h.enter()
	for _, rule := range rules {
		if len(rule.Verbs) == 0 || len(rule.NonResourceURLs) == 0 && (len(rule.APIGroups) == 0 || len(rule.Resources) == 0) {
			h.fatalf(`Allow: a rule needs Verbs, APIGroups ("" is the core group) and Resources, but got %s`, &rule)
		}
	}
	h.server.Allow(rules)
}

// AllowManifest is [Harness.Allow] with the rules of every Role and ClusterRole in a manifest
// of YAML or JSON. Its other objects are ignored, bindings too.
func (h *Harness) AllowManifest(manifest []byte) {
	h.t.Helper()
	h.enter()
	rules, err := rbac.Read(manifest)
	if err != nil {
		h.fatalf("AllowManifest cannot use the manifest: %v", err)
	}
	h.Allow(rules...)
}

// UnusedRights returns what the controllers were allowed and have not needed so far, sorted,
// and each as in "patch events". It leaves out the resources in except, such as "leases",
// and rules that name objects or URLs.
func (h *Harness) UnusedRights(except ...string) (unused []string) {
	for _, p := range h.server.Unused() {
		if p.Name == "" && p.URL == "" && !slices.Contains(except, p.Resource) {
			unused = append(unused, p.Verb+" "+p.Resource)
		}
	}
	slices.Sort(unused)
	return slices.Compact(unused)
}

// Rights returns the least rules that allow every call that the controllers have
// made so far, by the terms of [Harness.Allow], and whether or not it was refused.
// They are sorted, and ready to be the rules of a Role or ClusterRole.
//
// The rules name no objects, except that bind names the role, and that a rule taken
// from a role keeps its names. A streaming list counts as both watch and list,
// because a client falls back on list where a server cannot stream.
func (h *Harness) Rights() []rbacv1.PolicyRule {
	return h.server.Rights()
}
