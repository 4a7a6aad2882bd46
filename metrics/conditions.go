package metrics

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/bounded"
	"github.com/setpoint/setpoint/internal/chans"
	"github.com/setpoint/setpoint/internal/clip"
	"github.com/setpoint/setpoint/internal/conditions"
	"github.com/setpoint/setpoint/internal/untyped"
)

// Whoever can write a status chooses its types and reasons, so the labels need limits.
const (
	maxConditionTypes = 20 // for each kind
	maxReasons        = 20 // for each type
	maxLabel          = 64 // bytes
	overflowLabel     = "Other"
)

// Conditions counts an informer's objects by the type, status and reason of their conditions.
// It is a collector, and a part that must be run beside the informer.
//
// It follows the informer's changes, so a scrape reads no object. A series that has appeared
// stays, at zero. The first 20 types, and the first 20 reasons of each, get series of their
// own, and later ones count as "Other". The types of package status always have room.
type Conditions struct {
	objects *informer.Informer[object]
	desc    *prometheus.Desc
	wake    chan struct{}

	mu      sync.Mutex
	changed sets.Set[informer.Key] // those whose conditions are yet to be read
	reasons map[string]sets.Set[string]
	counts  map[conditionLabels]*int
	counted bounded.Map[informer.Key, []*int] // the counts that include an object
}

// object is an object of any type.
type object = untyped.Object

type conditionLabels struct{ condition, status, reason string }

// NewConditions returns the counts for the objects' status.conditions, with kind as their kind
// label. Those of different kinds can share a registry.
func NewConditions[T informer.Object](kind string, objects *informer.Informer[T]) *Conditions {
	return newConditions(kind, untyped.InformerOf(objects))
}

func newConditions(kind string, objects *informer.Informer[object]) *Conditions {
	return &Conditions{
		objects: objects,
		desc: prometheus.NewDesc(ownPrefix+"object_conditions", "Objects, by the type, status and reason of each of their conditions.",
			[]string{"condition", "status", "reason"}, prometheus.Labels{"kind": kind}),
		wake:    make(chan struct{}, 1),
		changed: sets.Set[informer.Key]{},
		reasons: map[string]sets.Set[string]{"Ready": {}, "Reconciling": {}, "Stalled": {}, "Paused": {}},
		counts:  map[conditionLabels]*int{},
	}
}

// Run keeps the counts until ctx ends. It returns early if the Go type has no conditions.
func (c *Conditions) Run(ctx context.Context) error {
	if c.objects == nil {
		return errors.New("metrics.NewConditions: the informer is nil")
	}
	ctx, stop := context.WithCancel(ctx)
	var counting sync.WaitGroup
	defer counting.Wait()
	defer stop()
	// A sink must be quick, and reading an object copies it.
	counting.Go(func() {
		defer stop()
		for c.countChanged(ctx) {
		}
	})
	differ := func(before, after object) bool { return !slices.Equal(countable(before), countable(after)) }
	return c.objects.Changes(differ).Run(ctx, informer.Sink{Add: func(t informer.Trigger) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.changed.Insert(t.Key)
		chans.Notify(c.wake)
	}})
}

// countChanged waits for changes and counts them. It reports whether there can be more to count.
func (c *Conditions) countChanged(ctx context.Context) bool {
	select {
	case <-ctx.Done():
		return false
	case <-c.wake:
	}
	c.mu.Lock()
	keys := c.changed
	c.changed = sets.Set[informer.Key]{}
	c.mu.Unlock()
	for key := range keys {
		obj, err := c.objects.Get(key)
		switch {
		case err != nil: // it is gone, unwatched or undecodable
			c.count(key, nil)
		case conditions.TypeAt(reflect.TypeOf(obj), "status", "conditions") == nil:
			return false
		default:
			c.count(key, countable(obj))
		}
	}
	return true
}

func countable(obj object) (all []conditionLabels) {
	for _, c := range conditions.Read(conditions.At(conditions.Status(obj), "conditions")) {
		status := metav1.ConditionStatus(c.Status)
		if status != metav1.ConditionTrue && status != metav1.ConditionFalse {
			status = metav1.ConditionUnknown
		}
		all = append(all, conditionLabels{c.Type, string(status), c.Reason})
	}
	return all
}

// count replaces what an object adds to the counts.
func (c *Conditions) count(key informer.Key, has []conditionLabels) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, count := range c.counted.Get(key) {
		*count--
	}
	c.counted.Delete(key)
	var counts []*int
	for _, labels := range has {
		if count := c.countFor(labels); !slices.Contains(counts, count) {
			*count++
			counts = append(counts, count)
		}
	}
	if len(counts) > 0 {
		c.counted.Set(key, counts)
	}
}

// countFor returns the count of the series that the labels get within the limits.
func (c *Conditions) countFor(labels conditionLabels) *int {
	labels.condition, labels.reason = clip.Text(labels.condition, maxLabel), clip.Text(labels.reason, maxLabel)
	if c.reasons[labels.condition] == nil && len(c.reasons) >= maxConditionTypes {
		labels.condition = overflowLabel
	}
	if c.reasons[labels.condition] == nil {
		c.reasons[labels.condition] = sets.Set[string]{}
	}
	if reasons := c.reasons[labels.condition]; reasons.Has(labels.reason) || len(reasons) < maxReasons {
		reasons.Insert(labels.reason)
	} else {
		labels.reason = overflowLabel
	}
	if c.counts[labels] == nil {
		c.counts[labels] = new(int)
	}
	return c.counts[labels]
}

// Describe implements prometheus.Collector.
func (c *Conditions) Describe(ch chan<- *prometheus.Desc) { ch <- c.desc }

// Collect implements prometheus.Collector.
func (c *Conditions) Collect(ch chan<- prometheus.Metric) {
	var all []prometheus.Metric // the informer must not wait for the lock while a scrape is slow
	c.mu.Lock()
	for labels, count := range c.counts {
		m, err := prometheus.NewConstMetric(c.desc, prometheus.GaugeValue, float64(*count), labels.condition, labels.status, labels.reason)
		if err != nil {
			m = prometheus.NewInvalidMetric(c.desc, err)
		}
		all = append(all, m)
	}
	c.mu.Unlock()
	for _, m := range all {
		ch <- m
	}
}
