package journal_test

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/setpoint/setpoint/internal/test/e2e/lease/journal"
)

func TestOverlaps(t *testing.T) {
	run := func(key string, began, ended int64) journal.Run {
		r := journal.Run{Key: key, Began: time.Unix(began, 0)}
		if ended > 0 {
			r.Ended = time.Unix(ended, 0)
		}
		return r
	}
	for name, tc := range map[string]struct {
		runs []journal.Run
		want int
	}{
		"in turn":           {[]journal.Run{run("a", 2, 3), run("a", 1, 2), run("a", 4, 0)}, 0},
		"other keys":        {[]journal.Run{run("a", 1, 3), run("b", 2, 4)}, 0},
		"crossing":          {[]journal.Run{run("a", 2, 4), run("a", 1, 3)}, 1},
		"two within one":    {[]journal.Run{run("a", 1, 9), run("a", 2, 3), run("a", 4, 5)}, 2},
		"after one unended": {[]journal.Run{run("a", 1, 2), run("a", 3, 0), run("a", 4, 5), run("a", 6, 7)}, 2},
	} {
		assert.Len(t, journal.Overlaps(tc.runs), tc.want, name)
	}
}

func TestARunIsOnRecordBeforeItEnds(t *testing.T) {
	path, died := filepath.Join(t.TempDir(), "journal"), time.Unix(1, 0)
	w, err := journal.Create(path)
	require.NoError(t, err)
	require.NoError(t, w.Record("a", time.Now(), func() bool {
		runs, err := journal.Read(path, died)
		require.NoError(t, err)
		require.Len(t, runs, 1)
		assert.Equal(t, died, runs[0].Ended)
		return true
	}))
	runs, err := journal.Read(path, died)
	require.NoError(t, err)
	require.Len(t, runs, 1)
	assert.True(t, runs[0].Cancelled)
	assert.False(t, runs[0].Ended.Before(runs[0].Began))
}
