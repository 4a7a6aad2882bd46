package lease_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/cache"

	"github.com/setpoint/setpoint/queue"
	"github.com/setpoint/setpoint/reconcile/lease"
)

// Replicas of different releases must agree on all of this. Never update these
// expectations.
func TestStoredFormats(t *testing.T) {
	// The sums are from: printf %s KEY | sha256sum | cut -c1-8
	for k, sum := range map[cache.ObjectName]uint32{
		{Namespace: "default", Name: "web"}:               0x82b3ade9,
		{Name: "node-1"}:                                  0x35971be6,
		{Namespace: "ns", Name: strings.Repeat("x", 253)}: 0x8a25c780,
	} {
		for _, n := range []uint32{1, 2, 7, 16, 255, 256} {
			assert.EqualValues(t, sum%n, lease.PartitionOf(k, int(n)), "%s of %d", k, n)
		}
	}

	inCluster(t, func(c *cluster) {
		c.start(lease.Options{Partitions: 3, Identity: "pod"})
		suffix, ok := strings.CutPrefix(c.holder("demo"), "pod_")
		require.True(c, ok)
		require.ElementsMatch(c, []string{"demo", "demo-partition-1", "demo-partition-2", "demo-member-" + suffix}, c.names())
		for _, name := range c.names() {
			l := c.get(name)
			assert.Equal(c, map[string]string{"lease.setpoint.example/gate": "demo"}, l.Labels)
			assert.Equal(c, "pod_"+suffix, *l.Spec.HolderIdentity)
			assert.EqualValues(c, 15, *l.Spec.LeaseDurationSeconds)
			assert.False(c, l.Spec.AcquireTime.IsZero())
		}
		assert.Equal(c, map[string]string{"lease.setpoint.example/partitions": "3"}, c.get("demo").Annotations)
	})

	assert.Equal(t, []string{"old", "young", "old", "old", "young"},
		lease.Plan([]string{"old", "young"}, []string{"", "young", "gone", "old", ""}))
}

func TestAPartitionsKeysSpreadOverAllShards(t *testing.T) {
	for _, n := range []int{2, 4, 8} {
		route := queue.Hashed(n, queue.Shard{Name: "s"}, cache.ObjectName.String).Route
		cells := map[string]int{}
		for i := range 1000 * n * n {
			k := cache.ObjectName{Namespace: fmt.Sprint("team-", i%10), Name: fmt.Sprint("app-", i)}
			cells[fmt.Sprint(lease.PartitionOf(k, n), route(k))]++
		}
		require.Len(t, cells, n*n)
		for cell, keys := range cells {
			assert.InDelta(t, 1000, keys, 150, "partition and shard %s of %d", cell, n)
		}
	}
}
