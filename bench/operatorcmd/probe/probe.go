// Package probe lets the benchmark measure an operator from inside its process. It reads one
// Request at a time from standard input, and answers with a Usage on standard output.
package probe

import (
	"encoding/json"
	"log"
	"os"
	"runtime"
	"runtime/pprof"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/setpoint/setpoint/bench/wholecmd/job"
)

// A Request says what to do before the answer. The zero value asks only for the answer.
type Request struct {
	Rerun       int    // run this many Foos again, and wait for them
	Heap        bool   // collect the garbage, and report the heap
	HeapProfile string // a file to write, with Heap
	CPUProfile  string // a file to write from now until StopProfile
	StopProfile bool
}

// Usage is what the process has used since its launch.
type Usage struct {
	Runs               int64
	CPU, PeakRSS, Heap float64
}

var runs atomic.Int64

// Ran counts a run.
func Ran() { runs.Add(1) }

// Name returns the name of the Foo with this number.
func Name(number int) string { return "foo-" + strconv.Itoa(number) }

// Serve answers until standard input ends. trigger must have the named Foo run.
func Serve(trigger func(name string)) {
	in, out := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for {
		var r Request
		if in.Decode(&r) != nil {
			return
		}
		want := runs.Load() + int64(r.Rerun)
		for n := range r.Rerun {
			trigger(Name(n))
		}
		for runs.Load() < want {
			time.Sleep(5 * time.Millisecond)
		}
		usage := Usage{Runs: runs.Load(), CPU: job.CPU()}
		if r.StopProfile {
			pprof.StopCPUProfile()
		}
		if r.Heap {
			usage.PeakRSS, usage.Heap = job.PeakRSS(), liveHeap()
		}
		if r.HeapProfile != "" {
			must(pprof.WriteHeapProfile(create(r.HeapProfile)))
		}
		if r.CPUProfile != "" {
			must(pprof.StartCPUProfile(create(r.CPUProfile)))
		}
		must(out.Encode(usage))
	}
}

func liveHeap() float64 {
	runtime.GC()
	runtime.GC() // the first only moves what sync.Pools hold aside
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc)
}

// create returns a file that stays open until it is collected.
func create(path string) *os.File {
	f, err := os.Create(path)
	must(err)
	return f
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
