// Command configchange is Setpoint's reference operator. It rolls out a new
// numbered version of an application whenever its pod template changes.
//
// The logic is in internal/rollout, and the API in internal/api. This package
// only wires them to flags, a cluster and ports: start reading at wire.go.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"k8s.io/klog/v2"
)

func main() {
	s, err := parseFlags(os.Args[1:], os.Stdout)
	if errors.Is(err, flag.ErrHelp) {
		return
	}
	if err != nil {
		exit(2, fmt.Errorf("%w (see --help)", err))
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	if err := run(ctx, s); err != nil {
		exit(1, err)
	}
	klog.Flush()
}

func exit(code int, err error) {
	klog.Flush()
	fmt.Fprintln(os.Stderr, "configchange:", err)
	os.Exit(code)
}
