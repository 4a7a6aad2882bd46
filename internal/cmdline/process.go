package cmdline

import (
	"fmt"
	"io"
	"log/slog"
	"math"
	"runtime/debug"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/go-logr/logr"
	"k8s.io/klog/v2"
)

// HeapShare is the part of a container's memory that Go is told to stay within. The rest is for the
// program's own code, and for the moments when the collector is behind.
const HeapShare = 0.9

// LimitMemory has the garbage collector keep the process within its share of the container's limit.
// A limit that GOMEMLIMIT or the program has set stays.
func LimitMemory(log klog.Logger, container memlimit.Provider) {
	if debug.SetMemoryLimit(-1) != math.MaxInt64 {
		return
	}
	if limit, err := memlimit.Set(memlimit.WithProvider(container), memlimit.WithRatio(HeapShare)); err != nil {
		log.V(1).Info("Found no container's memory limit", "cause", err) // as on any laptop
	} else if limit != math.MaxInt64 {
		log.V(1).Info("Set Go's memory limit from the container's", "bytes", limit)
	}
}

// JSONLogger writes one object a line, at the verbosity of -v.
func JSONLogger(out io.Writer) klog.Logger {
	const mostVerbose = 10 // that Kubernetes' libraries use
	verbosity := 0
	for verbosity < mostVerbose && klog.V(klog.Level(verbosity+1)).Enabled() {
		verbosity++
	}
	return logr.FromSlogHandler(slog.NewJSONHandler(out, &slog.HandlerOptions{Level: slog.Level(-verbosity), ReplaceAttr: asInText}))
}

// asInText writes keys and durations as the text format does, so that one search finds both.
func asInText(_ []string, attr slog.Attr) slog.Attr {
	switch value := attr.Value.Any().(type) {
	case slog.Level:
		if value < slog.LevelInfo {
			attr.Value = slog.StringValue("DEBUG") // and not DEBUG+2
		}
	case error:
	case fmt.Stringer:
		if attr.Value.Kind() != slog.KindTime {
			attr.Value = slog.StringValue(fmt.Sprint(value)) // which allows for a nil pointer
		}
	}
	return attr
}
