// Bench measures Setpoint against its peers and prints one Markdown table.
//
// Each figure is the median of rounds in which the contenders take turns, in one
// run on one machine. A missed target is printed as missed. Only an error, such
// as a wrong result, fails the run.
//
// To add an area, add a file that registers it:
//
//	var _ = register("sorting", 70, func(ctx context.Context, t *table) error {
//		m, err := medians(5, ourSort, theirSort) // each a func() (float64, error)
//		if err != nil {
//			return err
//		}
//		t.add(row{
//			Work: "Sort 1,000 keys", Unit: seconds, Ours: m[0],
//			Peer: "client-go", Theirs: m[1], Target: timesBetter(2),
//		})
//		return nil
//	})
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	crlog "sigs.k8s.io/controller-runtime/pkg/log"
)

// An area is a part of Setpoint that adds rows to the table.
type area struct {
	name  string
	order int
	run   func(context.Context, *table) error
}

var areas []area

// register adds an area. Areas run, and are printed, from the lowest order up.
func register(name string, order int, run func(context.Context, *table) error) bool {
	areas = append(areas, area{name, order, run})
	slices.SortStableFunc(areas, func(a, b area) int { return cmp.Compare(a.order, b.order) })
	return true
}

// choose returns the areas named in a comma-separated list, or all if it is empty.
func choose(all []area, list string) ([]area, error) {
	if list == "" {
		return all, nil
	}
	var known []string
	for _, a := range all {
		known = append(known, a.name)
	}
	names := strings.Split(list, ",")
	for _, name := range names {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("unknown area %q: choose from %s", name, strings.Join(known, ", "))
		}
	}
	return slices.DeleteFunc(slices.Clone(all), func(a area) bool { return !slices.Contains(names, a.name) }), nil
}

// measure runs every area, even after one has failed.
func measure(ctx context.Context, chosen []area) (*table, error) {
	var t table
	var errs []error
	for _, a := range chosen {
		if ctx.Err() != nil {
			return &t, errors.Join(append(errs, context.Cause(ctx))...)
		}
		t.area = a.name
		start := time.Now()
		if err := a.run(ctx, &t); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", a.name, err))
		}
		fmt.Fprintf(os.Stderr, "%s took %v\n", a.name, time.Since(start).Round(time.Second))
	}
	return &t, errors.Join(errs...)
}

func main() {
	if err := benchMain(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func benchMain() error {
	flags := flag.NewFlagSet("bench", flag.ExitOnError) // the peers put flags in the default set
	list := flags.String("areas", "", "comma-separated `names` of the areas to run (default: all)")
	chartPath := flags.String("chart", "", "write an SVG chart of the headline ratios to this `file`")
	profilePath := flags.String("cpuprofile", "", "write a CPU profile to this `file`")
	flags.IntVar(&roundsOverride, "rounds", 0, "rounds for every figure (default: each figure's own number)")
	if err := flags.Parse(os.Args[1:]); err != nil {
		return err
	}
	if flags.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q: name areas with -areas", flags.Arg(0))
	}
	if roundsOverride < 0 {
		return fmt.Errorf("-rounds is %d, must be 0 or more", roundsOverride)
	}
	chosen, err := choose(areas, *list)
	if err != nil {
		return err
	}
	if *profilePath != "" {
		f, err := os.Create(*profilePath)
		if err != nil {
			return err
		}
		defer f.Close()
		if err := pprof.StartCPUProfile(f); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}

	// The first signal lets an area stop its servers; the second ends the process.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop)

	crlog.SetLogger(logr.Discard()) // or the peer complains, with a stack
	t, err := measure(ctx, chosen)
	fmt.Printf("%s\n%s, %s/%s, %d cores. A ratio above 1 is in Setpoint's favour.\n",
		t.markdown(), runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.GOMAXPROCS(0))
	if err != nil || *chartPath == "" {
		return err
	}
	svg, err := chart(t.rows)
	if err != nil {
		return err
	}
	return os.WriteFile(*chartPath, []byte(svg), 0o644)
}
