package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/setpoint/setpoint/bench/operatorcmd/probe"
)

const (
	operatorOurs = "operatorours"
	operatorPeer = "operatorpeer"

	carefulPeer    = wholePeer + ", CreateOrUpdate"
	operatorPasses = 10 // over all owners, for the cost of a run at rest
)

// The figures of one operator.
const (
	launchCPU = iota
	launchRequests
	launchHeap
	launchRSS
	restCPU
	childEventCPU
	editCPU
	editRequests
	restartCPU
	restartWrites
	crowdedHeap
	crowdedTunedHeap
	operatorFigures
)

// One operator, written twice in operatorcmd, as a process on a real API server of its own.
//
// SETPOINT_OWNERS sets the size. SETPOINT_PROFILES names a directory for the profiles of each step.
var _ = register("operator", 5, func(ctx context.Context, t *table) error {
	owners, err := strconv.Atoi(cmp.Or(os.Getenv("SETPOINT_OWNERS"), "2000"))
	if err != nil || owners < 4 {
		return fmt.Errorf("SETPOINT_OWNERS is %q, must be a number from 4 up", os.Getenv("SETPOINT_OWNERS"))
	}
	dir, err := buildContenders(ctx, "./operatorcmd/...")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	contender := func(program string) func() ([]float64, error) {
		return func() ([]float64, error) { return measureOperator(ctx, filepath.Join(dir, program), owners) }
	}
	m, err := mediansOfEach(1, contender(operatorOurs), contender(operatorPeer))
	if err != nil {
		return err
	}
	add := func(work string, u unit, figure int, goal target, headline string) {
		t.add(row{Work: work, Unit: u, Ours: m[0][figure], Peer: carefulPeer, Theirs: m[1][figure], Target: goal, Headline: headline})
	}
	launch := digits(float64(owners)) + " owners of three children, launch to rest: "
	add(launch+"CPU", seconds, launchCPU, timesBetter(1.2), "An operator, from launch to rest: CPU")
	add(launch+"requests", countOf(""), launchRequests, nil, "")
	add(launch+"heap", byteSize, launchHeap, timesBetter(1.5), "Its heap")
	add(launch+"peak RSS", byteSize, launchRSS, timesBetter(1.1), "")
	add("A run at rest: CPU", seconds, restCPU, timesBetter(1.3), "Its run at rest: CPU")
	add("An event about a child's status, and its run: CPU", seconds, childEventCPU, timesBetter(1.2), "")
	add("An edit of the replicas in the spec: CPU", seconds, editCPU, timesBetter(1.1), "")
	add("An edit of the replicas in the spec: requests", countOf(""), editRequests, timesBetter(1.2), "")
	add("A restart with nothing to do: CPU", seconds, restartCPU, timesBetter(1), "Its restart: CPU")
	// The peer's one write is an Event about its Lease, so a ratio would say nothing.
	t.add(row{Work: "A restart with nothing to do: writes", Unit: countOf(""), Ours: m[0][restartWrites], Target: atMost(0)})
	crowded := "Heap among " + digits(float64(10*owners)) + " Deployments and Services of other people"
	t.add(row{
		Work: crowded, Unit: byteSize, Ours: m[0][crowdedHeap], Peer: wholePeer + ", default cache", Theirs: m[1][crowdedHeap],
		Target: timesBetter(8), Headline: "Its heap among other people's objects",
	})
	t.add(row{Work: crowded, Unit: byteSize, Ours: m[0][crowdedHeap], Peer: wholePeer + ", label selectors, no managedFields", Theirs: m[1][crowdedTunedHeap]})

	ours, errOurs := os.Stat(filepath.Join(dir, operatorOurs))
	peer, errPeer := os.Stat(filepath.Join(dir, operatorPeer))
	if err := errors.Join(errOurs, errPeer); err != nil {
		return err
	}
	t.add(row{
		Work: "Stripped binary", Unit: byteSize, Ours: float64(ours.Size()), Peer: wholePeer, Theirs: float64(peer.Size()),
		Target: timesBetter(1), Headline: "Its binary",
	})
	return nil
})

// measureOperator takes one operator through every step. Each step ends when the operator is
// silent and the cluster shows that its work is done.
func measureOperator(ctx context.Context, binary string, owners int) ([]float64, error) {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Minute)
	defer cancel()
	c, err := newFooCluster(ctx, owners)
	if err != nil {
		return nil, err
	}
	defer c.close()
	figures := make([]float64, operatorFigures)
	err = withOperator(ctx, c, binary, nil, func(o *operator) error { return o.firstLife(ctx, figures) })
	if err != nil {
		return nil, err
	}
	restart := func(name string, flags ...string) (cost stepCost, _ error) {
		err := withOperator(ctx, c, binary, flags, func(o *operator) (err error) {
			cost, err = o.step(ctx, name, owners, nil)
			return err
		})
		return cost, err
	}
	cost, err := restart("restart")
	if err != nil {
		return nil, err
	}
	figures[restartCPU], figures[restartWrites] = cost.cpu, cost.writes

	if err := c.addOthers(ctx, 10*owners); err != nil {
		return nil, err
	}
	if cost, err = restart("crowded"); err != nil {
		return nil, err
	}
	figures[crowdedHeap] = cost.heap
	if filepath.Base(binary) == operatorPeer {
		cost, err = restart("tuned", "-tuned")
		figures[crowdedTunedHeap] = cost.heap
	}
	return figures, err
}

// firstLife measures the steps before the restart.
func (o *operator) firstLife(ctx context.Context, figures []float64) error {
	owners := o.cluster.owners
	cost, err := o.step(ctx, "launch", owners, nil)
	if err != nil {
		return err
	}
	figures[launchCPU], figures[launchRequests], figures[launchHeap], figures[launchRSS] = cost.cpu, cost.requests, cost.heap, cost.peakRSS

	cost, err = o.step(ctx, "rest", operatorPasses*owners, func() (err error) {
		for pass := 0; pass < operatorPasses && err == nil; pass++ {
			_, err = o.ask(probe.Request{Rerun: owners})
		}
		return err
	})
	if err != nil {
		return err
	} else if cost.writes > 0 {
		return fmt.Errorf("%g writes at rest", cost.writes)
	}
	figures[restCPU] = cost.cpu / float64(operatorPasses*owners)

	events, edits := owners/2, owners/4
	if cost, err = o.step(ctx, "event", events, func() error { return o.cluster.reportProgress(ctx, events) }); err != nil {
		return err
	}
	figures[childEventCPU] = cost.cpu / float64(events)

	cost, err = o.step(ctx, "edit", edits, func() error { return o.cluster.scale(ctx, edits) })
	figures[editCPU], figures[editRequests] = cost.cpu/float64(edits), cost.requests/float64(edits)
	return err
}
