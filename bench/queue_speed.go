package main

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func queueSpeedRows(t *table) error {
	m, err := medians(9, onEachQueue(queueCycle(queueKeys(100_000, 64)), ourQueue(4), controllerRuntimeQueue, clientGoQueue)...)
	if err != nil {
		return err
	}
	const work = "Add, Get, Forget, Done of a key; 100,000 keys, 8 workers"
	t.add(row{
		Work: work, Unit: seconds, Ours: m[0], Peer: "controller-runtime", Theirs: m[1],
		Target: timesBetter(2), Headline: "Queue: time to add and hand out a key",
	})
	t.add(row{Work: work, Unit: seconds, Ours: m[0], Peer: "client-go", Theirs: m[2]})
	return nil
}

// queueScaleRows compares our queue with itself, grown in one direction at a time.
func queueScaleRows(t *table) error {
	keys := queueKeys(100_000, 64)
	m, err := medians(7, slices.Concat(
		onEachQueue(queueCycle(keys), ourQueue(4)),
		onEachQueue(queueCycle(queueKeys(1_000_000, 64)), ourQueue(4)),
		onEachQueue(queueCycle(queueKeys(100_000, 10_000)), ourQueue(4)),
		onEachQueue(queueCycle(keys), ourQueue(1000)),
	)...)
	if err != nil {
		return err
	}
	for i, grown := range []struct{ to, from string }{
		{"1,000,000 keys", "100,000"}, {"10,000 tenants", "64"}, {"1,000 shards", "4"},
	} {
		t.add(row{
			Work: "The same cycle with " + grown.to, Unit: seconds, Ours: m[i+1],
			Peer: "Setpoint with " + grown.from, Theirs: m[0], Target: timesBetter(0.5),
		})
	}
	return nil
}

// queueCycle has 2 producers add the keys while 8 workers take them. It yields
// the wall time for each key, and checks that each ran exactly once.
func queueCycle(keys []queueKey) func(queueUnderTest) (float64, error) {
	return func(q queueUnderTest) (float64, error) {
		const producers, workers = 2, 8
		var (
			wg  sync.WaitGroup
			ran [workers][]uint8
			// One shared counter would be a cost of the same order as the queue's.
			done [workers]struct {
				atomic.Int64
				_ [120]byte
			}
		)
		finished := func() bool {
			var n int64
			for w := range done {
				n += done[w].Load()
			}
			return n >= int64(len(keys))
		}
		for w := range ran {
			ran[w] = make([]uint8, len(keys))
		}
		start := time.Now()
		for w := range workers {
			wg.Go(func() {
				for k, stop := q.Get(); !stop; k, stop = q.Get() {
					ran[w][queueKeyIndex(k)]++
					q.Forget(k)
					q.Done(k)
					done[w].Add(1)
				}
			})
		}
		for part := range slices.Chunk(keys, len(keys)/producers) {
			wg.Go(func() {
				for _, k := range part {
					q.Add(k)
				}
			})
		}
		for !finished() && time.Since(start) < time.Minute { // past that, the check below names the lost key
			time.Sleep(time.Millisecond)
		}
		elapsed := time.Since(start)
		q.ShutDown()
		wg.Wait()

		for i, k := range keys {
			runs := 0
			for w := range ran {
				runs += int(ran[w][i])
			}
			if runs != 1 {
				return 0, fmt.Errorf("%T ran %v %d times, want once", q, k, runs)
			}
		}
		return elapsed.Seconds() / float64(len(keys)), nil
	}
}

func queueAllocationRows(t *table) error {
	keys := queueKeys(1000, 64)
	m, err := medians(3, onEachQueue(func(q queueUnderTest) (float64, error) {
		defer q.ShutDown()
		var err error
		// AllocsPerRun rounds down, so it is given all the keys as one run.
		total := testing.AllocsPerRun(10, func() {
			for _, k := range keys {
				q.Add(k)
				if got, _ := q.Get(); got != k {
					err = fmt.Errorf("%T handed out %v, want %v", q, got, k)
				}
				q.Forget(k)
				q.Done(k)
			}
		})
		return total / float64(len(keys)), err
	}, ourQueue(4), controllerRuntimeQueue, clientGoQueue)...)
	if err != nil {
		return err
	}
	for i, peer := range []string{"controller-runtime", "client-go"} {
		t.add(row{
			Work: "Allocations in that cycle, one key at a time", Unit: countOf(""), Ours: m[0],
			Peer: peer, Theirs: m[i+1],
		})
	}
	return nil
}
