package metrics

import "github.com/prometheus/client_golang/prometheus"

// Partitions returns a collector for the lease.Gate whose Partitions method is
// given, with name as its name label. With one partition it also exports
// leader_election_master_status, as controller-runtime does. Gates of different
// names can share a registry.
func Partitions(name string, partitions func() (owned []int, total int)) prometheus.Collector {
	type share struct{ owned, total int }
	c := &snapshot[share]{read: func() share {
		owned, total := partitions()
		return share{len(owned), total}
	}}
	labels := prometheus.Labels{"name": name}
	c.gauge(ownPrefix+"partitions", "Partitions that the replicas share.", labels, func(s share) float64 { return float64(s.total) })
	c.gauge(ownPrefix+"partitions_owned", "Partitions that this replica owns.", labels, func(s share) float64 { return float64(s.owned) })
	c.gauge("leader_election_master_status", "1 if this replica is the leader.", labels, func(s share) float64 {
		if s.total != 1 {
			return unknown // there is no single leader
		}
		return float64(s.owned)
	})
	return c
}
