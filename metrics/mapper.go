package metrics

import "github.com/prometheus/client_golang/prometheus"

// mapperStats repeats the fields of restmapper.Stats. Importing restmapper would link
// client-go's discovery, and with it every built-in kind, into programs that have no
// mapper. The tests do not compile if the two types differ.
type mapperStats = struct {
	Refreshes, FailedRefreshes uint64
	LimitedMisses              uint64
	FailedGroupVersions        int
}

// Mapper returns a collector for the restmapper.Mapper whose Stats method is
// given. S is inferred, and is restmapper.Stats. To register several, tell them
// apart with [prometheus.WrapRegistererWith].
func Mapper[S ~mapperStats](stats func() S) prometheus.Collector {
	c := &snapshot[mapperStats]{read: func() mapperStats { return mapperStats(stats()) }}
	c.counter(ownPrefix+"mapper_refreshes_total", "Refreshes of discovery, failed ones included.", nil,
		func(s mapperStats) float64 { return float64(s.Refreshes) })
	c.counter(ownPrefix+"mapper_refresh_failures_total", "Refreshes of discovery that failed.", nil,
		func(s mapperStats) float64 { return float64(s.FailedRefreshes) })
	c.counter(ownPrefix+"mapper_limited_misses_total", "Look-ups that missed, and that the rate limit kept from refreshing.", nil,
		func(s mapperStats) float64 { return float64(s.LimitedMisses) })
	c.gauge(ownPrefix+"mapper_failed_group_versions", "Group versions that the last refresh could not read.", nil,
		func(s mapperStats) float64 { return float64(s.FailedGroupVersions) })
	return c
}
