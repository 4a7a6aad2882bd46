// Package rbac compares what a client needs with what RBAC rules grant.
package rbac

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
)

// Permission is one verb on one resource, or on one URL that is not a resource.
// A permission that comes from a rule may hold that rule's wildcards.
type Permission struct {
	Verb     string
	Group    string
	Resource string // such as "secrets" or "deployments/status"
	Name     string // empty for all objects
	URL      string // if set, only Verb is set besides
}

// String completes the sentence "The user cannot ...".
func (p Permission) String() string {
	if p.URL != "" {
		return fmt.Sprintf("%s path %q", p.Verb, p.URL)
	}
	return fmt.Sprintf("%s resource %q in API group %q", p.Verb, p.Resource, p.Group)
}

// Covers reports whether whoever has p also has other.
func (p Permission) Covers(other Permission) bool {
	matches := func(have, want string) bool { return have == "*" || have == want }
	if !matches(p.Verb, other.Verb) || (p.URL == "") != (other.URL == "") {
		return false
	}
	if p.URL != "" {
		return p.URL == other.URL || strings.HasSuffix(p.URL, "*") && strings.HasPrefix(other.URL, strings.TrimRight(p.URL, "*"))
	}
	// "*/status" is the status of every resource, but "pods/*" is no wildcard.
	_, subresource, isSubresource := strings.Cut(other.Resource, "/")
	return matches(p.Group, other.Group) &&
		(matches(p.Resource, other.Resource) || isSubresource && p.Resource == "*/"+subresource) &&
		(p.Name == "" || p.Name == other.Name)
}

// Permissions returns each single thing that the rules grant.
func Permissions(rules []rbacv1.PolicyRule) []Permission {
	var all []Permission
	for _, rule := range rules {
		names := []string{""}
		if len(rule.ResourceNames) > 0 {
			names = slices.DeleteFunc(slices.Clone(rule.ResourceNames), func(name string) bool { return name == "" })
		}
		for _, verb := range rule.Verbs {
			for _, url := range rule.NonResourceURLs {
				all = append(all, Permission{Verb: verb, URL: url})
			}
			for _, group := range rule.APIGroups {
				for _, resource := range rule.Resources {
					for _, name := range names {
						all = append(all, Permission{Verb: verb, Group: group, Resource: resource, Name: name})
					}
				}
			}
		}
	}
	return all
}

// Rules returns rules that grant just these permissions, in a fixed order. The
// resources of one group share a rule if they have the same verbs.
func Rules(permissions []Permission) []rbacv1.PolicyRule {
	verbs := map[Permission][]string{} // by a permission without its verb
	for _, p := range permissions {
		if slices.ContainsFunc(permissions, func(wider Permission) bool { return wider != p && wider.Covers(p) && !p.Covers(wider) }) {
			continue
		}
		target := p
		target.Verb = ""
		verbs[target] = append(verbs[target], p.Verb)
	}
	var rules []rbacv1.PolicyRule
	for _, target := range slices.SortedFunc(maps.Keys(verbs), compareTargets) {
		rule := rbacv1.PolicyRule{Verbs: slices.Compact(slices.Sorted(slices.Values(verbs[target])))}
		if target.URL != "" {
			rule.NonResourceURLs = []string{target.URL}
			rules = append(rules, rule)
			continue
		}
		rule.APIGroups = []string{target.Group}
		if target.Name != "" {
			rule.ResourceNames = []string{target.Name}
		}
		i := slices.IndexFunc(rules, func(r rbacv1.PolicyRule) bool {
			return slices.Equal(r.APIGroups, rule.APIGroups) && slices.Equal(r.Verbs, rule.Verbs) && slices.Equal(r.ResourceNames, rule.ResourceNames)
		})
		if i < 0 {
			i, rules = len(rules), append(rules, rule)
		}
		rules[i].Resources = append(rules[i].Resources, target.Resource)
	}
	return rules
}

func compareTargets(a, b Permission) int {
	return cmp.Or(cmp.Compare(a.URL, b.URL), cmp.Compare(a.Group, b.Group), cmp.Compare(a.Resource, b.Resource), cmp.Compare(a.Name, b.Name))
}
