package queue_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/util/workqueue"
)

func TestBehavesLikeClientGosQueue(t *testing.T) {
	for seed := range uint64(200) {
		var ours, theirs []string
		synctest.Test(t, func(t *testing.T) { ours = play(seed, newQueue(t, options{})) })
		synctest.Test(t, func(*testing.T) {
			perKey := workqueue.NewTypedItemExponentialFailureRateLimiter[string](5*time.Millisecond, 1000*time.Second)
			theirs = play(seed, workqueue.NewTypedRateLimitingQueue(perKey))
		})
		for i := range min(len(ours), len(theirs)) {
			if ours[i] != theirs[i] {
				require.Equal(t, theirs[max(i-10, 0):i+1], ours[max(i-10, 0):i+1], "seed %d, line %d", seed, i)
			}
		}
		require.Len(t, ours, len(theirs), "seed %d", seed)
	}
}

// play applies random operations to q, and returns all that a caller could see.
func play(seed uint64, q workqueue.TypedRateLimitingInterface[string]) (seen []string) {
	const steps = 500
	var (
		rng      = rand.New(rand.NewPCG(seed, 0))
		ks       = keys("k", 1+rng.IntN(30))
		start    = time.Now()
		running  []string
		getting  bool // one Get at a time, since which of several wakes is not defined
		got      = make(chan string, 1)
		drained  = make(chan time.Duration, 1)
		shutAt   = steps/2 + rng.IntN(steps)
		drainAt  = steps/2 + rng.IntN(steps)
		note     = func(a ...any) { seen = append(seen, fmt.Sprintln(a...)) }
		gotAfter time.Duration
	)
	defer q.ShutDown()
	for step := range steps {
		k, d := ks[rng.IntN(len(ks))], time.Duration(rng.IntN(40)-5)*time.Millisecond
		switch op := rng.IntN(12); {
		case step == shutAt:
			note("ShutDown")
			q.ShutDown()
		case step == drainAt:
			note("ShutDownWithDrain")
			go func() { q.ShutDownWithDrain(); drained <- time.Since(start) }()
		case op < 2:
			note("Add", k)
			q.Add(k)
		case op < 3:
			note("AddAfter", k, d)
			q.AddAfter(k, d)
		case op < 4:
			note("AddRateLimited", k)
			q.AddRateLimited(k)
		case op < 5:
			note("Forget", k)
			q.Forget(k)
		case op < 8 && !getting:
			getting = true
			go func() {
				k, shutdown := q.Get()
				if gotAfter = time.Since(start); shutdown != (k == "") {
					k = "a wrong shutdown flag"
				}
				got <- k
			}()
		case op < 11 && len(running) > 0:
			i := rng.IntN(len(running))
			note("Done", running[i])
			q.Done(running[i])
			running = slices.Delete(running, i, i+1)
		default:
			time.Sleep(d)
		}
		// Delays are whole milliseconds, so with this no two timers tie: client-go's
		// order among those is not defined.
		time.Sleep(time.Nanosecond)
		synctest.Wait()

		if len(got) > 0 {
			k := <-got
			note("Get returned", k, "at", gotAfter)
			if getting = false; k != "" {
				running = append(running, k)
			}
		}
		if len(drained) > 0 {
			note("drained at", <-drained)
		}
		note("Len", q.Len(), "NumRequeues", q.NumRequeues(k), "ShuttingDown", q.ShuttingDown())
	}
	for _, k := range running {
		q.Done(k)
	}
	synctest.Wait()
	return seen
}
