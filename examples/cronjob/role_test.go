package main

import (
	"bytes"
	"errors"
	"io"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/yaml"
)

// role returns the rules of every role that controller-gen has written.
func role(t *testing.T) (rules []rbacv1.PolicyRule) {
	text, err := os.ReadFile("config/role.yaml")
	require.NoError(t, err)
	for decoder := yaml.NewYAMLToJSONDecoder(bytes.NewReader(text)); ; {
		var role rbacv1.Role
		err := decoder.Decode(&role)
		if errors.Is(err, io.EOF) {
			return rules
		}
		require.NoError(t, err)
		rules = append(rules, role.Rules...)
	}
}

// rights spells out each "verb resource" of the rules. It leaves out Leases and the
// rules that name objects, since only the lease and the webhook server use those.
func rights(rules []rbacv1.PolicyRule) sets.Set[string] {
	all := sets.New[string]()
	for _, rule := range rules {
		for _, resource := range rule.Resources {
			for _, verb := range rule.Verbs {
				if resource != "leases" && len(rule.ResourceNames) == 0 {
					all.Insert(verb + " " + resource)
				}
			}
		}
	}
	return all
}
