//go:build e2e

package versions_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/webhook/migrate"
)

var configMaps = schema.GroupVersionResource{Version: "v1", Resource: "configmaps"}

// This follows the steps of the manual's page on versions.
func TestACRDGoesThroughItsWholeLifeWithoutLosingAField(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.rollOut(first)

	// Nobody writes the idle ships again, so only the migration moves them.
	idle := []string{"idle-0", "idle-1", "idle-2", "idle-3", "idle-4", "idle-5"}
	for _, name := range idle {
		c.apply("old", "v1alpha1", name, "{count: 3, expiry: 720h, legacy: kept, docks: [{name: a, depth: 7}, {name: b, depth: 8}]}")
		c.apply("tier", "v1", name, "{tier: gold}")
	}
	for _, name := range busyShips {
		c.apply("creator", "v1alpha1", name, "{legacy: kept}")
	}
	child := c.parse("{apiVersion: v1, kind: ConfigMap, metadata: {name: child}}")
	child.SetOwnerReferences([]metav1.OwnerReference{{APIVersion: c.group + "/v1alpha1", Kind: "Ship", Name: idle[0], UID: c.get("v1", idle[0]).GetUID()}})
	_, err := c.client.Resource(configMaps).Namespace(c.namespace).Create(t.Context(), child, metav1.CreateOptions{})
	require.NoError(t, err)
	const idleInV1 = "{size: 3, expiry: 720h, tier: gold, docks: [{name: a, depth: 7}, {name: b, depth: 8}]}"
	const idleInV2 = "{replicas: 3, ttl: 720h, tier: gold, legacy: kept, berths: [{name: a, depth: 7}, {name: b, depth: 8}]}"

	count := c.applier("old", "v1alpha1", "count", "{count: %d, expiry: 90m}")
	label := c.updater("v1alpha1", "metadata", "labels", "round")
	tier := c.applier("tier", "v1", "tier", "{tier: '%d'}")
	note, phase := c.updater("v1", "spec", "note"), c.statusPatcher("v1")
	writers := []*writer{count, label, tier, note, phase}
	steady := func() {
		t.Helper()
		c.awaitRound(writers...)
		c.assertSpec(idleInV1, c.get("v1", idle[0]))
	}
	steady()

	t.Log("Add v2. Then serve it, and make it the hub.")
	c.rollOut(added, steady)
	c.rollOut(serving)
	zone := c.applier("zone", "v2", "zone", "{zone: '%d'}")
	writers = append(writers, zone)
	steady()
	c.assertSpec(idleInV2, c.get("v2", idle[0]))

	t.Log("Roll back to the old hub, and forward again.")
	c.rollOut(added, steady)
	steady()
	c.rollOut(serving, steady)

	t.Log("Store v2. A rollback to a release that cannot convert it stalls.")
	c.rollOut(storing, steady)
	tooOld := c.launch(first)
	c.eventually(func(t *assert.CollectT) { assert.ErrorContains(t, tooOld.Check(), "v2") })
	tooOld.stop()

	t.Log("A rollback to the old hub works. That hub lacks legacy, so v2 stores it in the annotation.")
	c.rollOut(added)
	c.apply("old", "v1alpha1", "during-rollback", "{count: 3, expiry: 720h, legacy: kept, docks: [{name: a, depth: 7}, {name: b, depth: 8}]}")
	c.apply("tier", "v1", "during-rollback", "{tier: gold}")
	idle = append(idle, "during-rollback")
	steady()
	c.rollOut(storing)

	t.Log("Migrate. The first run is killed halfway.")
	opts := migrate.Options{PageSize: 2, Settle: time.Second, Dependents: []schema.GroupVersionResource{configMaps}}
	ctx, kill := context.WithCancel(t.Context())
	defer kill()
	halfway := opts
	halfway.Progress = func(r migrate.Report) {
		if r.Objects >= (len(idle)+len(busyShips))/2 {
			kill()
		}
	}
	report, err := migrate.Run(ctx, c.client, c.crdName, halfway)
	require.ErrorIs(t, err, context.Canceled)
	assert.Equal(t, 4, report.Objects)
	assert.Equal(t, []string{"v1alpha1", "v2"}, c.storedVersions())
	report, err = migrate.Run(t.Context(), c.client, c.crdName, opts)
	require.NoError(t, err)
	assert.Equal(t, []string{"v1alpha1"}, report.Trimmed)
	assert.Equal(t, 1, report.Dependents)
	assert.Equal(t, []string{"v2"}, c.storedVersions())

	t.Log("Stop serving v1alpha1, and migrate what its last clients left in managedFields.")
	steady()
	count.stop()
	label.stop()
	writers = writers[2:]
	c.rollOut(unserving, steady)
	report, err = migrate.Run(t.Context(), c.client, c.crdName, opts)
	require.NoError(t, err)
	assert.GreaterOrEqual(t, report.Rewritten, len(busyShips))

	t.Log("Remove it.")
	c.rollOut(removed, steady)
	steady()
	for _, w := range writers {
		w.stop()
	}

	list, err := c.ships("v2").List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	require.Len(t, list.Items, len(idle)+len(busyShips))
	written := fmt.Sprintf("tier: '%d', note: '%d', zone: '%d', legacy: kept", tier.rounds.Load(), note.rounds.Load(), zone.rounds.Load())
	for _, o := range list.Items {
		assert.Empty(t, o.GetAnnotations(), "v2 holds everything, so nothing is left in the annotation")
		if slices.Contains(idle, o.GetName()) {
			c.assertSpec(idleInV2, &o)
			continue
		}
		c.assertSpec(fmt.Sprintf("{replicas: %d, ttl: 90m, %s}", count.rounds.Load(), written), &o)
		assert.Equal(t, map[string]string{"round": fmt.Sprint(label.rounds.Load())}, o.GetLabels())
		assert.Equal(t, map[string]any{"phase": fmt.Sprint(phase.rounds.Load())}, o.Object["status"])
	}

	t.Log("Apply still prunes, also the fields that a manager applied under their old names.")
	c.assertSpec("{ttl: 720h, tier: gold, berths: [{name: b, depth: 8}]}", c.apply("old", "v2", idle[1], "{ttl: 720h, berths: [{name: b, depth: 8}]}"))
	c.assertSpec("{ttl: 720h, berths: [{name: b, depth: 8}]}", c.apply("tier", "v2", idle[1], "{}"))
	c.assertSpec("{"+written+"}", c.apply("old", "v2", busyShips[0], "{}"))

	t.Log("The garbage collector follows the owner reference, which was migrated.")
	err = c.cp.StartControllerManager(t.Context())
	require.NoError(t, err)
	require.NoError(t, c.ships("v2").Delete(t.Context(), idle[0], metav1.DeleteOptions{}))
	c.eventually(func(ct *assert.CollectT) {
		_, err := c.client.Resource(configMaps).Namespace(c.namespace).Get(t.Context(), "child", metav1.GetOptions{})
		assert.True(ct, apierrors.IsNotFound(err), "the ConfigMap is still there: %v", err)
	})
}
