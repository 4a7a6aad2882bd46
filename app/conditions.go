package app

import (
	"cmp"
	"reflect"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/metrics"
	"github.com/setpoint/setpoint/reconcile"
)

// An untypedInformer is an informer of any type. All informers have one underlying type.
type untypedInformer = informer.Informer[interface {
	metav1.Object
	runtime.Object
}]

// untyped returns nil if c is not an informer.
func untyped(c informer.Cache) *untypedInformer {
	value, want := reflect.ValueOf(c), reflect.TypeFor[*untypedInformer]()
	if !value.IsValid() || !value.CanConvert(want) {
		return nil
	}
	return value.Convert(want).Interface().(*untypedInformer)
}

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
		if objects := untyped(changes.Cache()); objects != nil && !contains(a.reconciled, objects) {
			a.reconciled = append(a.reconciled, objects)
		}
	}
}

// conditionCounts returns a collector for each informer that countConditions has found.
func (a *App) conditionCounts() (all []*metrics.Conditions) {
	labels := map[string]bool{}
	for _, objects := range a.reconciled {
		withoutGroup, _, _ := strings.Cut(objects.Options().Resource, ".")
		label := unusedName(labels, cmp.Or(objects.Options().Kind.Kind, withoutGroup))
		labels[label] = true
		all = append(all, metrics.NewConditions(label, objects))
	}
	return all
}
