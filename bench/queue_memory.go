package main

import (
	"fmt"
	"runtime"
)

// queueMemoryRows counts the queue's own heap: the keys' strings exist beforehand.
func queueMemoryRows(t *table) error {
	keys := queueKeys(1_000_000, 64)
	// Heap sizes do not vary between rounds, and the peer's round takes seconds.
	m, err := mediansOfEach(1, onEachQueue(func(q queueUnderTest) ([]float64, error) {
		defer q.ShutDown()
		empty := liveHeap()
		for _, k := range keys {
			q.Add(k)
		}
		if n := q.Len(); n != len(keys) {
			return nil, fmt.Errorf("%T holds %d keys, want %d", q, n, len(keys))
		}
		full := liveHeap()
		for range keys {
			k, _ := q.Get()
			q.Forget(k)
			q.Done(k)
		}
		if n := q.Len(); n != 0 {
			return nil, fmt.Errorf("%T holds %d keys after the drain", q, n)
		}
		drained := liveHeap()
		runtime.KeepAlive(keys)
		return []float64{(full - empty) / float64(len(keys)), max(drained-empty, 0)}, nil
	}, ourQueue(4), controllerRuntimeQueue)...)
	if err != nil {
		return err
	}
	t.add(row{
		Work: "Heap for each of 1,000,000 waiting keys", Unit: byteSize, Ours: m[0][0],
		Peer: "controller-runtime", Theirs: m[1][0], Target: atMost(200), Headline: "Queue: memory for a waiting key",
	})
	t.add(row{
		Work: "Heap still held after they drain", Unit: byteSize, Ours: m[0][1],
		Peer: "controller-runtime", Theirs: m[1][1], Target: atMost(5e6),
	})
	return nil
}
