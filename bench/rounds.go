package main

import (
	"math"
	"runtime"
	"slices"
)

// roundsOverride, if positive, replaces the number of rounds of every figure.
var roundsOverride int

// medians runs the contenders in turns and returns the median figure of each.
// A contender checks its own result, and returns an error if it is wrong.
func medians(rounds int, contenders ...func() (float64, error)) ([]float64, error) {
	var wrapped []func() ([]float64, error)
	for _, c := range contenders {
		wrapped = append(wrapped, func() ([]float64, error) {
			v, err := c()
			return []float64{v}, err
		})
	}
	m, err := mediansOfEach(rounds, wrapped...)
	return slices.Concat(m...), err
}

// mediansOfEach is medians for contenders that yield several figures in a round.
// Its result is indexed by contender, then by figure.
//
// Another contender goes first in each round, and each starts on a collected
// heap, so that none always pays for the same neighbour's garbage.
func mediansOfEach(rounds int, contenders ...func() ([]float64, error)) ([][]float64, error) {
	if roundsOverride > 0 {
		rounds = roundsOverride
	}
	samples := make([][][]float64, len(contenders)) // by contender, figure and round
	for round := range rounds {
		for turn := range contenders {
			c := (round + turn) % len(contenders)
			runtime.GC()
			figures, err := contenders[c]()
			if err != nil {
				return nil, err
			}
			if round == 0 {
				samples[c] = make([][]float64, len(figures))
			}
			for f, v := range figures {
				samples[c][f] = append(samples[c][f], v)
			}
		}
	}
	result := make([][]float64, len(contenders))
	for c, figures := range samples {
		for _, values := range figures {
			result[c] = append(result[c], median(values))
		}
	}
	return result, nil
}

func median(values []float64) float64 {
	s := slices.Sorted(slices.Values(values))
	return (s[(len(s)-1)/2] + s[len(s)/2]) / 2
}

// quantile returns the least of the values that the fraction q of them do not exceed.
func quantile(values []float64, q float64) float64 {
	s := slices.Sorted(slices.Values(values))
	return s[max(int(math.Ceil(q*float64(len(s))))-1, 0)]
}

// liveHeap returns the bytes of heap that are reachable now.
func liveHeap() float64 {
	runtime.GC()
	runtime.GC() // the first only moves what sync.Pools hold aside
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc)
}
