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
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/webhook/migrate"
)

var configMaps = schema.GroupVersionResource{Version: "v1", Resource: "configmaps"}

// This follows the steps of the manual's page on migration, with default options and no Revision.
func TestACRDGoesThroughItsWholeLifeWithoutLosingAField(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.rollOut(first)

	// Nobody writes the idle ships again, so only the migration moves them.
	idle := []string{"idle-0", "idle-1", "idle-2", "idle-3", "idle-4", "idle-5"}
	for _, name := range idle {
		c.apply("old", "v1alpha1", name, "{count: 3, expiry: 720h, legacy: kept, docks: [{name: a, depth: 7}, {name: b, depth: 8}]}")
		c.apply("tier", "v1", name, "{tier: gold}")
		c.setStatus("v1", name, `{"phase":"idle","port":"home"}`)
	}
	for _, name := range busyShips {
		c.apply("creator", "v1alpha1", name, "{legacy: kept}")
		_, err := c.ships("v1").Patch(t.Context(), name, types.MergePatchType,
			[]byte(`{"metadata":{"labels":{"depth":"0"}},"spec":{"docks":[{"name":"a","light":"red"},{"name":"b","light":"green"}]}}`), metav1.PatchOptions{})
		require.NoError(t, err)
	}
	c.createChild(configMaps, "ConfigMap", idle[0])
	const idleInV1 = "{size: 3, expiry: 720h, tier: gold, docks: [{name: a, depth: 7}, {name: b, depth: 8}]}"
	const idleInV2 = "{replicas: 3, ttl: 720h, tier: gold, legacy: kept, berths: [{name: a, depth: 7}, {name: b, depth: 8}]}"

	count := c.applier("old", "v1alpha1", "count", "{count: %d, expiry: 90m}")
	label := c.updater("v1alpha1", "metadata", "labels", "round")
	tier := c.applier("tier", "v1", "tier", "{tier: '%d'}")
	note, phase := c.updater("v1", "spec", "note"), c.statusPatcher("v1alpha1", "phase")
	port, depth := c.statusPatcher("v1", "port"), c.depthPatcher()
	writers := []*writer{count, label, phase, depth, tier, note, port}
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
	c.setStatus("v1", "during-rollback", `{"phase":"idle","port":"home"}`)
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
	report, err := c.migrateAmongWriters(ctx, halfway)
	require.ErrorIs(t, err, context.Canceled)
	assert.Equal(t, 4, report.Objects)
	assert.Equal(t, []string{"v1alpha1", "v2"}, c.storedVersions())
	report, err = c.migrateAmongWriters(t.Context(), opts)
	require.NoError(t, err)
	assert.Equal(t, []string{"v1alpha1"}, report.Trimmed)
	assert.Equal(t, 1, report.Dependents)
	assert.Equal(t, []string{"v2"}, c.storedVersions())

	t.Log("Stop serving v1alpha1, and migrate what its last clients left in managedFields.")
	steady()
	for _, w := range writers[:4] {
		w.stop()
	}
	writers = writers[4:]
	c.assertRemovalStalls("it is still served")
	c.rollOut(unserving, steady)
	c.assertRemovalStalls("no migration has run")
	report, err = c.migrateAmongWriters(t.Context(), opts)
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
	written := fmt.Sprintf("tier: '%d', note: '%d', zone: '%d', legacy: kept, berths: [{name: a, depth: %d, light: red}, {name: b, light: green}]",
		tier.rounds.Load(), note.rounds.Load(), zone.rounds.Load(), depth.rounds.Load())
	for _, o := range list.Items {
		assert.Empty(t, o.GetAnnotations(), "v2 holds everything, so nothing is left in the annotation")
		if slices.Contains(idle, o.GetName()) {
			c.assertSpec(idleInV2, &o)
			assert.Equal(t, map[string]any{"phase": "idle", "port": "home"}, o.Object["status"])
			continue
		}
		c.assertSpec(fmt.Sprintf("{replicas: %d, ttl: 90m, %s}", count.rounds.Load(), written), &o)
		assert.Equal(t, map[string]string{"round": fmt.Sprint(label.rounds.Load()), "depth": fmt.Sprint(depth.rounds.Load())}, o.GetLabels())
		assert.Equal(t, map[string]any{"phase": fmt.Sprint(phase.rounds.Load()), "port": fmt.Sprint(port.rounds.Load())}, o.Object["status"])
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

func (c *cluster) assertRemovalStalls(reason string) {
	c.Helper()
	early := c.launch(removed)
	defer early.stop()
	c.eventually(func(t *assert.CollectT) { assert.ErrorContains(t, early.Check(), reason) })
}
