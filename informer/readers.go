package informer

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/labels"
	operators "k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/internal/bounded"
	"github.com/setpoint/setpoint/internal/echo"
	"github.com/setpoint/setpoint/internal/trace"
)

// A query is what one tracked read asked for: an object by name, a list by
// selector, or a value in an index.
type query[T Object] struct {
	namespace string // empty for all, and for an index
	byName    bool
	name      string
	selector  labels.Selector
	index     *Index[T]
	value     string
}

// A subscription wakes a key when the answer to its query may have changed.
//
// A tracked read makes one, and files it in the informer's readers. The controller keeps
// it with the key, and cancels it when a later run has replaced it.
type subscription[T Object] struct {
	query[T]
	informer   *Informer[T]
	predicates []Predicate[T]
	logger     klog.Logger // for a predicate's panic
	wake       trace.Wake
	topics     []topic // where it is filed
}

// String, Replaceable and Cancel make a subscription a trace.Subscription.
func (s *subscription[T]) String() string {
	resource := s.informer.opts.Resource
	switch {
	case s.byName:
		return resource + " " + Key{Namespace: s.namespace, Name: s.name}.String()
	case s.index != nil:
		return fmt.Sprintf("%s with %q in index %d", resource, s.value, s.index.number)
	}
	return fmt.Sprintf("%s in %s matching %q", resource, cmp.Or(s.namespace, "all namespaces"), s.selector)
}

func (s *subscription[T]) Replaceable(by trace.Subscription) bool {
	later, ok := by.(*subscription[T])
	return ok && later.informer == s.informer && len(later.predicates) == len(s.predicates)
}

func (s *subscription[T]) Cancel() { s.informer.readers.remove(s) }

// A topic is a property that can be read off an object, such as its name or one of
// its labels. Subscriptions are filed under topics. A change looks up the few topics
// of its object, so its cost does not depend on how many keys track other things.
//
// For example, a list of app=web in namespace shop is filed under the label value (shop,
// app, web). A change to a Pod in shop looks up its name, its namespace, each of its
// labels and each of its index values, and finds that list under one of them. The selector
// is then tested in full.
type topic struct {
	kind       topicKind
	index      int
	namespace  string
	key, value string
}

type topicKind int

const (
	topicName       topicKind = iota // the object is called key
	topicNamespace                   // it is in the namespace, or in any if that is empty
	topicLabel                       // it has the label key
	topicLabelValue                  // it has the label key, with this value
	topicIndexValue                  // the index gives this value for it
	topicSynced                      // not of an object: the namespace can now be read
)

// readers holds an informer's subscriptions.
type readers[T Object] struct {
	count atomic.Int64 // spares a change the lock when nothing is tracked

	mu      sync.RWMutex
	byTopic bounded.Groups[topic, *subscription[T], struct{}]
	indexes []*Index[T] // those that have ever been tracked; only appended to
	lists   int         // subscriptions by selector
}

// add files a subscription under the topics of its query.
func (r *readers[T]) add(s *subscription[T]) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.count.Add(1)
	switch {
	case s.byName:
		s.topics = []topic{{kind: topicName, namespace: s.namespace, key: s.name}}
	case s.index != nil:
		s.topics = []topic{{kind: topicIndexValue, index: s.index.number, value: s.value}}
		if !slices.Contains(r.indexes, s.index) {
			r.indexes = append(r.indexes, s.index)
		}
	default:
		s.topics = r.topicsOfSelector(s.namespace, s.selector)
		r.lists++
	}
	if scopes := &s.informer.scopes; s.namespace != "" && scopes.changeable.Load() {
		// A miss in a namespace that syncs later has no event, and neither has one that
		// leaves and returns.
		s.topics = append(s.topics, topic{kind: topicSynced, namespace: s.namespace})
	}
	for _, t := range s.topics {
		r.byTopic.Set(t, s, struct{}{})
	}
}

// topicsOfSelector returns topics of which every matching object has at least one.
// An object must meet all of a selector's requirements, so any one would do. This
// takes the one that the fewest others have taken: of app=web,tenant=a, the tenant.
func (r *readers[T]) topicsOfSelector(namespace string, selector labels.Selector) []topic {
	requirements, selectable := selector.Requirements()
	if !selectable {
		return nil // it matches nothing
	}
	best, fewest := []topic{{kind: topicNamespace, namespace: namespace}}, -1
	for _, requirement := range requirements {
		var topics []topic
		switch requirement.Operator() {
		case operators.Equals, operators.DoubleEquals, operators.In:
			for _, value := range requirement.ValuesUnsorted() {
				topics = append(topics, topic{kind: topicLabelValue, namespace: namespace, key: requirement.Key(), value: value})
			}
		case operators.Exists, operators.GreaterThan, operators.LessThan:
			topics = []topic{{kind: topicLabel, namespace: namespace, key: requirement.Key()}}
		default:
			continue // an object without the label matches
		}
		others := 0
		for _, t := range topics {
			others += r.byTopic.LenOf(t)
		}
		if fewest < 0 || others < fewest {
			best, fewest = topics, others
		}
	}
	return best
}

// remove undoes add. A topic that has no subscription left takes no memory.
func (r *readers[T]) remove(s *subscription[T]) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.count.Add(-1)
	if s.selector != nil {
		r.lists--
	}
	for _, t := range s.topics {
		r.byTopic.Delete(t, s)
	}
	s.topics = nil
}

// publish wakes the keys that have read the changed object, or would read it now.
func (r *readers[T]) publish(c *change[T]) {
	if r.count.Load() == 0 {
		return
	}
	objects := c.objects()
	var matches map[*subscription[T]]int // how many of the objects answer each query
	for _, obj := range objects {
		for _, s := range r.matching(obj) {
			if matches == nil {
				matches = map[*subscription[T]]int{}
			}
			matches[s]++
		}
	}
	// A query that matches only one side of the change has gained or lost an object. That
	// changes its answer whatever the predicates say.
	for s, n := range matches {
		enteredOrLeft := n < len(objects)
		if enteredOrLeft || passes(s.logger, c, s.predicates) {
			t := c.trigger(s.informer, s.informer.opts.Resource, false)
			s.wake(t.Reason, echo.Open(t.Event))
		}
	}
}

// matching returns each subscription whose answer holds obj, once.
func (r *readers[T]) matching(obj T) (found []*subscription[T]) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	var objLabels labels.Set
	lookUp := func(t topic) {
		for s := range r.byTopic.In(t) {
			if s.selector == nil || s.selector.Matches(objLabels) {
				found = append(found, s)
			}
		}
	}
	lookUp(topic{kind: topicName, namespace: obj.GetNamespace(), key: obj.GetName()})
	for _, x := range r.indexes {
		for _, value := range slices.Compact(slices.Sorted(slices.Values(x.valuesOf(obj)))) {
			lookUp(topic{kind: topicIndexValue, index: x.number, value: value})
		}
	}
	if r.lists == 0 {
		return found
	}
	objLabels = obj.GetLabels()
	// A list is of one namespace or of all, so both are looked up.
	for _, namespace := range slices.Compact([]string{obj.GetNamespace(), ""}) {
		lookUp(topic{kind: topicNamespace, namespace: namespace})
		for key, value := range objLabels {
			lookUp(topic{kind: topicLabel, namespace: namespace, key: key})
			lookUp(topic{kind: topicLabelValue, namespace: namespace, key: key, value: value})
		}
	}
	return found
}

// awaitNamespacesOf has namespaceSynced wake the subscriptions whose answer holds one of
// the entries. It returns the namespaces that they now wait for.
func (r *readers[T]) awaitNamespacesOf(entries []entry[T]) sets.Set[string] {
	namespaces := sets.Set[string]{}
	for n := 0; n < len(entries) && r.count.Load() > 0; n++ {
		synced := topic{kind: topicSynced, namespace: entries[n].key.Namespace}
		found := r.matching(entries[n].object())
		r.mu.Lock()
		for _, s := range found {
			// A subscription with no topics has been cancelled since it was found.
			if len(s.topics) > 0 && !r.byTopic.Has(synced, s) {
				s.topics = append(s.topics, synced)
				r.byTopic.Set(synced, s, struct{}{})
				namespaces.Insert(synced.namespace)
			}
		}
		r.mu.Unlock()
	}
	return namespaces
}

// namespaceSynced wakes the keys that have read, or tried to read, in a namespace.
//
// Like publish, it calls them after it has released the lock, because waking a key can
// cancel that key's subscriptions.
func (r *readers[T]) namespaceSynced(namespace string) {
	var found []*subscription[T]
	r.mu.RLock()
	for s := range r.byTopic.In(topic{kind: topicSynced, namespace: namespace}) {
		found = append(found, s)
	}
	r.mu.RUnlock()
	for _, s := range found {
		s.wake("namespace "+namespace+" has synced for "+s.informer.opts.Resource, nil)
	}
}
