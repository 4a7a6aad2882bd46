package metrics

import "github.com/prometheus/client_golang/prometheus"

// mapperStats is the underlying type of restmapper.Stats. To name that type
// would link discovery, and with it every built-in kind, into programs that have
// no mapper. The tests do not compile if the two differ.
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
	c.counter(ownPrefix+"mapper_refresh_failures_total", "Refreshes that gave no snapshot.", nil,
		func(s mapperStats) float64 { return float64(s.FailedRefreshes) })
	c.counter(ownPrefix+"mapper_limited_misses_total", "Misses that were not allowed a refresh.", nil,
		func(s mapperStats) float64 { return float64(s.LimitedMisses) })
	c.gauge(ownPrefix+"mapper_failed_group_versions", "Group versions that the snapshot could not read.", nil,
		func(s mapperStats) float64 { return float64(s.FailedGroupVersions) })
	return c
}
