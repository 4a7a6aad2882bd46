package queue_test

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/setpoint/setpoint/queue"
)

// The stress test's keys fall into groups. Each group but the last has caps that
// every sharding keeps, in whichever shard; the last group's keys wander.
const (
	stressKeys = 120
	serial     = 0 // MaxInFlight 1, in a shard whose name changes
	three      = 1 // MaxInFlight 3, in a shard whose name changes
	limited    = 2 // Rate 1000, in a shard whose name stays
	groups     = 6
)

// stressSharding returns a random sharding whose route gives changing answers.
func stressSharding(rng *rand.Rand) queue.Sharding[int] {
	shards := []queue.Shard{
		serial:  {Name: fmt.Sprint("serial-", rng.IntN(3)), MaxInFlight: 1},
		three:   {Name: fmt.Sprint("three-", rng.IntN(3)), MaxInFlight: 3},
		limited: {Name: "limited", Rate: 1000},
	}
	for i := range 3 { // sometimes the serial group's former shard stays, empty
		if name := fmt.Sprint("serial-", i); name != shards[serial].Name && rng.IntN(2) == 0 {
			shards = append(shards, queue.Shard{Name: name, MaxInFlight: 1})
		}
	}
	free := 1 + rng.IntN(5)
	for i := range free {
		shards = append(shards, queue.Shard{Name: fmt.Sprint("free-", i), Weight: rng.IntN(10), MaxInFlight: rng.IntN(4)})
	}
	var asked atomic.Int64
	return queue.Sharding[int]{Shards: shards, Route: func(k int) string {
		n := int(asked.Add(1))
		if n%7 == 0 {
			runtime.Gosched()
		}
		if k%groups <= limited {
			return shards[k%groups].Name
		}
		return shards[len(shards)-1-n%free].Name
	}}
}

// The bubble makes rates exact and a lost wake-up visible; its goroutines still run in parallel.
func TestStressNoOverlapNoLostAddNoCapExceeded(t *testing.T) {
	for seed := range uint64(8) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { stress(t, seed) })
		})
	}
}

func stress(t *testing.T, seed uint64) {
	var (
		wanted, served [stressKeys]atomic.Int64 // versions: bumped before an add, read by a run
		running        [stressKeys]atomic.Int64
		inGroup        [groups]atomic.Int64
		lastLimited    atomic.Int64
		tenants        atomic.Int64
		workers, load  sync.WaitGroup
	)
	newRand := func(stream int) *rand.Rand { return rand.New(rand.NewPCG(seed, uint64(stream))) }
	pause := func(rng *rand.Rand) { time.Sleep(time.Duration(rng.IntN(3)) * 100 * time.Microsecond) }
	q, err := queue.New(queue.Options[int]{
		Sharding: stressSharding(newRand(0)),
		Tenant:   func(k int) string { return fmt.Sprint((k + int(tenants.Add(1)/100)) % 5) },
	})
	require.NoError(t, err)

	for w := range 12 {
		workers.Go(func() {
			rng := newRand(100 + w)
			for k, stop := q.Get(); !stop; k, stop = q.Get() {
				assert.EqualValues(t, 1, running[k].Add(1), "key %d is on two workers", k)
				switch n := inGroup[k%groups].Add(1); k % groups {
				case serial:
					assert.EqualValues(t, 1, n, "MaxInFlight 1")
				case three:
					assert.LessOrEqual(t, n, int64(3), "MaxInFlight 3")
				case limited:
					now := time.Now().UnixNano()
					assert.GreaterOrEqual(t, now-lastLimited.Swap(now), int64(time.Millisecond), "Rate 1000")
				}
				served[k].Store(wanted[k].Load())
				pause(rng)
				q.Forget(k)
				inGroup[k%groups].Add(-1)
				running[k].Add(-1)
				q.Done(k)
			}
		})
	}

	// Each wave ends in quiet, where an add that was lost is not hidden by a later one.
	for wave := range 20 {
		for p := range 4 {
			load.Go(func() {
				rng := newRand(1000 + wave*10 + p)
				adds := []func(int){q.Add, q.Add, q.AddBackground, q.AddRateLimited, func(k int) { q.AddAfter(k, time.Millisecond) }}
				for range 100 {
					k := rng.IntN(stressKeys)
					wanted[k].Add(1)
					adds[rng.IntN(len(adds))](k)
					pause(rng)
				}
			})
		}
		for r := range 2 {
			load.Go(func() {
				rng := newRand(2000 + wave*10 + r)
				for range 25 {
					assert.NoError(t, q.Reshard(stressSharding(rng)))
					q.Stats()
					pause(rng)
					pause(rng)
					pause(rng)
				}
			})
		}
		load.Wait()
		time.Sleep(time.Hour)
		for k := range stressKeys {
			assert.Equal(t, wanted[k].Load(), served[k].Load(), "wave %d lost an add of key %d", wave, k)
		}
		assert.Zero(t, q.Len())
		for _, s := range q.Stats() {
			assert.Zero(t, s.Waiting+s.InFlight, s.Name)
		}
	}
	q.ShutDownWithDrain()
	workers.Wait()
}
