package lease_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/setpoint/setpoint/internal/test/seeds"
	"github.com/setpoint/setpoint/reconcile/lease"
)

func TestPlanIsEvenStableAndMovesLittle(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	count := func(owners []string, member string) (n int) {
		for _, o := range owners {
			if o == member {
				n++
			}
		}
		return n
	}
	for range 100 {
		members, holders := []string{"first"}, make([]string, 1+random.IntN(40))
		holders = lease.Plan(members, holders)
		for step := range 30 {
			changed := fmt.Sprint(step)
			if i := random.IntN(len(members)); len(members) > 1 && random.IntN(5) < 2 {
				changed = members[i]
				members = slices.Delete(members, i, i+1)
			} else {
				members = append(members, changed)
			}
			owners := lease.Plan(members, holders)
			total := 0
			for _, m := range members {
				total += count(owners, m)
				require.InDelta(t, float64(len(owners))/float64(len(members)), count(owners, m), 0.999)
			}
			require.Equal(t, len(owners), total)
			for _, i := range random.Perm(len(holders)) {
				if holders[i] == owners[i] {
					continue
				}
				require.Contains(t, []string{holders[i], owners[i]}, changed, "a move between bystanders")
				for _, holders[i] = range []string{"", owners[i]} {
					require.Equal(t, owners, lease.Plan(members, holders), "the plan changed while it was carried out")
				}
			}
		}
	}
}

func requireBalanced(c *cluster, n int, replicas ...*replica) {
	c.Helper()
	var all []int
	for _, r := range replicas {
		require.InDelta(c, float64(n)/float64(len(replicas)), len(r.owned()), 0.999)
		require.NoError(c, r.Check())
		all = append(all, r.owned()...)
	}
	require.Len(c, all, n)
	slices.Sort(all)
	require.Len(c, slices.Compact(all), n)
}

func TestSharesFollowJoinsAndStopsAtOnce(t *testing.T) {
	for _, n := range []int{2, 7, 16} {
		inCluster(t, func(c *cluster) {
			var replicas []*replica
			for range 4 {
				replicas = append(replicas, c.start(lease.Options{Partitions: n}))
				requireBalanced(c, n, replicas...)
			}
			for len(replicas) > 1 {
				require.NoError(c, replicas[0].stop())
				replicas = replicas[1:]
				requireBalanced(c, n, replicas...)
			}
			c.kube.ClearActions()
			wait(10 * retryPeriod)
			assert.Len(c, c.kube.Actions(), 10*(n+1), "one write a period for each partition and member")
		})
	}
}

func TestADeadReplicaLosesItsShareAndItsMembership(t *testing.T) {
	inCluster(t, func(c *cluster) {
		opts := lease.Options{Partitions: 6}
		dead, a, b := c.start(opts), c.start(opts), c.start(opts)
		require.Len(c, c.names(), 6+3)
		dead.set(refuse)
		wait(leaseDuration + retryPeriod)
		requireBalanced(c, 6, a, b)
		assert.Len(c, c.names(), 6+2)

		dead.set(nil) // it was only cut off
		wait(2 * retryPeriod)
		requireBalanced(c, 6, dead, a, b)
		require.NoError(c, b.stop())
		assert.Len(c, c.names(), 6+2)
	})
}

func TestAReplicaThatCannotWatchIsLeftNoShare(t *testing.T) {
	inCluster(t, func(c *cluster) {
		opts := lease.Options{Partitions: 6}
		blind, a, b := c.start(opts), c.start(opts), c.start(opts)
		blind.set(blinded)
		wait(time.Minute)
		require.NoError(c, b.stop())
		assert.Len(c, blind.owned(), 2, "it works on")
		assert.Len(c, a.owned(), 4)
	})
}

func TestRebalancingWaitsForRunsAndSkipsAStuckPartition(t *testing.T) {
	inCluster(t, func(c *cluster) {
		a := c.start(lease.Options{Partitions: 2})
		k := keyIn(1, 2)
		run, leave := a.enter(k)
		b := c.start(lease.Options{Partitions: 2})
		wait(gracePeriod - time.Second)
		require.NoError(c, run.Err())
		assert.False(c, a.admits(k))

		wait(time.Minute)
		require.Error(c, run.Err())
		assert.True(c, a.admits(k), "one stuck run does not idle the whole partition")
		assert.Empty(c, b.owned())
		assert.Equal(c, 1, strings.Count(a.logs.String(), "ignores cancellation"))

		leave()
		wait(retryPeriod)
		requireBalanced(c, 2, a, b)
	})
}

func TestSeededChurnNeverOverlaps(t *testing.T) {
	const n = 6
	for seed := range seeds.Count(3, 60) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			inCluster(t, func(c *cluster) {
				var (
					mu       sync.Mutex
					running  [n]*replica
					runs     int
					workers  sync.WaitGroup
					replicas []*replica
				)
				work := func(r *replica, i int) {
					for k := keyIn(i, n); !r.ended(); time.Sleep(130 * time.Millisecond) {
						ctx, leave, ok := r.Enter(context.Background(), k)
						if !ok {
							continue
						}
						mu.Lock()
						assert.Nil(c, running[i], "partition %d runs twice", i)
						running[i], runs = r, runs+1
						mu.Unlock()
						select {
						case <-time.After(time.Duration(1+4*i) * time.Second):
						case <-ctx.Done():
							time.Sleep(4 * time.Second) // slow to stop, but within the margin
						}
						mu.Lock()
						running[i] = nil
						mu.Unlock()
						leave()
					}
				}
				slow := func(context.Context, string) error { time.Sleep(300 * time.Millisecond); return nil }
				faults := []fault{nil, nil, nil, refuse, hang, only("event", refuse), blinded, only("reply", refuse), only("update", hang), only("update", slow), only("get", forbid), only("watch", refuse), only("reply", slow)}

				random := rand.New(rand.NewPCG(seed, 0))
				for range 60 {
					switch i := random.IntN(max(len(replicas), 1)); {
					case len(replicas) < 2 || len(replicas) < 5 && random.IntN(4) == 0:
						r := c.start(lease.Options{Partitions: n})
						replicas = append(replicas, r)
						for i := range n {
							workers.Go(func() { work(r, i) })
						}
					case random.IntN(4) == 0:
						replicas[i].cancel()
						replicas = slices.Delete(replicas, i, i+1)
					default:
						replicas[i].set(faults[random.IntN(len(faults))])
					}
					wait(time.Duration(random.IntN(12_000)) * time.Millisecond)
				}
				for _, r := range replicas {
					r.set(nil)
				}
				wait(time.Minute)
				requireBalanced(c, n, replicas...)
				assert.Len(c, c.names(), n+len(replicas))
				for _, r := range replicas {
					r.cancel()
				}
				workers.Wait()
				assert.Greater(c, runs, 100)
			})
		})
	}
}

// The server may commit a write after its client has stopped waiting for it.
func TestAClaimInFlightIsReleasedIfItIsNoLongerWanted(t *testing.T) {
	for name, stops := range map[string]bool{"another joins": false, "it stops": true} {
		t.Run(name, func(t *testing.T) {
			inCluster(t, func(c *cluster) {
				opts := lease.Options{Partitions: 2}
				slow, leaving := c.start(opts), c.start(opts)
				warm := make(chan error, 1)
				defer close(warm)
				opts.WaitFor = func(context.Context) error { return <-warm }
				slower := c.start(opts)
				slow.commitDelay.Store(int64(100 * time.Millisecond))
				slower.commitDelay.Store(int64(200 * time.Millisecond))
				require.NoError(c, leaving.stop()) // slow now claims partition 1
				if stops {
					require.NoError(c, slow.stop())
					wait(time.Second)
					assert.Empty(c, c.holder("demo-partition-1"))
					return
				}
				warm <- nil
				wait(time.Second)
				requireBalanced(c, 2, slow, slower)
			})
		})
	}
}
