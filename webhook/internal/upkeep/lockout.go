package upkeep

import (
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// namespaceLabel is on every namespace, with the namespace's name as its value.
const namespaceLabel = "kubernetes.io/metadata.name"

// A need is a write that has to succeed before an operator that is down can serve again.
type need struct {
	what                         string
	group, resource, subresource string
	operations                   []admissionv1.OperationType
	clusterScoped                bool
}

var (
	onCreate = []admissionv1.OperationType{admissionv1.Create}
	onUpdate = []admissionv1.OperationType{admissionv1.Update}
	onWrite  = []admissionv1.OperationType{admissionv1.Create, admissionv1.Update}

	needs = []need{
		{what: "Pods", resource: "pods", operations: onWrite},
		{what: "Pods", resource: "pods", subresource: "binding", operations: onCreate},
		{what: "Pods", resource: "pods", subresource: "status", operations: onUpdate},
		{what: "Leases", group: "coordination.k8s.io", resource: "leases", operations: onWrite},
		{what: "certificate Secret", resource: "secrets", operations: onWrite},
		{what: "EndpointSlices", group: "discovery.k8s.io", resource: "endpointslices", operations: onWrite},
		{what: "CRDs", group: crdResource.Group, resource: crdResource.Resource, operations: onWrite, clusterScoped: true},
	}
)

// Lockouts returns an error for each rule that could keep the operator from starting.
//
// While no replica serves, the API server refuses all that a webhook with the failure
// policy Fail covers. If that includes the operator's own Pods, no replica can ever
// serve again. namespaces are the operator's own, if they are known.
//
// Only the manifest is looked at. A namespace is taken to have no label but its name,
// and an object to have none. So a selector that asks for a label gives no error,
// and one that excludes by another label does.
func (c *Configuration) Lockouts(namespaces []string, writesCRDs bool) []error {
	var errs []error
	for _, w := range c.Webhooks {
		if *w.spec.FailurePolicy == admissionv1.Ignore || !selects(w.spec.ObjectSelector, nil) {
			continue
		}
		exposed := exposedNamespaces(w.spec.NamespaceSelector, namespaces)
		for i, rule := range w.spec.Rules {
			var blocked []string
			cure := fmt.Sprintf("add {key: %s, operator: NotIn, values: [%s]} to the webhook's namespaceSelector.matchExpressions", namespaceLabel, strings.Join(exposed, ", "))
			for _, n := range needs {
				switch {
				case !n.coveredBy(rule):
				case !n.clusterScoped && len(exposed) > 0:
					blocked = append(blocked, n.what)
				case n.clusterScoped && writesCRDs:
					if blocked == nil {
						cure = "give the rule scope: Namespaced"
					} else {
						cure += " and give the rule scope: Namespaced"
					}
					blocked = append(blocked, n.what)
				}
			}
			if blocked != nil {
				errs = append(errs, fmt.Errorf("%s, webhook %s: rules[%d] (%s on %s) covers the operator's own %s, which could then not be written while no replica serves; %s, or set failurePolicy: Ignore (if something else exempts the operator, set AllowLockout)",
					c.Title(), w.Name, i, rule.Operations, rule.Resources, strings.Join(slices.Compact(blocked), ", "), cure))
			}
		}
	}
	return errs
}

// exposedNamespaces returns those of the operator's namespaces that the selector matches.
func exposedNamespaces(selector *metav1.LabelSelector, namespaces []string) []string {
	if len(namespaces) == 0 && selector.Size() == 0 {
		return []string{"<the operator's namespace>"}
	}
	return slices.DeleteFunc(slices.Clone(namespaces), func(namespace string) bool {
		return !selects(selector, labels.Set{namespaceLabel: namespace})
	})
}

// selects reports false for a selector that is not valid, which the API server will refuse.
func selects(selector *metav1.LabelSelector, set labels.Set) bool {
	s, err := metav1.LabelSelectorAsSelector(selector)
	return err == nil && s.Matches(set)
}

func (n need) coveredBy(rule admissionv1.RuleWithOperations) bool {
	otherScope := admissionv1.ClusterScope
	if n.clusterScoped {
		otherScope = admissionv1.NamespacedScope
	}
	return (rule.Scope == nil || *rule.Scope != otherScope) &&
		slices.ContainsFunc(rule.APIGroups, func(group string) bool { return group == "*" || group == n.group }) &&
		slices.ContainsFunc(rule.Operations, func(op admissionv1.OperationType) bool {
			return op == admissionv1.OperationAll || slices.Contains(n.operations, op)
		}) &&
		slices.ContainsFunc(rule.Resources, func(pattern string) bool {
			// "pods/*" covers the resource itself too, and "*" covers no subresource.
			resource, subresource, _ := strings.Cut(pattern, "/")
			return (resource == "*" || resource == n.resource) && (subresource == "*" || subresource == n.subresource)
		})
}
