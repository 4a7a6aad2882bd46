package readers_test

import (
	"maps"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/setpoint/setpoint/informer/internal/readers"
	"github.com/setpoint/setpoint/informer/internal/store"
)

func newTable() *readers.Table {
	return &readers.Table{Resource: "Pod", NamespacesChange: func() bool { return false }}
}

func add(table *readers.Table, q readers.Query) *readers.Subscription {
	s := &readers.Subscription{Query: q}
	table.Add(s)
	return s
}

func object(namespace, name, app string) store.Object {
	return &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: labels.Set{"app": app}}}
}

func TestAnObjectFindsExactlyTheQueriesThatItAnswers(t *testing.T) {
	table := newTable()
	byApp := &store.Index{Number: 1, Values: func(obj store.Object) []string { return []string{obj.GetLabels()["app"]} }}
	web := labels.SelectorFromSet(labels.Set{"app": "web"})
	answered := []*readers.Subscription{
		add(table, readers.Query{Namespace: "shop", Value: "a"}),
		add(table, readers.Query{Namespace: "shop", Selector: web}),
		add(table, readers.Query{Selector: labels.Everything()}),
		add(table, readers.Query{Index: byApp, Value: "web"}),
		add(table, readers.Query{Namespace: "shop", Index: byApp, Value: "web"}),
	}
	others := []*readers.Subscription{
		add(table, readers.Query{Namespace: "shop", Value: "b"}),
		add(table, readers.Query{Namespace: "other", Selector: web}),
		add(table, readers.Query{Index: byApp, Value: "db"}),
		add(table, readers.Query{Namespace: "other", Index: byApp, Value: "web"}),
	}
	assert.ElementsMatch(t, answered, slices.Collect(maps.Keys(table.Matches([]store.Object{object("shop", "a", "web")}))))

	for _, s := range slices.Concat(answered, others) {
		s.Cancel()
	}
	assert.True(t, table.Empty())
	assert.Empty(t, table.Matches([]store.Object{object("shop", "a", "web")}))
}

// countingSelector counts how often it is tested.
type countingSelector struct {
	labels.Selector
	tests *int
}

func (c countingSelector) Matches(l labels.Labels) bool { *c.tests++; return c.Selector.Matches(l) }

func TestANamespaceThatLeavesIsAwaitedWithoutTestingEachReaderOnEachObject(t *testing.T) {
	table, scope, tests := newTable(), store.NewScope(store.Config{}), 0
	for n := range 200 {
		add(table, readers.Query{Selector: countingSelector{labels.Everything(), &tests}})
		scope.Apply(object("shop", strconv.Itoa(n), "web"), false)
	}
	add(table, readers.Query{Namespace: "other", Selector: labels.Everything()})

	assert.Equal(t, []string{"shop"}, table.AwaitNamespacesOf(scope.AppendEntries(nil, "")).UnsortedList())
	assert.Len(t, table.Awaiting("shop"), 200)
	assert.LessOrEqual(t, tests, 200)
}
