package bounded_test

import (
	"maps"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/setpoint/setpoint/internal/bounded"
)

func TestMapAgreesWithAPlainOne(t *testing.T) {
	for _, keys := range []int{1, 8, 9, 20, 600} {
		r := rand.New(rand.NewPCG(1, uint64(keys)))
		var m bounded.Map[int, int]
		plain := map[int]int{}
		for step := range 20 * keys {
			if key := r.IntN(keys); r.IntN(4) == 0 {
				m.Delete(key)
				delete(plain, key)
			} else {
				m.Set(key, step)
				plain[key] = step
			}
			key := r.IntN(keys)
			want, present := plain[key]
			got, found := m.Lookup(key)
			require.Equal(t, []any{want, present, len(plain)}, []any{got, found, m.Len()})
		}

		// To delete each entry as it is yielded must skip no other.
		yielded := map[int]int{}
		for key, value := range m.All() {
			yielded[key] = value
			m.Delete(key)
		}
		require.Equal(t, plain, yielded)
		require.Empty(t, maps.Collect(m.All()))
	}
}

func TestAGroupOfOneTakesNoGoMap(t *testing.T) {
	var g bounded.Groups[int, int, int]
	allocations := testing.AllocsPerRun(100, func() {
		g.Set(1, 1, 1)
		g.Delete(1, 1)
	})
	require.LessOrEqual(t, allocations, 2.0) // the group, and its one entry
}
