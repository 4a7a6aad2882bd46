package queue_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/setpoint/setpoint/queue"
)

func TestStatsDescribeAKnownWorkload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(t, options{Sharding: byGroup(queue.Shard{Name: "a", MaxInFlight: 5}, queue.Shard{Name: "b"}), Tenant: whole})
		q.AddBackground("a/oldest")
		time.Sleep(time.Second)
		each(q.Add, "a/1", "a/2", "a/3", "a/4", "a/4")
		get(q)
		time.Sleep(time.Second)
		q.Done("a/1")
		get(q)
		time.Sleep(time.Hour)
		get(q)
		q.AddAfter("b/1", time.Hour)
		time.Sleep(time.Second)

		require.Equal(t, []queue.ShardStats{{
			Shard:   queue.Shard{Name: "a", Weight: 1, MaxInFlight: 5},
			Waiting: 2, OldestWait: time.Hour + 3*time.Second,
			InFlight: 2, LongestRun: time.Hour + time.Second, Unfinished: time.Hour + 2*time.Second,
			Adds:   5,
			Waited: queue.Histogram{Count: 3, Seconds: 3602, Buckets: [12]uint64{0: 1, 8: 1}},
			Worked: queue.Histogram{Count: 1, Seconds: 1, Buckets: [12]uint64{8: 1}},
		}, {
			Shard: queue.Shard{Name: "b", Weight: 1}, Retries: 1,
		}}, q.Stats())
	})
}

func TestWaitingIsTrueOnlyWhileAKeyIsInLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(t, options{})
		waited := func() time.Duration {
			if _, since, ok := q.Waiting("k"); ok {
				return time.Since(since)
			}
			return -1
		}
		q.AddAfter("k", time.Second)
		require.Negative(t, waited(), "delayed")
		time.Sleep(3 * time.Second)
		q.Add("k")
		require.Equal(t, 2*time.Second, waited())
		get(q)
		q.Add("k")
		require.Negative(t, waited(), "running")
		time.Sleep(time.Second)
		q.Done("k")
		require.Zero(t, waited())
	})
}
