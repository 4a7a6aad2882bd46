package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/setpoint/setpoint/reconcile"
)

// actionCounts counts what one controller's runs did to other objects. Verbs and kinds come
// from the program and not from its users, so there are few series.
type actionCounts struct{ *prometheus.CounterVec }

func newActionCounts(controller string) actionCounts {
	return actionCounts{prometheus.NewCounterVec(prometheus.CounterOpts{
		Name:        ownPrefix + "child_actions_total",
		Help:        "What runs did to children, or had to leave undone.",
		ConstLabels: prometheus.Labels{"controller": controller},
	}, []string{"kind", "action"})}
}

func (c actionCounts) observe(actions []reconcile.Action) {
	for _, action := range actions {
		if counter, err := c.GetMetricWithLabelValues(action.Kind, action.Verb); err == nil { // it fails only for bad UTF-8
			counter.Inc()
		}
	}
}
