package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/setpoint/setpoint/informer"
)

// Cache returns a collector for the informer whose Stats method is given, with
// name as its cache label. Register an informer once, however many controllers
// share it. Caches of different names can share a registry.
func Cache(name string, stats func() informer.Stats) prometheus.Collector {
	c := &snapshot[informer.Stats]{read: stats}
	gauge := func(series, help string, value func(informer.Stats) float64) {
		c.gauge(ownPrefix+"cache_"+series, help, prometheus.Labels{"cache": name}, value)
	}
	gauge("synced", "1 once the cache can be read.", func(s informer.Stats) float64 { return oneIf(s.Synced) })
	gauge("installed", "1 if the cache is synced and the server has its kind.", func(s informer.Stats) float64 { return oneIf(s.Installed) })
	gauge("failing", "1 while the cache is not following the server.", func(s informer.Stats) float64 { return oneIf(s.Err != nil) })
	gauge("objects", "Objects that the watch has reported.", func(s informer.Stats) float64 { return float64(s.Objects) })
	gauge("unconfirmed_writes", "Writes that the watch has not reported yet.", func(s informer.Stats) float64 { return float64(s.Overlaid) })
	gauge("forbidden", "1 while the server refuses a namespace given to SetNamespaces, and otherwise absent.",
		func(s informer.Stats) float64 { return unlessZero(oneIf(s.Forbidden != nil)) })
	gauge("unpacked_objects", "Objects that the compact store could not pack. Absent while there are none.",
		func(s informer.Stats) float64 { return unlessZero(float64(s.Unpacked)) })
	return c
}
