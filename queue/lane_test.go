package queue_test

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/setpoint/setpoint/queue"
)

func TestAQuietTenantRunsWithinTwoHandOuts(t *testing.T) {
	q := newQueue(t, options{Tenant: group})
	each(q.Add, keys("a", 10_000)...)
	for _, k := range keys("b", 100) {
		q.Add(k)
		require.Contains(t, run(q, 2), k)
	}
}

func TestTenantsTakeStrictTurnsAndEachIsFIFO(t *testing.T) {
	q := newQueue(t, options{Tenant: group})
	each(q.Add, "a/1", "a/2", "a/3", "b/1", "c/1", "c/2", "a/1")
	require.Equal(t, []string{"a/1", "b/1", "c/1", "a/2", "c/2", "a/3"}, run(q, 6))
}

func TestNoTwoTenantsShareATurn(t *testing.T) {
	q := newQueue(t, options{Tenant: group})
	for i := range 10_000 {
		each(q.Add, keys(fmt.Sprint(i), 2)...)
	}
	require.Len(t, countGroups(run(q, 10_000)), 10_000)
}

func TestBackgroundWorkGetsOneTurnInTenUnderEndlessFreshWork(t *testing.T) {
	q := newQueue(t, options{})
	startUp := keys("start-up", 10_000)
	each(q.AddBackground, startUp...)
	q.Add("fresh")
	for _, want := range startUp {
		for range 9 {
			if k := get(q); k != "fresh" {
				t.Fatalf("got %s, want fresh work", k)
			}
			q.Add("fresh")
			q.Done("fresh")
		}
		require.Equal(t, []string{want}, run(q, 1))
	}
}

func TestAddPromotesAndAddBackgroundNeverDemotes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(t, options{})
		each(q.AddBackground, "old", "promoted", "older")
		each(q.Add, "fresh", "promoted")
		each(q.AddBackground, "fresh", "promoted")
		require.Equal(t, []string{"fresh", "promoted", "old", "older"}, run(q, 4))
		require.Zero(t, q.Len())
	})
}

func TestAKeyAddedWhileItRunsKeepsItsUrgency(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(t, options{})
		running := []string{"low", "raised", "kept"}
		each(q.Add, running...)
		require.Equal(t, running, []string{get(q), get(q), get(q)})
		each(q.AddBackground, "low", "raised")
		each(q.Add, "raised", "kept")
		q.AddBackground("kept")
		each(q.Done, running...)
		require.Equal(t, []string{"raised", "kept", "low"}, run(q, 3))
	})
}

func TestABackgroundAddReroutesAFreshKeyWithoutDemotingIt(t *testing.T) {
	route := map[string]string{"k": "a", "resync": "b"}
	q := newQueue(t, options{Sharding: sharding{
		Shards: []queue.Shard{{Name: "a"}, {Name: "b"}},
		Route:  func(k string) string { return route[k] },
	}})
	q.AddBackground("resync")
	q.Add("k")
	route["k"] = "b"
	q.AddBackground("k")
	require.Equal(t, 2, q.Stats()[1].Waiting)
	require.Equal(t, []string{"k", "resync"}, run(q, 2))
}

func TestAKeyCanLeaveAnyPlaceInItsLine(t *testing.T) {
	for i, k := range keys("a", 3) {
		q := newQueue(t, options{})
		each(q.AddBackground, keys("a", 3)...)
		q.Add(k)
		q.AddBackground("last")
		require.Equal(t, slices.Concat([]string{k}, slices.Delete(keys("a", 3), i, i+1), []string{"last"}), run(q, 4))
	}
}
