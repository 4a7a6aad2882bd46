package queue_test

import (
	"bytes"
	"fmt"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"

	"github.com/setpoint/setpoint/queue"
)

func whole(k string) string { return k }

func captureLog(t *testing.T) *bytes.Buffer {
	var log bytes.Buffer
	klog.SetLoggerWithOptions(textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(&log))), klog.ContextualLogger(true))
	t.Cleanup(klog.ClearLogger)
	return &log
}

func TestABadShardingIsRefusedAndTheOldOneStays(t *testing.T) {
	for _, c := range []struct {
		bad  sharding
		want string
	}{
		{sharding{Route: group}, "a Route needs at least one shard"},
		{sharding{Shards: []queue.Shard{{Name: "a"}, {Name: "b"}}}, "2 shards need a Route"},
		{byGroup(queue.Shard{Name: "a"}, queue.Shard{Name: "a"}), `two shards are named "a"`},
		{byGroup(queue.Shard{Name: "a", Weight: -1}), `shard "a": Weight is -1`},
		{byGroup(queue.Shard{Name: "a", MaxInFlight: -2}), `shard "a": MaxInFlight is -2`},
		{byGroup(queue.Shard{Name: "a", Rate: -0.5}), `shard "a": Rate is -0.5`},
		{byGroup(queue.Shard{Name: "a", Rate: math.NaN()}), `shard "a": Rate is NaN`},
		{byGroup(queue.Shard{Name: "\xff"}), "not valid UTF-8"},
		{queue.Hashed(0, queue.Shard{}, group), "at least one shard"},
		{queue.Hashed[string](-1, queue.Shard{}, nil), "at least one shard"},
		{queue.Hashed[string](3, queue.Shard{}, nil), "3 shards need a Route"},
	} {
		synctest.Test(t, func(t *testing.T) {
			_, err := queue.New(options{Sharding: c.bad})
			require.ErrorContains(t, err, c.want)

			q := newQueue(t, options{Sharding: byGroup(queue.Shard{Name: "a", Weight: 2}, queue.Shard{Name: "old"})})
			q.Add("old/1")
			before := q.Stats()
			require.ErrorContains(t, q.Reshard(c.bad), c.want)
			require.Equal(t, before, q.Stats())
			q.Add("old/2")
			require.Equal(t, 2, q.Stats()[1].Waiting)
		})
	}
}

func TestTheCallersShardsAreCopied(t *testing.T) {
	s := byGroup(queue.Shard{Name: "a"})
	q := newQueue(t, options{Sharding: s})
	require.Zero(t, s.Shards[0].Weight)
	s.Shards[0].MaxInFlight = 1
	require.Equal(t, queue.Shard{Name: "a", Weight: 1}, q.Stats()[0].Shard)
}

func TestAnUnknownShardMeansTheFirstAndIsLoggedOnce(t *testing.T) {
	log := captureLog(t)
	q := newQueue(t, options{Sharding: byGroup(queue.Shard{Name: "first"}, queue.Shard{Name: "second"})})
	each(q.Add, keys("typo", 100)...)
	require.Equal(t, 100, q.Stats()[0].Waiting)
	require.Equal(t, 1, strings.Count(log.String(), "unknown shard"))
	require.Contains(t, log.String(), `shard="typo"`)

	for i := range 1000 {
		q.Add(fmt.Sprint(i))
	}
	require.Equal(t, 32, strings.Count(log.String(), "unknown shard"), "endless new names do not flood")
}

func TestAPanicInRouteOrTenantLosesNoKeyAndHoldsNoLock(t *testing.T) {
	log := captureLog(t)
	synctest.Test(t, func(t *testing.T) {
		boom := func(string) string { panic("boom") }
		broken := sharding{Shards: []queue.Shard{{Name: "first"}, {Name: "second"}}, Route: boom}
		q := newQueue(t, options{Sharding: broken, Tenant: boom})
		q.Add("add")
		q.AddBackground("background")
		q.AddAfter("timer", time.Second)
		q.AddRateLimited("retry")
		time.Sleep(time.Minute)
		require.Equal(t, 1, strings.Count(log.String(), `function="Route"`))
		require.Equal(t, 1, strings.Count(log.String(), `function="Tenant"`))
		require.Contains(t, log.String(), "sharding_test.go", "the stack shows where")

		require.NoError(t, q.Reshard(broken))
		require.Equal(t, 4, q.Stats()[0].Waiting)
		require.Equal(t, []string{"add", "retry", "timer", "background"}, run(q, 4))
	})
}

func TestRouteAndTenantMayCallTheQueue(t *testing.T) {
	var q *queue.Queue[string]
	calls := 0
	reenter := func(k string) string {
		if k != "inner" {
			calls++
			q.AddAfter("inner", 0)
		}
		return "a"
	}
	s := sharding{Shards: []queue.Shard{{Name: "a"}}, Route: reenter}
	q = newQueue(t, options{Sharding: s, Tenant: reenter})
	q.Add("k")
	require.NoError(t, q.Reshard(s))
	require.Equal(t, 3, calls)
	require.Equal(t, []string{"inner", "k"}, run(q, 2))
}

func TestARetryIsRoutedWhenItsTimerFires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		q := newQueue(t, options{Sharding: sharding{
			Shards: []queue.Shard{{Name: "0s"}, {Name: "5ms"}},
			Route:  func(string) string { return time.Since(start).String() },
		}})
		q.AddRateLimited("k")
		time.Sleep(time.Second)
		shard, _, _ := q.Waiting("k")
		require.Equal(t, "5ms", shard)
	})
}

func TestHashedIsEvenAndGrowingMovesOnlyItsShare(t *testing.T) {
	ks := keys("k", 20_000)
	for _, n := range []int{1, 4, 9} {
		before, after := queue.Hashed(n, queue.Shard{Name: "s"}, whole), queue.Hashed(n+1, queue.Shard{Name: "s"}, whole)
		sizes := map[string]int{}
		for _, k := range ks {
			to := after.Route(k)
			if sizes[to]++; to != before.Route(k) {
				require.Equal(t, after.Shards[n].Name, to, "keys move only to the new shard")
			}
		}
		require.Len(t, sizes, n+1)
		for _, size := range sizes {
			require.InEpsilon(t, len(ks)/(n+1), size, 0.1)
		}
	}
}

func TestHashedCopiesItsShardAndRoutesTheSameInEveryProcess(t *testing.T) {
	require.Equal(t,
		[]queue.Shard{{Name: "s-0", Weight: 2, MaxInFlight: 3, Rate: 4}, {Name: "s-1", Weight: 2, MaxInFlight: 3, Rate: 4}},
		queue.Hashed(2, queue.Shard{Name: "s", Weight: 2, MaxInFlight: 3, Rate: 4}, whole).Shards)

	// Computed from the published algorithms by another program.
	route := queue.Hashed(1000, queue.Shard{Name: "s"}, whole).Route
	for k, want := range map[string]string{"": "s-266", "default": "s-461", "kube-system": "s-179", "team-a/web": "s-226"} {
		require.Equal(t, want, route(k))
	}
}
