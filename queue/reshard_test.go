package queue_test

import (
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/setpoint/setpoint/queue"
)

// allTo routes every key to the last of the shards.
func allTo(shards ...queue.Shard) sharding {
	return sharding{Shards: shards, Route: func(string) string { return shards[len(shards)-1].Name }}
}

func TestReshardKeepsOrderAgeUrgencyAndRetryState(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(t, options{Sharding: byGroup(queue.Shard{Name: "a"}, queue.Shard{Name: "b"}, queue.Shard{Name: "c"})})
		q.AddBackground("a/background")
		each(q.Add, "a/1", "b/1", "c/1", "b/2", "a/2")
		q.AddRateLimited("a/retry")
		start := time.Now()
		time.Sleep(time.Millisecond)

		require.NoError(t, q.Reshard(allTo(queue.Shard{Name: "b"})))
		shard, since, _ := q.Waiting("a/1")
		require.Equal(t, "b", shard)
		require.True(t, since.Equal(start))
		require.Equal(t, 1, q.NumRequeues("a/retry"))
		require.Equal(t, []string{"a/1", "b/1", "c/1", "b/2", "a/2", "a/background", "a/retry"}, run(q, 7))
		require.EqualValues(t, 2+1, q.Stats()[0].Adds, "b keeps its counters")
	})
}

func TestReshardChangesWeights(t *testing.T) {
	q := newQueue(t, options{Sharding: byGroup(queue.Shard{Name: "a", Weight: 9}, queue.Shard{Name: "b"})})
	each(q.Add, slices.Concat(keys("a", 500), keys("b", 500))...)
	run(q, 100)
	require.NoError(t, q.Reshard(byGroup(queue.Shard{Name: "a"}, queue.Shard{Name: "b", Weight: 3})))
	require.InDelta(t, 75, countGroups(run(q, 100))["b"], 2)
}

func TestConstantReshardingUpsetsNeitherWeightsNorTurnsNorRates(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := byGroup(queue.Shard{Name: "a", Weight: 3}, queue.Shard{Name: "b"}, queue.Shard{Name: "slow", Rate: 1})
		q := newQueue(t, options{Sharding: s, Tenant: func(k string) string { return k[:3] }})
		each(q.Add, slices.Concat(keys("a/x", 100), keys("a/y", 100), keys("b", 100), keys("slow", 100))...)
		counts := map[string]int{}
		for range 81 {
			require.NoError(t, q.Reshard(s))
			k := run(q, 1)[0]
			counts[group(k)]++
			counts[k[:3]]++
		}
		require.Equal(t, 1, counts["slow"])
		require.InDelta(t, 20, counts["b"], 1)
		require.InDelta(t, 30, counts["a/y"], 1)
	})
}

func TestLiftingACapWakesEveryWorkerThatItHeld(t *testing.T) {
	for _, capped := range []queue.Shard{{Name: "a", MaxInFlight: 1}, {Name: "a", Rate: 0.001}} {
		synctest.Test(t, func(t *testing.T) {
			q := newQueue(t, options{Sharding: byGroup(capped)})
			each(q.Add, keys("a", 3)...)
			get(q)
			one, two := blockedGet(t, q), blockedGet(t, q)
			start := time.Now()
			require.NoError(t, q.Reshard(byGroup(queue.Shard{Name: "a"})))
			require.ElementsMatch(t, []string{"a/1", "a/2"}, []string{<-one, <-two})
			require.Zero(t, time.Since(start))
		})
	}
}

func TestKeysThatACapKeptApartStayApartWhenTheyMove(t *testing.T) {
	old, other, target := queue.Shard{Name: "old", MaxInFlight: 1}, queue.Shard{Name: "other"}, queue.Shard{Name: "new", MaxInFlight: 1}
	for name, steps := range map[string][]sharding{
		"the old shard stays":     {allTo(old, target)},
		"the old shard goes":      {allTo(target)},
		"by way of another shard": {allTo(old, other), allTo(old, other, target), allTo(target)},
		"there and back":          {allTo(old, target), allTo(target, old)},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				q := newQueue(t, options{Sharding: allTo(old)})
				each(q.Add, "first", "second")
				require.Equal(t, "first", get(q))
				q.Add("first")
				for _, s := range steps {
					require.NoError(t, q.Reshard(s))
				}
				next := blockedGet(t, q)
				q.Done("first")
				require.Equal(t, "second", <-next)
				next = blockedGet(t, q)
				q.Done("second")
				require.Equal(t, "first", <-next)
			})
		})
	}
}

func TestTheQueueServesWhileReshardAsksTheRoute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(t, options{})
		each(q.Add, "served", "kept", "relabelled")
		var relabelled atomic.Bool
		proceed, done := make(chan struct{}), make(chan error)
		go func() {
			done <- q.Reshard(sharding{
				Shards: []queue.Shard{{Name: "a"}, {Name: "b"}},
				Route: func(k string) string {
					if k == "relabelled" && !relabelled.Load() {
						<-proceed
						return "a" // out of date by now
					}
					return "b"
				},
			})
		}()
		synctest.Wait()
		require.Equal(t, []string{"served"}, run(q, 1))
		relabelled.Store(true)
		each(q.Add, "relabelled", "late")
		require.Equal(t, "default", q.Stats()[0].Name)

		close(proceed)
		require.NoError(t, <-done)
		require.Equal(t, 3, q.Stats()[1].Waiting)
		require.Equal(t, []string{"kept", "relabelled", "late"}, run(q, 3))
	})
}

func TestAnAddThatAReshardOvertakesIsRoutedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		proceed := make(chan struct{})
		q := newQueue(t, options{Sharding: sharding{
			Shards: []queue.Shard{{Name: "old"}},
			Route:  func(string) string { <-proceed; return "old" },
		}})
		go q.Add("k")
		synctest.Wait()
		require.NoError(t, q.Reshard(sharding{}))
		close(proceed)
		synctest.Wait()
		shard, _, _ := q.Waiting("k")
		require.Equal(t, "default", shard)
	})
}
