package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
)

var _ = register("lease", 50, func(ctx context.Context, t *table) error {
	rig, err := newLeaseRig(ctx)
	if err != nil {
		return err
	}
	defer rig.close()
	for _, measure := range []func(context.Context, *leaseRig, *table) error{leaseHandOver, leaseThroughput, leaseCost} {
		if err := measure(ctx, rig, t); err != nil {
			return err
		}
	}
	return nil
})

// leaseHandOver times from the leader's SIGTERM to the standby's first run.
func leaseHandOver(ctx context.Context, rig *leaseRig, t *table) error {
	contender := func(flags ...string) func() (float64, error) {
		random := rand.New(rand.NewPCG(1, 1))
		return func() (float64, error) {
			fleet, err := rig.start(ctx, leaseFew, 2, 1, flags...)
			if err != nil {
				return 0, err
			}
			defer fleet.close()
			// Otherwise the signal would always come just after a poll, the peer's worst case.
			time.Sleep(time.Duration(random.Int64N(int64(2 * time.Second))))
			leader, standby := fleet.replicas[0], fleet.replicas[1]
			if standby.partitions == 1 {
				leader, standby = standby, leader
			}
			start := time.Now()
			if err := leader.cmd.Process.Signal(syscall.SIGTERM); err != nil {
				return 0, err
			}
			for {
				run, err := fleet.nextRun()
				switch {
				case err != nil:
					return 0, err
				case run.by == standby && run.at.Before(start):
					return 0, fmt.Errorf("the standby ran %s beside the leader", run.key)
				case run.by == standby:
					return run.at.Sub(start).Seconds(), nil
				}
			}
		}
	}
	m, err := medians(3, contender(), contender("-peer"), contender("-peer", "-release"))
	if err != nil {
		return err
	}
	const work = "From the leader's SIGTERM to the standby's first run"
	t.add(row{Work: work, Unit: seconds, Ours: m[0], Peer: "controller-runtime", Theirs: m[1], Target: atMost(1)})
	t.add(row{
		Work: work, Unit: seconds, Ours: m[0], Peer: "controller-runtime, ReleaseOnCancel", Theirs: m[2], Target: atMost(1),
		Headline: "Hand-over, against ReleaseOnCancel",
	})
	return nil
}

// leaseThroughput times one run of every key. The replica with the most keys
// decides, so an uneven hash counts against the figure.
func leaseThroughput(ctx context.Context, rig *leaseRig, t *table) error {
	contender := func(replicas int) func() (float64, error) {
		return func() (float64, error) {
			fleet, err := rig.start(ctx, leaseMany, replicas, 16, "-work=20ms")
			if err != nil {
				return 0, err
			}
			defer fleet.close()
			start := time.Now()
			for _, r := range fleet.replicas {
				if _, err := fmt.Fprintln(r.input, "all"); err != nil {
					return 0, err
				}
			}
			for ranBy := map[string]*leaseReplica{}; len(ranBy) < leaseKeys; {
				run, err := fleet.nextRun()
				if err != nil {
					return 0, err
				}
				if other := ranBy[run.key]; other != nil && other != run.by {
					return 0, fmt.Errorf("two replicas ran %s", run.key)
				}
				ranBy[run.key] = run.by
			}
			return leaseKeys / time.Since(start).Seconds(), nil
		}
	}
	m, err := medians(3, contender(4), contender(1))
	if err != nil {
		return err
	}
	t.add(row{
		Work: "1,000 runs that wait 20 ms: 4 replicas of 4 workers, 16 partitions", Unit: perSecond,
		Ours: m[0], Peer: "1 replica", Theirs: m[1], Target: timesBetter(3.2), Headline: "Throughput of 4 replicas, against 1",
	})
	return nil
}

// leaseCost counts the requests of three idle fleets over the same ten seconds.
func leaseCost(ctx context.Context, rig *leaseRig, t *table) error {
	var rates [3]float64
	group, ctx := errgroup.WithContext(ctx)
	measure := func(rate *float64, partitions int, flags ...string) {
		group.Go(func() error {
			fleet, err := rig.start(ctx, leaseFew, 4, partitions, flags...)
			if err != nil {
				return err
			}
			defer fleet.close()
			time.Sleep(time.Second) // out of step with the renewals
			before, err := fleet.poll()
			if err != nil {
				return err
			}
			start := time.Now()
			time.Sleep(10 * time.Second)
			after, err := fleet.poll()
			*rate = float64(after-before) / time.Since(start).Seconds()
			return err
		})
	}
	measure(&rates[0], 1)
	measure(&rates[1], 1, "-peer")
	measure(&rates[2], 16)
	if err := group.Wait(); err != nil {
		return err
	}
	requests := countOf("requests/s")
	t.add(row{Work: "Lease traffic of 4 replicas, 1 partition", Unit: requests, Ours: rates[0], Peer: "controller-runtime", Theirs: rates[1]})
	t.add(row{Work: "Lease traffic of 4 replicas, 16 partitions", Unit: requests, Ours: rates[2]})
	return nil
}
