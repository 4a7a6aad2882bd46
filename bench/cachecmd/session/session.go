// Package session is what the contenders of the cache benchmarks share.
//
// Each runs a controller that reads every object of one kind, with an index by owner. It
// takes commands on its standard input, and answers each with a line of one number.
package session

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"runtime/pprof"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/setpoint/setpoint/bench/wholecmd/job"
)

// The kinds that a contender can watch.
const (
	Pods         = "pods"
	Secrets      = "secrets"
	Certificates = "certificates"
	Unstructured = "unstructured" // Certificates, without their Go type
)

// MarkerPrefix begins the name of an object that the benchmark creates after some events,
// to learn when a contender has taken them in.
const MarkerPrefix = "marker-"

// Patience is how long a contender may take. On a busy machine, the usual two minutes are too few to sync.
const Patience = 15 * time.Minute

// Reads are a contender's ways to read its cache.
type Reads struct {
	Each    func(visit func(metav1.Object)) error
	Get     func(cache.ObjectName) error
	ByOwner func(uid string) (found int, _ error)
	ByLabel func(namespace string, selector labels.Selector) (found int, _ error)
}

// A workload is the Pods of a namespace that have one value of workloadLabel.
type workload struct{ namespace, hash string }

const workloadLabel = "pod-template-hash"

func workloadOf(obj metav1.Object) []workload {
	if hash, ok := obj.GetLabels()[workloadLabel]; ok {
		return []workload{{obj.GetNamespace(), hash}}
	}
	return nil
}

// Session is one run of a contender.
type Session struct {
	Config *rest.Config
	Kind   string

	objects int64
	runs    atomic.Int64
	reached chan struct{} // gets a value at the last of the first runs, and at each new marker
	marker  atomic.Int64  // the number of the last one
	watches *watchBreaker
}

// Main parses the flags, calls start, and obeys commands until its input ends.
func Main(start func(context.Context, *Session) (Reads, error)) {
	s := &Session{reached: make(chan struct{}, 1), watches: &watchBreaker{}}
	kubeconfig := flag.String("config", "", "path of the kubeconfig")
	flag.StringVar(&s.Kind, "kind", Pods, "what to watch")
	flag.Int64Var(&s.objects, "objects", 0, "how many objects there are")
	flag.Parse()
	s.Config = job.Config(*kubeconfig)
	s.Config.Wrap(s.watches.wrap)

	reads, err := start(context.Background(), s)
	for commands := bufio.NewScanner(os.Stdin); err == nil && commands.Scan(); {
		var answer float64
		if answer, err = s.profiled(commands.Text(), reads); err == nil {
			fmt.Println(answer)
		}
	}
	if err != nil {
		log.Fatal(err)
	}
}

// Ran records a run that has read obj.
func (s *Session) Ran(obj metav1.Object) {
	reached := s.runs.Add(1) == s.objects
	if text, ok := strings.CutPrefix(obj.GetName(), MarkerPrefix); ok {
		number, _ := strconv.ParseInt(text, 10, 64)
		reached = s.marker.CompareAndSwap(number-1, number) // a relist may run an old one again
	}
	if reached {
		s.reached <- struct{}{}
	}
}

// profiled is obey. If SETPOINT_PROFILES names a directory, it leaves a CPU profile of the command there.
func (s *Session) profiled(command string, reads Reads) (float64, error) {
	if dir := os.Getenv("SETPOINT_PROFILES"); dir != "" {
		f, err := os.CreateTemp(dir, fmt.Sprintf("%s-%s-%s-*.prof", filepath.Base(os.Args[0]), s.Kind, command))
		if err != nil {
			return 0, err
		}
		defer f.Close()
		if err := pprof.StartCPUProfile(f); err != nil {
			return 0, err
		}
		defer pprof.StopCPUProfile()
	}
	return s.obey(command, reads)
}

// saveHeapProfile does nothing unless SETPOINT_PROFILES names a directory.
func (s *Session) saveHeapProfile() error {
	dir := os.Getenv("SETPOINT_PROFILES")
	if dir == "" {
		return nil
	}
	f, err := os.CreateTemp(dir, fmt.Sprintf("%s-%s-*.heap", filepath.Base(os.Args[0]), s.Kind))
	if err != nil {
		return err
	}
	return errors.Join(pprof.WriteHeapProfile(f), f.Close())
}

func (s *Session) obey(command string, reads Reads) (float64, error) {
	switch command {
	case "await": // until every object has run once, or the next marker has; answers with the CPU time so far
		<-s.reached
		return job.CPU(), nil
	case "idle": // until the runs have stopped; answers likewise
		for seen := int64(-1); seen != s.runs.Load(); time.Sleep(200 * time.Millisecond) {
			seen = s.runs.Load()
		}
		return job.CPU(), nil
	case "peak":
		return job.PeakRSS(), nil
	case "heap":
		runtime.GC()
		runtime.GC() // the first only moves what sync.Pools hold aside
		var m runtime.MemStats
		runtime.ReadMemStats(&m)
		return float64(m.HeapAlloc), s.saveHeapProfile()
	case "expire":
		s.watches.expire()
		return 0, nil
	case "lists":
		return float64(s.watches.lists.Load()), nil
	case "get":
		return timeReads(reads, func(obj metav1.Object) []cache.ObjectName { return []cache.ObjectName{cache.MetaObjectToName(obj)} },
			func(key cache.ObjectName) (int, error) { return 1, reads.Get(key) })
	case "list":
		return timeReads(reads, job.Owner, reads.ByOwner)
	case "select":
		return timeReads(reads, workloadOf, func(w workload) (int, error) {
			return reads.ByLabel(w.namespace, labels.SelectorFromValidatedSet(labels.Set{workloadLabel: w.hash}))
		})
	}
	return 0, fmt.Errorf("unknown command %q", command)
}

// timeReads returns the CPU time of one read. It reads every object a few times, in a
// random order, so each is long out of any cache when its turn comes again. The time
// includes the garbage collector's.
func timeReads[K comparable](reads Reads, keysOf func(metav1.Object) []K, read func(K) (found int, _ error)) (float64, error) {
	const passes = 4 // enough for the collector to run a few times over the largest heap
	want := map[K]int{}
	err := reads.Each(func(obj metav1.Object) {
		for _, key := range keysOf(obj) {
			want[key]++
		}
	})
	keys := slices.Collect(maps.Keys(want))
	rand.Shuffle(len(keys), func(a, b int) { keys[a], keys[b] = keys[b], keys[a] })
	runtime.GC()
	began := job.CPU()
	for n := 0; err == nil && n < passes*len(keys); n++ {
		key := keys[n%len(keys)]
		var found int
		if found, err = read(key); err == nil && found != want[key] {
			err = errors.New("a read found the wrong number of objects")
		}
	}
	return (job.CPU() - began) / float64(passes*len(keys)), err
}
