package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/setpoint/setpoint/internal/test/controlplane"
)

// Every round is a new process, so the kit pays each time for what it sets up once.
var _ = register("kit", 60, func(ctx context.Context, t *table) error {
	root, err := controlplane.Root()
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "setpoint-bench-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	binary := filepath.Join(dir, "kit.test")
	build := exec.CommandContext(ctx, "go", "test", "-c", "-vet=off", "-tags=e2e", "-o", binary, "./kitcmd")
	build.Dir = filepath.Join(root, "bench")
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("building the scenario: %w\n%s", err, out)
	}

	m, err := medians(3, kitTimeOf(ctx, binary, "TestOnKit"), kitTimeOf(ctx, binary, "TestOnControlPlane"))
	if err != nil {
		return err
	}
	t.add(row{
		Work: "Test a controller: create, edit and delete 10 objects", Unit: seconds, Ours: m[0],
		Peer: "a new control plane", Theirs: m[1], Target: timesBetter(100), Headline: "A whole-loop test, against a control plane",
	})
	return nil
})

// kitTimeOf runs one test of the binary, and returns the time that it printed.
func kitTimeOf(ctx context.Context, binary, test string) func() (float64, error) {
	return func() (took float64, err error) {
		var out bytes.Buffer
		cmd := exec.CommandContext(ctx, binary, "-test.timeout=5m", "-test.run=^"+test+"$")
		cmd.Stdout, cmd.Stderr = &out, &out
		process, err := controlplane.Spawn(cmd)
		if err == nil {
			err = process.Wait()
		}
		if err == nil {
			_, figure, _ := bytes.Cut(out.Bytes(), []byte("seconds:"))
			_, err = fmt.Sscan(string(figure), &took)
		}
		if err != nil {
			return 0, fmt.Errorf("%s: %w\n%s", test, err, &out)
		}
		return took, nil
	}
}
