package queue_test

import (
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/setpoint/setpoint/queue"
)

func TestSaturatedShardsShareStartsByWeight(t *testing.T) {
	for _, scale := range []int{1, 100} {
		q := newQueue(t, options{Sharding: byGroup(
			queue.Shard{Name: "heavy", Weight: 9 * scale}, queue.Shard{Name: "light", Weight: scale},
		)})
		each(q.Add, slices.Concat(keys("heavy", 1000), keys("light", 1000))...)
		got := run(q, 1000)
		require.InDelta(t, 100, countGroups(got)["light"], 1)
		for window := range slices.Chunk(got, 20) {
			require.InDelta(t, 2, countGroups(window)["light"], 1, "the share is spread evenly")
		}
	}
}

func TestAnIdleShardGivesItsShareAwayAndSavesNoCredit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(t, options{Sharding: byGroup(queue.Shard{Name: "a"}, queue.Shard{Name: "b"})})
		each(q.Add, keys("a", 1000)...)
		run(q, 500)
		each(q.Add, keys("b", 500)...)
		require.InDelta(t, 50, countGroups(run(q, 100))["a"], 1)
	})
}

func TestAShardKeepsItsWeightThoughItMeetsItsCapAtEveryStart(t *testing.T) {
	q := newQueue(t, options{Sharding: byGroup(queue.Shard{Name: "a", Weight: 3, MaxInFlight: 1}, queue.Shard{Name: "b"})})
	each(q.Add, slices.Concat(keys("a", 400), keys("b", 400))...)
	require.InDelta(t, 300, countGroups(run(q, 400))["a"], 1)
}

func TestAShardAtItsCapWaitsWhileOthersRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(t, options{Sharding: byGroup(queue.Shard{Name: "stuck", MaxInFlight: 2}, queue.Shard{Name: "b"})})
		each(q.Add, keys("stuck", 5)...)
		require.Equal(t, []string{"stuck/0", "stuck/1"}, []string{get(q), get(q)})
		each(q.Add, keys("b", 5)...)
		require.Equal(t, keys("b", 5), run(q, 5))
		require.Equal(t, 3, q.Len())

		next := blockedGet(t, q)
		q.Done("stuck/1")
		require.Equal(t, "stuck/2", <-next)
		blockedGet(t, q)
	})
}

func TestARateCapCoversEventsTimersAndRetries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(t, options{Sharding: byGroup(queue.Shard{Name: "cloud", Rate: 10})})
		time.Sleep(time.Minute) // idleness earns no burst
		all := keys("cloud", 120)
		each(q.Add, all[:30]...)
		each(q.AddBackground, all[30:60]...)
		each(q.AddRateLimited, all[60:90]...)
		each(func(k string) { q.AddAfter(k, time.Second) }, all[90:]...)

		var (
			wg     sync.WaitGroup
			mu     sync.Mutex
			ran    []string
			starts []time.Time
		)
		for range 8 {
			wg.Go(func() {
				for k, stop := q.Get(); !stop; k, stop = q.Get() {
					mu.Lock()
					ran, starts = append(ran, k), append(starts, time.Now())
					mu.Unlock()
					time.Sleep(250 * time.Millisecond)
					q.Done(k)
				}
			})
		}
		time.Sleep(time.Minute)
		q.ShutDown()
		wg.Wait()

		require.ElementsMatch(t, all, ran)
		for i := 1; i < len(starts); i++ {
			require.Equal(t, 100*time.Millisecond, starts[i].Sub(starts[i-1]))
		}
	})
}

func TestRateCapsAreIndependentAndDelayNoOtherShard(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(t, options{Sharding: byGroup(
			queue.Shard{Name: "a", Rate: 1}, queue.Shard{Name: "b", Rate: 0.4}, queue.Shard{Name: "free"},
		)})
		each(q.Add, slices.Concat(keys("a", 4), keys("b", 2), keys("free", 2))...)
		start, at := time.Now(), map[string]float64{}
		for range 8 {
			k := get(q)
			at[k] = time.Since(start).Seconds()
		}
		require.Equal(t, map[string]float64{
			"a/0": 0, "a/1": 1, "a/2": 2, "a/3": 3, "b/0": 0, "b/1": 2.5, "free/0": 0, "free/1": 0,
		}, at)
	})
}
