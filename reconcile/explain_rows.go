package reconcile

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/setpoint/setpoint/internal/explain"
	"github.com/setpoint/setpoint/internal/trace"
)

// Rows yields the keys of the controller's own objects, and then its other keys that are
// fatal or have a run to come. It takes each lock for one key at a time.
func (x explainer) Rows(yield func(explain.Row) bool) {
	own := x.ownObjects()
	for n, objects := range own {
		for key, obj := range objects.EachObject {
			if objectIn(own[:n], key) == nil && !yield(x.row(key, explain.ReadinessOf(obj))) {
				return
			}
		}
	}
	wanted := true
	x.c.schedule.each(func(e *entry) {
		key := e.key
		x.c.schedule.mu.Unlock() // as each itself does now and then
		defer x.c.schedule.mu.Lock()
		if wanted && objectIn(own, key) == nil {
			wanted = yield(x.row(key, explain.Readiness{}))
		}
	})
}

func (x explainer) row(key Key, ready explain.Readiness) explain.Row {
	row := explain.Row{Controller: x.c.name, Namespace: key.Namespace, Name: key.Name, Readiness: ready}
	x.c.schedule.inspect(key, func(e *entry) {
		row.State, row.Error = explain.State(e.phase()), e.retries().err
		if e.last != nil {
			row.LastRun = e.last.began
		}
		if e.timer != nil {
			row.Next = e.timer.due
		}
	})
	if row.LastRun.IsZero() {
		if runs := x.c.history.of(key); len(runs) > 0 {
			row.LastRun = runs[0].began
		}
	}
	if row.State != explain.Running && !x.c.gate.admits(key) {
		row.State = explain.NotOwned
	}
	return row
}

// ownObjects returns the informers whose Changes is among the sources.
func (x explainer) ownObjects() (own []trace.Objects) {
	sources := x.c.sources.all()
	for n, s := range sources {
		objects, ok := s.Source.(trace.Objects)
		if ok && !slices.ContainsFunc(sources[:n], func(earlier *source) bool { return earlier.watches != nil && earlier.cache == s.cache }) {
			own = append(own, objects)
		}
	}
	return own
}

func objectIn(informers []trace.Objects, key Key) runtime.Object {
	for _, objects := range informers {
		if obj := objects.Object(key); obj != nil {
			return obj
		}
	}
	return nil
}
