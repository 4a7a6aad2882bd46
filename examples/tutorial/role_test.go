package main

import (
	"bytes"
	_ "embed"
	"testing"

	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

//go:embed deploy.yaml
var deploy []byte

// The Role for Leases is not checked, because a test takes no lease.
func TestTheClusterRoleGrantsWhatIsUsed(t *testing.T) {
	var role rbacv1.ClusterRole
	for decoder := yaml.NewYAMLToJSONDecoder(bytes.NewReader(deploy)); role.Kind != "ClusterRole"; {
		require.NoError(t, decoder.Decode(&role))
	}
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		h.Allow(role.Rules...)
		start(t, h)
		granted, used := rights(role.Rules), rights(h.Rights())
		require.Empty(t, used.Difference(granted))
		require.Equal(t, []string{"patch events"}, sets.List(granted.Difference(used)), "only an Event that repeats is patched")
	})
}

// rights spells out each "verb resource" of the rules.
func rights(rules []rbacv1.PolicyRule) sets.Set[string] {
	all := sets.New[string]()
	for _, rule := range rules {
		for _, resource := range rule.Resources {
			for _, verb := range rule.Verbs {
				all.Insert(verb + " " + resource)
			}
		}
	}
	return all
}
