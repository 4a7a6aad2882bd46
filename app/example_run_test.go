package app_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"os"
	"os/signal"
	"syscall"

	"github.com/setpoint/setpoint/app"
)

// The operator is one subcommand of the program shop, which keeps its own flags, signals and exit.
func ExampleRun() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	for _, args := range [][]string{{"version"}, {"operator", "--partitions=1000"}} { // in place of os.Args[1:]
		if err := shop(ctx, args); err != nil {
			fmt.Println("shop:", err)
		}
	}
	// Output:
	// shop 1.4
	// shop: --partitions=1000 is not from 1 to 256
}

const version = "shop 1.4"

func shop(ctx context.Context, args []string) error {
	switch {
	case len(args) > 0 && args[0] == "version":
		fmt.Println(version)
		return nil
	case len(args) > 0 && args[0] == "operator":
		opts := app.Options{Workers: 8} // the default of --workers
		flags := flag.NewFlagSet("shop operator", flag.ContinueOnError)
		opts.AddFlags(flags)
		if err := flags.Parse(args[1:]); err != nil {
			return err
		}
		return app.Run(ctx, "shop", opts, func(a *app.App) error {
			a.Handle("GET /version", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, version) }))
			return setup(a)
		})
	}
	return errors.New("give the command version or operator")
}
