//go:build e2e

package versions_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/webhook"
)

func (c *cluster) setSaved(version, name, annotation string) {
	c.Helper()
	patch, err := json.Marshal(map[string]metav1.ObjectMeta{"metadata": {Annotations: map[string]string{webhook.PreserveAnnotation: annotation}}})
	require.NoError(c, err)
	_, err = c.ships(version).Patch(c.Context(), name, types.MergePatchType, patch, metav1.PatchOptions{})
	require.NoError(c, err)
}

func TestPreserveOnARealServer(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.rollOut(added)
	c.apply("test", "v1", "before-the-move", "{size: 1, tier: gold}")
	c.rollOut(serving)
	run := func(name string, test func(c *cluster)) {
		t.Run(name, func(t *testing.T) {
			test(&cluster{T: t, client: c.client, namespace: c.namespace, group: c.group})
		})
	}

	run("a move of the hub keeps what was preserved", func(c *cluster) {
		for _, note := range []string{"a", "b"} {
			c.apply("other", "v2", "before-the-move", "{note: "+note+"}")
			c.assertSpec("{size: 1, tier: gold, note: "+note+"}", c.get("v1", "before-the-move"))
			c.assertSpec("{replicas: 1, tier: gold, note: "+note+"}", c.get("v2", "before-the-move"))
		}
	})

	run("applying the same manifest changes nothing", func(c *cluster) {
		for version, spec := range map[string]string{"v1": "{expiry: 720h}", "v2": "{ttl: 720h}"} {
			created := c.apply("test", version, "via-"+version, spec)
			for range 4 {
				again := c.apply("test", version, "via-"+version, spec)
				c.assertSpec(spec, again)
				assert.EqualValues(c, 1, again.GetGeneration())
				assert.Equal(c, created.GetResourceVersion(), again.GetResourceVersion())
			}
			c.assertSpec("{expiry: 720h}", c.get("v1alpha1", "via-"+version))
		}
	})

	run("a value that the server cannot read breaks no list", func(c *cluster) {
		c.apply("test", "v1alpha1", "forged", "{count: 1}")
		c.setSaved("v1alpha1", "forged", `{"v2":[{"path":["spec","unknown"],"value":1e999}]}`)
		c.assertSpec("{replicas: 1}", c.get("v2", "forged"))
		_, err := c.ships("v2").List(c.Context(), metav1.ListOptions{})
		assert.NoError(c, err)
	})

	// The manual states these two limits.
	run("one forced apply takes the annotation from a client that has come to own it", func(c *cluster) {
		c.apply("test", "v2", "owned", "{zone: north}")
		c.setSaved("v1alpha1", "owned", `{"v2":[{"path":["spec","zone"],"value":"north"}]}`)
		unforced := func(zone string) error {
			o := c.parse("{apiVersion: " + c.group + "/v2, kind: Ship, metadata: {name: owned}, spec: {zone: " + zone + "}}")
			_, err := c.ships("v2").Apply(c.Context(), "owned", o, metav1.ApplyOptions{FieldManager: "test"})
			return err
		}
		assert.ErrorContains(c, unforced("south"), webhook.PreserveAnnotation)
		c.apply("test", "v2", "owned", "{zone: south}")
		assert.NoError(c, unforced("east"))
	})

	run("a change of only the annotation leaves the generation", func(c *cluster) {
		c.apply("test", "v2", "quiet", "{replicas: 1, zone: north}")
		c.setSaved("v1alpha1", "quiet", `{"v2":[{"path":["spec","zone"],"value":"south"}]}`)
		after := c.get("v2", "quiet")
		c.assertSpec("{replicas: 1, zone: south}", after)
		assert.EqualValues(c, 1, after.GetGeneration())
	})
}
