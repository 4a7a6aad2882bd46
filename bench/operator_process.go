package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/setpoint/setpoint/bench/operatorcmd/probe"
	"github.com/setpoint/setpoint/internal/test/controlplane"
)

// operatorSilence is how long an operator must make no run and no request to count as at rest.
const operatorSilence = 500 * time.Millisecond

// An operator is a running contender.
type operator struct {
	name    string
	cluster *fooCluster
	in      *json.Encoder
	out     *json.Decoder
}

// withOperator launches a contender, calls use, and stops it. Its log goes to a file, as in a pod.
func withOperator(ctx context.Context, c *fooCluster, binary string, flags []string, use func(*operator) error) error {
	logs, err := os.Create(filepath.Join(c.dir, "log"))
	if err != nil {
		return err
	}
	defer logs.Close()
	cmd := exec.CommandContext(ctx, binary, append(flags, "--kubeconfig="+c.kubeconfig(), "--http-addr=127.0.0.1:0", "--admin-addr=127.0.0.1:0")...)
	cmd.Stderr = logs
	in, errIn := cmd.StdinPipe()
	out, errOut := cmd.StdoutPipe()
	if err := errors.Join(errIn, errOut); err != nil {
		return err
	}
	c.requests.Store(0)
	c.writes.Store(0)
	process, err := controlplane.Spawn(cmd)
	if err != nil {
		return err
	}
	o := &operator{name: filepath.Base(binary), cluster: c, in: json.NewEncoder(in), out: json.NewDecoder(out)}
	if err := errors.Join(use(o), cmd.Process.Signal(syscall.SIGTERM), process.Wait()); err != nil {
		text, _ := os.ReadFile(logs.Name())
		return fmt.Errorf("%s: %w\n%s", o.name, err, text[max(len(text)-2000, 0):])
	}
	return nil
}

func (o *operator) ask(r probe.Request) (usage probe.Usage, _ error) {
	if err := o.in.Encode(r); err != nil {
		return usage, err
	}
	err := o.out.Decode(&usage)
	return usage, err
}

type stepCost struct{ cpu, requests, writes, heap, peakRSS float64 }

// step calls cause, and returns what the operator uses until it has made at least that many runs
// and is at rest. With no cause, the step counts from the launch.
func (o *operator) step(ctx context.Context, name string, runs int, cause func() error) (stepCost, error) {
	first, last := probe.Request{}, probe.Request{Heap: true, StopProfile: true}
	if dir := os.Getenv("SETPOINT_PROFILES"); dir != "" {
		path := filepath.Join(dir, o.name+"-"+name)
		first.CPUProfile, last.HeapProfile = path+".cpu", path+".heap"
	}
	before, err := o.ask(first)
	if cause == nil {
		before = probe.Usage{}
	} else if err == nil {
		err = cause()
	}
	if err == nil {
		err = o.awaitRest(ctx, before.Runs+int64(runs))
	}
	if err != nil {
		return stepCost{}, fmt.Errorf("step %s: %w", name, err)
	}
	after, err := o.ask(last)
	return stepCost{
		cpu: after.CPU - before.CPU, heap: after.Heap, peakRSS: after.PeakRSS,
		requests: float64(o.cluster.requests.Swap(0)), writes: float64(o.cluster.writes.Swap(0)),
	}, err
}

func (o *operator) awaitRest(ctx context.Context, runs int64) error {
	var lastRuns, lastRequests int64
	for ; ctx.Err() == nil; time.Sleep(operatorSilence) {
		usage, err := o.ask(probe.Request{})
		if err != nil {
			return err
		}
		requests := o.cluster.requests.Load()
		if usage.Runs >= runs && usage.Runs == lastRuns && requests == lastRequests {
			if done, err := o.cluster.reconciled(ctx); done || err != nil {
				return err
			}
		}
		lastRuns, lastRequests = usage.Runs, requests
	}
	return ctx.Err()
}
