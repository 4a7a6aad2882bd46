package main

import (
	"context"
	"fmt"
	"os"
	"time"
)

// One ConfigMap controller, as a process of its own on a real API server. The
// contenders are in wholecmd, and have the same workers, client rate and wire format.
var _ = register("whole", 20, func(ctx context.Context, t *table) error {
	rig, err := newWholeRig(ctx)
	if err != nil {
		return err
	}
	defer rig.close()
	for _, rows := range []func(context.Context, *wholeRig, *table) error{wholeSizes, wholeParents, wholeLoad} {
		if err := rows(ctx, rig, t); err != nil {
			return err
		}
	}
	return nil
})

const (
	wholePeer = "controller-runtime"

	wholeParentCount = 200
	wholeLag         = 100 * time.Millisecond
	wholeFew         = 10_000
	wholeMany        = 100_000
)

// wholeShare wants our figure to be at most this fraction of the peer's.
func wholeShare(fraction float64) target {
	return func(r row) (string, bool) {
		return fmt.Sprintf("≤ %g of the peer's", fraction), r.Ours <= fraction*r.Theirs
	}
}

func wholeSizes(_ context.Context, rig *wholeRig, t *table) error {
	size := map[string]float64{}
	for _, name := range wholePrograms {
		info, err := os.Stat(rig.binary(name))
		if err != nil {
			return err
		}
		size[name] = float64(info.Size())
	}
	t.add(row{
		Work: "Stripped binary without app, with only crdclient", Unit: byteSize, Ours: size["small"], Peer: wholePeer, Theirs: size["peer"],
		Target: wholeShare(0.55),
	})
	t.add(row{Work: "Stripped binary without app, with a generated clientset", Unit: byteSize, Ours: size["clientset"], Peer: wholePeer, Theirs: size["peer"]})
	t.add(row{Work: "Stripped binary without app, with leases and the mapper", Unit: byteSize, Ours: size["full"], Peer: wholePeer, Theirs: size["peer"]})
	return nil
}

func wholeParents(ctx context.Context, rig *wholeRig, t *table) error {
	const elapsed, duplicates = 0, 1
	contender := func(exact bool, program string, flags ...string) func() ([]float64, error) {
		return func() ([]float64, error) {
			if err := rig.create(ctx, 0, wholeParentCount, true); err != nil {
				return nil, err
			}
			// It stays until the watch has caught up, so that a late duplicate counts too.
			usage, err := rig.run(ctx, program, wholeParentCount, 3*wholeLag, append(flags, "-lag="+wholeLag.String())...)
			if err != nil {
				return nil, err
			}
			extra, err := rig.duplicates(ctx, wholeParentCount)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", program, err)
			}
			if exact && extra > 0 {
				return nil, fmt.Errorf("%s made %d duplicate children", program, extra)
			}
			return []float64{elapsed: usage[wholeElapsed], duplicates: float64(extra)}, rig.clear(ctx)
		}
	}
	// A size means little unless that binary does the job.
	if _, err := contender(true, "full")(); err != nil {
		return err
	}
	m, err := mediansOfEach(3, contender(true, "small"), contender(true, "peer", "-read-your-writes"), contender(false, "peer"))
	if err != nil {
		return err
	}
	ours, consistent, byDefault := m[0], m[1], m[2]
	work := fmt.Sprintf("%d parents, child watch %v late: ", wholeParentCount, wholeLag)
	t.add(row{
		Work: work + "time", Unit: seconds, Ours: ours[elapsed], Peer: wholePeer + ", read-your-writes", Theirs: consistent[elapsed],
		Target: timesBetter(3), Headline: "Children under a late watch, no duplicates",
	})
	t.add(row{Work: work + "time", Unit: seconds, Ours: ours[elapsed], Peer: wholePeer + ", defaults", Theirs: byDefault[elapsed]})
	t.add(row{Work: work + "duplicates", Unit: countOf(""), Ours: ours[duplicates], Peer: wholePeer + ", defaults", Theirs: byDefault[duplicates], Target: atMost(0)})
	return nil
}

func wholeLoad(ctx context.Context, rig *wholeRig, t *table) error {
	contender := func(program string, objects int) func() ([]float64, error) {
		return func() ([]float64, error) { return rig.run(ctx, program, objects, 0) }
	}
	add := func(objects int, what string, u unit, figure int, ours, peer []float64, goal target) {
		t.add(row{
			Work: digits(float64(objects)) + " objects of 1 kB, without app, launch to last run: " + what,
			Unit: u, Ours: ours[figure], Peer: wholePeer, Theirs: peer[figure], Target: goal,
		})
	}

	if err := rig.create(ctx, 0, wholeFew, false); err != nil {
		return err
	}
	few, err := mediansOfEach(9, contender("small", wholeFew), contender("peer", wholeFew), contender("clientset", wholeFew))
	if err != nil {
		return err
	}
	add(wholeFew, "CPU", seconds, wholeCPU, few[0], few[1], timesBetter(1.6))
	add(wholeFew, "peak RSS", byteSize, wholeRSS, few[0], few[1], wholeShare(0.85))
	add(wholeFew, "time", seconds, wholeElapsed, few[0], few[1], nil)
	add(wholeFew, "CPU, with a clientset", seconds, wholeCPU, few[2], few[1], nil)
	add(wholeFew, "peak RSS, with a clientset", byteSize, wholeRSS, few[2], few[1], nil)

	if err := rig.create(ctx, wholeFew, wholeMany, false); err != nil {
		return err
	}
	many, err := mediansOfEach(5, contender("small", wholeMany), contender("peer", wholeMany))
	if err != nil {
		return err
	}
	scales := func(figure int) target {
		return func(r row) (string, bool) {
			growth := r.Ours / few[0][figure]
			return fmt.Sprintf("≤ 12 × ours at %s (is %s)", digits(wholeFew), digits(growth)), growth <= 12
		}
	}
	add(wholeMany, "CPU", seconds, wholeCPU, many[0], many[1], scales(wholeCPU))
	add(wholeMany, "peak RSS", byteSize, wholeRSS, many[0], many[1], scales(wholeRSS))
	add(wholeMany, "time", seconds, wholeElapsed, many[0], many[1], scales(wholeElapsed))
	return nil
}
