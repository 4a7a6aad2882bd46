package queue

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// This is an internal test, since a user cannot force a heap's shape.

func TestARankingGivesTheLowestRankAndThenTheEarliest(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 0))
	var h ranking[int, int]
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
