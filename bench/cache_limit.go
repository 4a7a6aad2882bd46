package main

import (
	"context"
	"fmt"
	"math"

	"github.com/setpoint/setpoint/bench/cachecmd/session"
	"github.com/setpoint/setpoint/internal/cmdline"
	"github.com/setpoint/setpoint/internal/test/cluster"
)

// A large cache under the memory limit that package app would give Go in a small container.
var _ = register("cache-limit", 24, cacheArea(cacheUnderALimit))

func cacheUnderALimit(ctx context.Context, dir string, t *table) error {
	const container = 256 << 20
	r, err := newReplay(dir, session.Pods, cluster.New(1).Pods(cacheObjects(150_000), 10), blankPod)
	if err != nil {
		return err
	}
	defer r.server.Close()
	on := r.target()
	on.memoryLimit = int64(math.Floor(cmdline.HeapShare * container))
	figures, err := cacheRun(ctx, dir, cacheCompact, on, cachePeak)()
	if err != nil {
		return err
	}
	work := fmt.Sprintf("%s Pods, compact, with the limit of a container of %d MiB: ", digits(float64(on.objects)), container>>20)
	t.add(row{Work: work + "heap", Unit: byteSize, Ours: figures[cacheHeap]})
	t.add(row{Work: work + "peak RSS through start and relist", Unit: byteSize, Ours: figures[cachePeak], Target: atMost(256e6)})
	t.add(row{Work: work + "CPU to start", Unit: seconds, Ours: figures[cacheStartCPU]})
	return nil
}
