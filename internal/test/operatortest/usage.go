package operatortest

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// Usage is a replica's live heap and goroutine count, sampled each second.
type Usage struct{ heap, goroutines []float64 }

// Sample measures the replica until the given time.
func (r *Replica) Sample(ctx context.Context, until time.Time) (u Usage, _ error) {
	for ; time.Now().Before(until); time.Sleep(time.Second) {
		goal, err := r.Metric(ctx, "go_memstats_next_gc_bytes") // twice the live heap, at the default GOGC
		if err != nil {
			return u, err
		}
		count, err := r.Metric(ctx, "go_goroutines")
		if err != nil {
			return u, err
		}
		u.heap, u.goroutines = append(u.heap, goal/2), append(u.goroutines, count)
	}
	return u, nil
}

// Leaked reports whether the heap or the goroutines grew while the samples were taken.
func (u Usage) Leaked() bool {
	earlyHeap, lateHeap := medians(u.heap)
	earlyCount, lateCount := medians(u.goroutines)
	return lateHeap > earlyHeap*1.2+2e6 || lateCount > earlyCount+15
}

func (u Usage) String() string {
	earlyHeap, lateHeap := medians(u.heap)
	earlyCount, lateCount := medians(u.goroutines)
	return fmt.Sprintf("live heap %.1f MB early and %.1f MB late; goroutines %.0f early and %.0f late", earlyHeap/1e6, lateHeap/1e6, earlyCount, lateCount)
}

// medians returns the median of the first third of the samples, and of the last.
// A relist or an outage moves a few samples; a leak moves them all.
func medians(samples []float64) (early, late float64) {
	third := len(samples) / 3
	median := func(s []float64) float64 { return slices.Sorted(slices.Values(s))[len(s)/2] }
	return median(samples[:third]), median(samples[len(samples)-third:])
}
