package app

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/internal/cmdline"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/webhook"
)

// Main parses the command line, calls setup, and runs what that has added until
// SIGINT or SIGTERM. It returns after a clean stop. On any failure it prints one line
// and exits. A second signal ends the process at once.
//
// name is that of the Leases, the field manager and the source of Events, so keep it
// the same from release to release.
//
// The program's own flags are those of flag.CommandLine. Define them before Main and
// read them in setup, and do not call flag.Parse.
//
// Main also sets Go's memory limit to 90% of the container's, unless GOMEMLIMIT or the
// program has set one.
func Main(name string, setup func(*App) error) {
	defer klog.Flush()
	flags, err := cmdline.Parse(flag.CommandLine, name, os.Args[1:], os.Stdout)
	if errors.Is(err, flag.ErrHelp) {
		return
	}
	if err != nil {
		exit(2, name, fmt.Errorf("%w (see --help)", err))
	}
	if flags.LogFormat == "json" {
		klog.SetLoggerWithOptions(cmdline.JSONLogger(os.Stderr), klog.ContextualLogger(true))
	}
	cmdline.LimitMemory(klog.Background(), memlimit.FromCgroup)
	signalled, stopCatching := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stopCatching()
	ctx, cancel := context.WithCancelCause(context.Background())
	// In this order, any signal that comes after the stop has begun ends the process.
	context.AfterFunc(signalled, func() {
		stopCatching()
		cancel(context.Cause(signalled))
	})
	switch err := run(ctx, name, flags, setup); {
	case err == nil:
	case flags.LogFormat == "json":
		klog.Background().Error(err, "Exiting", "program", name)
		klog.FlushAndExit(klog.ExitFlushTimeout, 1)
	default:
		exit(1, name, err)
	}
}

// Run is [Main] for an operator inside another program. It calls setup, and runs what that has
// added until ctx ends, when it returns nil, or until a part fails.
//
// It leaves the process alone: it reads no flag, catches no signal, never exits, and sets
// neither the global logger nor a memory limit. It logs to the logger of ctx.
func Run(ctx context.Context, name string, opts Options, setup func(*App) error) error {
	flags, err := cmdline.New(cmdline.Settings(opts))
	if err != nil {
		return err
	}
	if flags.LogFormat == "json" {
		ctx = klog.NewContext(ctx, cmdline.JSONLogger(os.Stderr))
	}
	return run(ctx, name, flags, setup)
}

func exit(code int, name string, err error) {
	klog.Flush()
	lines := strings.FieldsFunc(err.Error(), func(r rune) bool { return r == '\n' || r == '\r' })
	fmt.Fprintf(os.Stderr, "%s: %s\n", name, strings.Join(lines, "; "))
	os.Exit(code)
}

// run builds every part, and runs them until ctx ends or one fails.
func run(ctx context.Context, name string, flags *cmdline.Flags, setup func(*App) error) error {
	config, namespace, err := flags.LoadConfig()
	if err != nil {
		return err
	}
	a, err := newApp(name, config, namespace, flags)
	if err != nil {
		return err
	}
	defer a.events.stop()
	a.log = klog.FromContext(ctx)
	if err := a.setUp(setup); err != nil {
		return err
	}
	installed := make(chan struct{})
	servers, err := a.listen(installed)
	if err != nil {
		return err
	}
	err = reconcile.Run(ctx, append(servers, a.parts(installed)...)...)
	if errors.Is(err, webhook.ErrNotOwned) {
		return fmt.Errorf("%w; for a local run beside that installation, give --webhooks=off, and to replace it, give --take-over", err)
	}
	if err != nil && a.installRefusal != nil { // a cache knows only that its kind is missing
		return fmt.Errorf("%w; the webhook server's installation was refused: %w", err, a.installRefusal)
	}
	return err
}

// parts lists what is depended on first, because reconcile.Run stops parts from last
// to first. It starts them all at once, so those that need the program's CRDs wait
// for installed to be closed.
//
// The webhook server waits for neither caches nor the lease, since both of those may
// be waiting for it. The lease does wait, so a run that is refused leaves no Lease behind.
func (a *App) parts(installed chan struct{}) []reconcile.Runner {
	parts := []reconcile.Runner{a.events, reconcile.RunnerFunc(a.guardLocalRun)}
	if a.webhook == nil {
		parts = append(parts, after(a.local.alone, reconcile.RunnerFunc(func(context.Context) error { close(installed); return nil })))
	} else {
		parts = append(parts, after(a.local.alone, a.webhook, reconcile.RunnerFunc(func(ctx context.Context) error {
			return a.superviseWebhook(ctx, installed)
		})))
	}
	for _, part := range slices.Concat(runners(a.caches), a.others) {
		parts = append(parts, after(installed, part))
	}
	parts = append(parts, after(installed, reconcile.RunnerFunc(a.enforceSyncTimeout)))
	if a.gate != nil {
		parts = append(parts, after(installed, a.gate))
	}
	return append(parts, after(installed, runners(a.controllers)...))
}

// after returns a part that runs the given ones once start is closed.
func after(start <-chan struct{}, parts ...reconcile.Runner) reconcile.RunnerFunc {
	return func(ctx context.Context) error {
		select {
		case <-ctx.Done():
			return nil
		case <-start:
			return reconcile.Run(ctx, parts...)
		}
	}
}
