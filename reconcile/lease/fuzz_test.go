package lease_test

import (
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/reconcile/lease"
)

// A gate works if and only if the first Lease records its own count. Anything else
// in the annotation is refused, and quoted.
func FuzzRecordedCount(f *testing.F) {
	for _, recorded := range []string{"2", "3", "", "02", " 2", "+2", "2\n", "two", "99999999999999999999"} {
		f.Add(recorded, uint8(1))
	}
	f.Fuzz(func(t *testing.T, recorded string, n uint8) {
		count := 1 + int(n%4)
		inCluster(t, func(c *cluster) {
			_, err := c.leases.Create(c.Context(), &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{
				Name: "demo", Annotations: map[string]string{"lease.setpoint.example/partitions": recorded},
			}}, metav1.CreateOptions{})
			require.NoError(c, err)
			r := c.start(lease.Options{Partitions: count})
			if recorded == strconv.Itoa(count) {
				assert.Len(c, r.owned(), count)
			} else {
				assert.Empty(c, r.owned())
				assert.ErrorContains(c, r.stop(), "partition count of "+strconv.Quote(recorded))
			}
		})
	})
}

// Whoever holds the Leases, the plan is even, and takes nothing from a member that has room for it.
func FuzzPlan(f *testing.F) {
	f.Add(uint8(1), []byte{9, 1, 7, 0, 9})
	f.Add(uint8(4), []byte{0, 0, 0})
	f.Fuzz(func(t *testing.T, n uint8, held []byte) {
		var members, holders []string
		for i := range 1 + int(n%8) {
			members = append(members, strconv.Itoa(i))
		}
		for _, holder := range held {
			holders = append(holders, strconv.Itoa(int(holder%10)))
		}
		owners := lease.Plan(members, holders)
		share, has, kept := map[string]int{}, map[string]int{}, map[string]int{}
		for i, owner := range owners {
			require.True(t, slices.Contains(members, owner))
			share[owner]++
			has[holders[i]]++
			if owner == holders[i] {
				kept[owner]++
			}
		}
		for rank, m := range members {
			assert.Equal(t, (len(holders)+len(members)-1-rank)/len(members), share[m])
			assert.Equal(t, min(share[m], has[m]), kept[m])
		}
	})
}
