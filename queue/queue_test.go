package queue_test

import (
	"fmt"
	"math"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/util/workqueue"

	"github.com/setpoint/setpoint/queue"
)

// Keys in these tests look like "group/name". Most tests run under synctest,
// where time is exact and a Get that blocks for good is a failure.
type (
	options  = queue.Options[string]
	sharding = queue.Sharding[string]
)

func group(k string) string {
	g, _, _ := strings.Cut(k, "/")
	return g
}

// byGroup routes each key to the shard that is named like its group.
func byGroup(shards ...queue.Shard) sharding { return sharding{Shards: shards, Route: group} }

func newQueue(t *testing.T, opts options) *queue.Queue[string] {
	t.Helper()
	q, err := queue.New(opts)
	require.NoError(t, err)
	t.Cleanup(q.ShutDown)
	return q
}

func keys(group string, n int) []string {
	ks := make([]string, n)
	for i := range ks {
		ks[i] = fmt.Sprintf("%s/%d", group, i)
	}
	return ks
}

func each(add func(string), ks ...string) {
	for _, k := range ks {
		add(k)
	}
}

func get(q *queue.Queue[string]) string {
	k, _ := q.Get()
	return k
}

// run takes and finishes n keys, and returns them in order.
func run(q *queue.Queue[string], n int) []string {
	ks := make([]string, n)
	for i := range ks {
		ks[i] = get(q)
		q.Done(ks[i])
	}
	return ks
}

func countGroups(ks []string) map[string]int {
	counts := map[string]int{}
	for _, k := range ks {
		counts[group(k)]++
	}
	return counts
}

// blockedGet starts a Get, checks that it blocks, and returns where its key will arrive.
func blockedGet(t *testing.T, q *queue.Queue[string]) <-chan string {
	t.Helper()
	got := make(chan string, 1)
	go func() { got <- get(q) }()
	synctest.Wait()
	if len(got) > 0 {
		t.Fatalf("Get returned %q, want it to block", <-got)
	}
	return got
}

func TestAKeyRoutedToTwoShardsInTurnWaitsOnceAndNeverOverlaps(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		to := "a"
		q := newQueue(t, options{Sharding: sharding{
			Shards: []queue.Shard{{Name: "a"}, {Name: "b"}},
			Route:  func(string) string { return to },
		}})
		addVia := func(shard string) { to = shard; q.Add("k") }

		each(addVia, "a", "b", "a", "b")
		require.Equal(t, 1, q.Len())
		shard, _, _ := q.Waiting("k")
		require.Equal(t, "b", shard)

		require.Equal(t, "k", get(q))
		each(addVia, "a", "b", "a")
		second := blockedGet(t, q)
		q.Done("k")
		require.Equal(t, "k", <-second)
		require.Equal(t, 1, q.Stats()[0].InFlight, "the latest route counts")
		q.Done("k")
		blockedGet(t, q)
	})
}

func TestAStrayDoneChangesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(t, options{Sharding: byGroup(queue.Shard{Name: "a", MaxInFlight: 1})})
		each(q.Add, "a/1", "a/2")
		require.Equal(t, "a/1", get(q))
		each(q.Done, "a/2", "a/unknown")
		require.Equal(t, 1, q.Len())
		blockedGet(t, q)
	})
}

func TestEveryIdleWorkerIsWoken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(t, options{})
		var workers []<-chan string
		for range 5 {
			workers = append(workers, blockedGet(t, q))
		}
		each(q.Add, keys("a", 5)...)
		var got []string
		for _, w := range workers {
			got = append(got, <-w)
		}
		require.ElementsMatch(t, keys("a", 5), got)
	})
}

func TestAfterShutDownGetNeitherBlocksNorExceedsACap(t *testing.T) {
	for _, capped := range []queue.Shard{{Name: "a", MaxInFlight: 1}, {Name: "a", Rate: 1}} {
		synctest.Test(t, func(t *testing.T) {
			q := newQueue(t, options{Sharding: byGroup(capped)})
			each(q.Add, "a/1", "a/2")
			require.Equal(t, "a/1", get(q))
			blocked := blockedGet(t, q)
			q.ShutDown()
			require.Empty(t, <-blocked)
			_, shutdown := q.Get()
			require.True(t, shutdown)

			time.Sleep(time.Second)
			q.Done("a/1")
			require.Equal(t, "a/2", get(q), "the backlog is still handed out")
		})
	}
}

func TestManyFailingKeysDoNotDelayAnotherKeysRetry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(t, options{})
		each(q.AddRateLimited, keys("failing", 5000)...)
		start := time.Now()
		q.AddRateLimited("unrelated")
		require.Equal(t, append(keys("failing", 5000), "unrelated"), run(q, 5001))
		require.Equal(t, 5*time.Millisecond, time.Since(start))
	})
}

func TestDefaultBackoffDoublesUpToItsLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(t, options{})
		want := 5 * time.Millisecond
		for range 100 {
			start := time.Now()
			q.AddRateLimited("k")
			run(q, 1)
			require.Equal(t, want, time.Since(start))
			want = min(2*want, 1000*time.Second)
		}
	})
}

func TestBackoffIsReplaceable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(t, options{Backoff: workqueue.NewTypedItemFastSlowRateLimiter[string](time.Minute, time.Hour, 1)})
		start := time.Now()
		q.AddRateLimited("k")
		run(q, 1)
		require.Equal(t, time.Minute, time.Since(start))
		require.Equal(t, 1, q.NumRequeues("k"))
		q.Forget("k")
		require.Zero(t, q.NumRequeues("k"))
	})
}

func TestExtremeDelaysAndRatesDoNotOverflow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(t, options{Sharding: byGroup(
			queue.Shard{Name: "slow", Rate: math.SmallestNonzeroFloat64},
			queue.Shard{Name: "fast", Rate: math.Inf(1), Weight: math.MaxInt},
		)})
		time.Sleep(time.Second)
		q.AddAfter("fast/never", math.MaxInt64)
		q.AddAfter("fast/now", math.MinInt64)
		each(q.Add, "fast/too", "slow/1", "slow/2")
		require.ElementsMatch(t, []string{"fast/now", "fast/too", "slow/1"}, run(q, 3))
		time.Sleep(24 * time.Hour)
		blockedGet(t, q)
	})
}

func TestWaitingAndDelayedKeysHoldNoGoroutine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(t, options{Sharding: byGroup(queue.Shard{Name: "a", Rate: 1})})
		for _, k := range keys("a", 1000) {
			q.Add(k)
			q.AddAfter(k, time.Hour)
		}
		run(q, 2)
		synctest.Wait()
		stacks := make([]byte, 1<<20)
		require.NotContains(t, string(stacks[:runtime.Stack(stacks, true)]), "setpoint/queue.")
	})
}

func TestMemoryReturnsAfterAMillionKeys(t *testing.T) {
	heap := func() int64 {
		runtime.GC()
		var m runtime.MemStats
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	synctest.Test(t, func(t *testing.T) {
		// Every fifth key also has a tenant, a timer and a failure count of its own.
		q, err := queue.New(queue.Options[int]{Tenant: func(k int) string {
			if k%5 == 0 {
				return fmt.Sprint(k)
			}
			return ""
		}})
		require.NoError(t, err)
		defer q.ShutDown()
		const n = 1_000_000
		before := heap()
		for k := range n {
			if k%5 == 0 {
				q.AddRateLimited(k)
			} else {
				q.Add(k)
			}
		}
		time.Sleep(time.Second)
		require.Equal(t, n, q.Len())
		require.Greater(t, heap()-before, int64(50<<20))
		for q.Len() > 1 { // one that stays must not pin the rest
			k, _ := q.Get()
			q.Forget(k)
			q.Done(k)
		}
		require.Less(t, heap()-before, int64(1<<20))
	})
}
