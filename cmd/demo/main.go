// Command demo starts a local control plane and the configchange operator,
// tells a short story with them, checks each step, and cleans up.
//
// With KEEP=1 in the environment it stays up afterwards, until Ctrl-C.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/setpoint/setpoint/internal/test/controlplane"
	"github.com/setpoint/setpoint/internal/test/operatortest"
)

func main() {
	// With SIGPIPE caught, `demo | head` cleans up too.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	err := run(ctx, os.Getenv("KEEP") == "1")
	if err != nil && ctx.Err() != nil {
		err = errors.New("interrupted")
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, keep bool) (err error) {
	dir, err := os.MkdirTemp("", "setpoint-demo-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()

	fmt.Println("Building the operator. The first build takes a few minutes.")
	binary, err := build(ctx, dir)
	if err != nil {
		return err
	}

	fmt.Println("Starting etcd and kube-apiserver on loopback. There is no kubelet, so no pod will run.")
	cp, err := controlplane.Start(ctx, controlplane.Options{Progress: os.Stdout})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cp.Stop()) }()

	operator, err := operatortest.Start(ctx, binary, dir, cp.Kubeconfig(), "-v=2")
	if err != nil {
		return err
	}
	defer func() {
		fmt.Println("\nStopping the operator and the control plane.")
		err = errors.Join(err, operator.Stop(30*time.Second))
	}()

	s := &stage{ctx: ctx, cp: cp, operator: operator}
	if tell(s); s.err != nil {
		return fmt.Errorf("%w\n\nThe operator's log:\n%s", s.err, operator.Log())
	}
	fmt.Println("\nEvery step passed its check.")
	if !keep {
		return nil
	}

	if err := cp.StartControllerManager(ctx); err != nil {
		fmt.Println("\nThe children of a deleted object will stay, because no garbage collector runs:", err)
	}
	kubectl := cp.Kubectl(ctx, "get", "dc,rs")
	fmt.Printf("\nStill running, until Ctrl-C. The operator's status page is at http://%s/\n", operator.Admin)
	fmt.Printf("In another terminal, try:\n  %s\n  curl %s/debug/setpoint\n  curl %s/metrics\n  tail -f %s\n",
		shellLine(kubectl.Args), operator.Admin, operator.HTTP, operator.LogFile)
	fmt.Printf("To run a controller of your own against it:\n  export KUBECONFIG=%s\n", shellLine([]string{cp.Kubeconfig()}))
	select {
	case <-ctx.Done():
		return nil
	case <-operator.Done():
		return fmt.Errorf("the operator has ended:\n%s", operator.Log())
	}
}

func build(ctx context.Context, dir string) (string, error) {
	root, err := controlplane.Root()
	if err != nil {
		return "", err
	}
	binary := filepath.Join(dir, "configchange")
	cmd := exec.CommandContext(ctx, "go", "build", "-o", binary, operatortest.ImportPath)
	cmd.Dir, cmd.Stdout, cmd.Stderr = root, os.Stdout, os.Stderr
	cmd.Env = append(os.Environ(), "GOTMPDIR="+dir) // an interrupted build leaves its files behind
	if err := cmd.Run(); err != nil {
		return "", fmt.Errorf("building the operator: %w", err)
	}
	return binary, nil
}
