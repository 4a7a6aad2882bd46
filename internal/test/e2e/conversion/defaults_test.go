//go:build e2e

package conversion_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/internal/test/gadget"
	"github.com/setpoint/setpoint/webhook"
)

// A scaled is a gadget whose versions differ in their defaults. v1alpha1 has active for the
// opposite of paused, and replicas for fixed. It has no auto, and no limit.
type scaled struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              struct {
		Active   bool `json:"active,omitempty"`
		Paused   bool `json:"paused,omitempty"`
		Replicas *int `json:"replicas,omitempty"`
		Fixed    *int `json:"fixed,omitempty"`
		Auto     *int `json:"auto,omitempty"`
		Days     *int `json:"days,omitempty"`
		Limit    *int `json:"limit,omitempty"`
		Weight   *int `json:"weight,omitempty"`
	} `json:"spec"`
}

func scaledCRD(group, storage string) (webhook.CRD, error) {
	const days = `days: {type: integer, nullable: true, default: 30}, `
	const later = days + `paused: {type: boolean}, fixed: {type: integer}, auto: {type: integer}, limit: {type: integer, nullable: true, default: 5}, `
	var versions []string
	for i, properties := range []string{
		days + `active: {type: boolean, default: true}, replicas: {type: integer, default: 1}, weight: {type: integer}`,
		later + `weight: {type: integer, default: 7}`,
		later + `weight: {type: integer}`,
	} {
		versions = append(versions, fmt.Sprintf(`{name: %s, served: true, storage: %t, subresources: {status: {}},
			schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, properties: {%s}}}}}}`,
			gadget.Versions[i], gadget.Versions[i] == storage, properties))
	}
	same := func(in, out *scaled) error { out.Spec = in.Spec; return nil }
	up := func(in, out *scaled) error {
		out.Spec.Paused, out.Spec.Fixed, out.Spec.Days, out.Spec.Weight = !in.Spec.Active, in.Spec.Replicas, in.Spec.Days, in.Spec.Weight
		return nil
	}
	down := func(in, out *scaled) error {
		out.Spec.Active, out.Spec.Replicas, out.Spec.Days, out.Spec.Weight = !in.Spec.Paused, in.Spec.Fixed, in.Spec.Days, in.Spec.Weight
		return nil
	}
	h, err := webhook.NewHandler(schema.GroupVersionKind{Group: group, Version: "v1", Kind: "Gadget"}, webhook.HandlerOptions{},
		webhook.Spoke("v1alpha1", up, down), webhook.Spoke("v2", same, same))
	return webhook.CRD{Handler: h, Manifest: fmt.Appendf(nil, `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: gadgets.%s},
		spec: {group: %[1]s, scope: Namespaced, names: {kind: Gadget, plural: gadgets}, versions: [%s]}}`, group, strings.Join(versions, ","))}, err
}

func TestAnotherVersionsDefaultsReplaceNothing(t *testing.T) {
	t.Parallel()
	for _, storage := range gadget.Versions {
		t.Run("stored in "+storage, func(t *testing.T) {
			t.Parallel()
			c := newClusterOf(t, storage, scaledCRD)
			for i, spec := range []string{
				"{auto: 9, days: 2, limit: 3, weight: 4}",
				"{fixed: 2, days: null, limit: null, weight: 4}",
				"{paused: true, fixed: 2, days: 2, limit: 5, weight: 4}",
			} {
				name := fmt.Sprint("g", i)
				c.apply("author", "v1", name, "spec: "+spec)
				c.assertIs(name, "spec: "+spec, "as created")
				for _, version := range gadget.Versions {
					c.patch(version, name, "metadata: {labels: {"+version+": x}}")
					c.assertIs(name, "spec: "+spec, "after a label patch through %s", version)
					c.patch(version, name, "{}", "status") // the API server does not default the spec of this write
					c.assertIs(name, "spec: "+spec, "after a write of the status through %s", version)
				}
				settled := c.Get("v1", name).GetResourceVersion()
				assert.Equal(t, settled, c.apply("author", "v1", name, "spec: "+spec).GetResourceVersion(), "a second apply of %s", spec)
				for _, version := range gadget.Versions[1:] { // in v1alpha1, the API server counts its own defaults as a change
					assert.Equal(t, settled, c.patch(version, name, "{}").GetResourceVersion(), "an empty patch of %s through %s", spec, version)
				}
			}

			assert.Subset(t, c.Get("v1alpha1", "g1").Object["spec"], map[string]any{"days": nil}, "the old version shows the null too")
			c.apply("old-author", "v1alpha1", "g1", "spec: {days: 3}")
			c.assertIs("g1", "spec: {fixed: 2, days: 3, limit: null, weight: 4}")

			// An apply removes what it leaves out, although the other manager's version has a default for it.
			c.apply("author", "v1", "g3", "spec: {fixed: 2, days: 2, limit: 5, weight: 4}")
			c.apply("old-author", "v1alpha1", "g3", "spec: {days: 3}")
			c.apply("author", "v1", "g3", "spec: {auto: 8, days: 3, limit: 5, weight: 4}")
			c.assertIs("g3", "spec: {auto: 8, days: 3, limit: 5, weight: 4}")
			c.apply("author", "v1", "g3", "spec: {auto: 8, days: 3, limit: 5}")
			c.assertIs("g3", "spec: {auto: 8, days: 3, limit: 5, weight: 7}")

			c.apply("author", "v2", "light", "spec: {fixed: 2}")
			require.NotContains(t, c.Get("v2", "light").Object["spec"], "weight", "the default of the hub alone")
		})
	}
}
