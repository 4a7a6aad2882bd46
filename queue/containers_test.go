package queue

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// These are internal tests, since a user can force neither collisions nor a heap's shape.

func TestTableAgreesWithAMapThroughCollisionsGrowthAndShrinking(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 0))
	var tab table[int, failures[int]]
	model := map[int]int{}
	for step := range 200_000 {
		k := rng.IntN(3000)
		h := hashed[int]{k, -uint64(k/4*7 + 1)} // four keys to a hash, and runs that wrap round the end
		if filling := step/50_000%2 == 0; filling && rng.IntN(4) > 0 {
			model[k] = step + 1
			tab.set(h, failures[int]{k, step + 1})
		} else if got := tab.get(h).n; got != model[k] {
			t.Fatalf("step %d: key %d is %d, want %d", step, k, got, model[k])
		} else {
			delete(model, k)
			tab.delete(h)
		}
		if tab.len != len(model) {
			t.Fatalf("step %d: %d keys, want %d", step, tab.len, len(model))
		}
	}
	require.LessOrEqual(t, len(tab.cells), 1024)
}

func TestHeapGivesTheLowestRankAndThenTheEarliest(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 0))
	var h heap[int, int]
	var model []*slot[int, int] // in the order in which their ranks were set
	slots := make([]slot[int, int], 50)
	for range 20_000 {
		s, rank := &slots[rng.IntN(len(slots))], rng.IntN(20)
		if rng.IntN(3) == 0 && len(model) > 0 {
			s = h.first()
		}
		if slices.Contains(model, s) && s.rank == rank {
			continue
		}
		model = slices.DeleteFunc(model, func(m *slot[int, int]) bool { return m == s })
		if rng.IntN(3) == 0 {
			h.remove(s)
		} else {
			h.set(s, rank)
			model = append(model, s)
		}
		require.Equal(t, len(model), h.len())
		if len(model) > 0 {
			require.Same(t, slices.MinFunc(model, func(a, b *slot[int, int]) int { return cmp.Compare(a.rank, b.rank) }), h.first())
		}
	}
}
