package lease

import (
	"time"

	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
)

var (
	PartitionOf = partitionOf
	Plan        = plan
)

func (g *Gate) Client() coordinationclient.LeasesGetter { return g.client }

// Thaw leaves g as a process is just after a freeze of length d: its renewals
// are that much older, and none of its timers has fired yet.
func (g *Gate) Thaw(d time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, p := range g.partitions {
		if p.term != nil {
			p.term.until = p.term.until.Add(-d)
		}
	}
}
