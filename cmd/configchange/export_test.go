package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/internal/cmdline"
	"github.com/setpoint/setpoint/webhook"
)

// The operator's command line comes from package app. main_test.go holds it to what
// deployments of the operator rely on, through the names in this file.

// asOperator, in the environment, makes the test binary the operator.
const asOperator = "CONFIGCHANGE_TEST_AS_OPERATOR"

func TestMain(m *testing.M) {
	if os.Getenv(asOperator) != "" {
		main()
		return
	}
	m.Run()
}

type settings struct {
	args  []string
	flags *cmdline.Flags

	httpAddr, adminAddr, webhookAddr string
	webhookService                   webhook.Service
}

var guard, isLoopback = cmdline.Guard, cmdline.IsLoopback

func parseFlags(args []string, help io.Writer) (*settings, error) {
	f, err := cmdline.Parse(new(flag.FlagSet), "configchange", args, help)
	if err != nil {
		return nil, err
	}
	return &settings{args, f, f.HTTPAddr, f.AdminAddr, f.WebhookAddr, f.WebhookService}, nil
}

func loadConfig(s *settings) (*rest.Config, string, error) { return s.flags.LoadConfig() }

// run runs the operator as a process. If that fails, the error holds what it printed.
func run(ctx context.Context, s *settings) error {
	cmd := exec.CommandContext(ctx, os.Args[0], s.args...)
	cmd.Env = append(os.Environ(), asOperator+"=1", "GORACE=atexit_sleep_ms=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	return nil
}
