package app

import (
	"cmp"
	"strings"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/untyped"
	"github.com/setpoint/setpoint/metrics"
	"github.com/setpoint/setpoint/reconcile"
)

// countConditions has the conditions of the objects that a controller reconciles counted:
// those of each informer whose Changes is among its sources.
func (a *App) countConditions(sources []informer.Source) {
	for _, source := range sources {
		changes, ok := source.(interface {
			Cache() informer.Cache
			Watches(reconcile.Key) (watched, leftOut bool)
		})
		if !ok {
			continue
		}
		if objects := changes.Cache(); untyped.InformerOf(objects) != nil && !contains(a.reconciled, objects) {
			a.reconciled = append(a.reconciled, objects)
		}
	}
}

// conditionCounts returns a collector for each informer that countConditions has found.
// As a method, its result type would have generic containers compiled in the user's package.
func conditionCounts(reconciled []informer.Cache) (all []*metrics.Conditions) {
	labels := map[string]bool{}
	for _, c := range reconciled {
		objects := untyped.InformerOf(c)
		withoutGroup, _, _ := strings.Cut(objects.Options().Resource, ".")
		label := unusedName(labels, cmp.Or(objects.Options().Kind.Kind, withoutGroup))
		labels[label] = true
		all = append(all, metrics.NewConditions(label, objects))
	}
	return all
}
