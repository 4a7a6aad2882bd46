package main

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

func queueFairnessRows(t *table) error {
	m, err := medians(3, onEachQueue(quietTenantWait, ourQueue(1), controllerRuntimeQueue)...)
	if err != nil {
		return err
	}
	t.add(row{
		Work: "p99 wait of a quiet tenant behind another's 10,000 keys", Unit: seconds, Ours: m[0],
		Peer: "controller-runtime", Theirs: m[1], Target: timesBetter(500),
		Headline: "Queue: a quiet tenant's wait in a burst, p99",
	})
	return nil
}

// quietTenantWait gives 8 workers runs of 5 ms. One tenant adds 10,000 keys at
// once; another then adds one every 20 ms, 100 in all. It yields the 99th
// percentile of the second tenant's waits.
func quietTenantWait(q queueUnderTest) (float64, error) {
	const workers, quietKeys = 8, 100
	var (
		wg       sync.WaitGroup
		added    [quietKeys]time.Time
		waits    [quietKeys]float64
		served   atomic.Int64
		finished = make(chan struct{})
	)
	for _, k := range queueKeys(10_000, 1) {
		q.Add(k)
	}
	for range workers {
		wg.Go(func() {
			for k, stop := q.Get(); !stop && served.Load() < quietKeys; k, stop = q.Get() {
				if k.Namespace == "quiet" {
					i := queueKeyIndex(k)
					waits[i] = time.Since(added[i]).Seconds()
					if served.Add(1) == quietKeys {
						close(finished)
					}
				}
				time.Sleep(5 * time.Millisecond)
				q.Done(k)
			}
		})
	}
	tick := time.NewTicker(20 * time.Millisecond)
	defer tick.Stop()
	for i, k := range queueKeys(quietKeys, 1) {
		<-tick.C
		added[i] = time.Now()
		q.Add(queueKey{Namespace: "quiet", Name: k.Name})
	}
	select {
	case <-finished:
	case <-time.After(time.Minute):
	}
	q.ShutDown()
	wg.Wait()
	if n := served.Load(); n != quietKeys {
		return 0, fmt.Errorf("%T ran %d of the quiet tenant's %d keys", q, n, quietKeys)
	}
	return quantile(waits[:], 0.99), nil
}
