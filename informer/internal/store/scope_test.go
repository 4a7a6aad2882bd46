package store_test

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/setpoint/setpoint/informer/internal/store"
)

func object(namespace, name string, version int, set labels.Set) *metav1.PartialObjectMetadata {
	return &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{
		Namespace: namespace, Name: name, UID: "uid", ResourceVersion: strconv.Itoa(version), Labels: set,
	}}
}

func syncedScope(objects ...store.Object) *store.Scope {
	s := store.NewScope(store.Config{})
	list(s, "10", objects...)
	s.MarkSynced()
	return s
}

func list(s *store.Scope, version string, objects ...store.Object) []store.Difference {
	listing := s.BeginListing()
	for _, obj := range objects {
		listing.Add(obj)
	}
	differences, _ := listing.Commit(version, true)
	return differences
}

func keysOf(entries []store.Entry) (keys []string) {
	for _, e := range entries {
		keys = append(keys, e.Key.String())
	}
	return keys
}

func TestAListReturnsItsDifferencesAndShowsNoneBeforeItsCommit(t *testing.T) {
	same, old, gone := object("ns", "same", 1, nil), object("ns", "edited", 2, nil), object("ns", "gone", 3, nil)
	s, edited := syncedScope(same, old, gone), object("ns", "edited", 11, nil)
	listing := s.BeginListing()
	listing.Add(same.DeepCopy())
	listing.Add(edited)
	assert.Same(t, old, s.Get(store.KeyOf(old)).Object())

	differences, differed := listing.Commit("11", true)
	assert.True(t, differed)
	require.Len(t, differences, 2)
	assert.Equal(t, []store.Object{old, edited, gone, nil},
		[]store.Object{differences[0].Before.Object(), differences[0].After.Object(), differences[1].Before.Object(), differences[1].After.Object()})
	assert.Same(t, same, s.Get(store.KeyOf(same)).Object())
}

func TestAPendingWriteIsReadUntilTheWatchHasPassedIt(t *testing.T) {
	s, written := syncedScope(), object("ns", "a", 12, nil)
	assert.Empty(t, s.Wrote(store.Write{Reply: written, Selected: true}))
	assert.Empty(t, s.Advance("11"))
	assert.Same(t, written, s.Get(store.KeyOf(written)).Object())
	assert.False(t, s.OldestPendingWrite().IsZero())

	missed := s.Advance("12")
	require.Len(t, missed, 1, "readers saw a write that had no event")
	assert.False(t, missed[0].After.Exists())
	assert.True(t, s.OldestPendingWrite().IsZero())
}

// There are more label keys than a scope indexes, and objects enough to make it try.
func TestIndexedListsAgreeWithAScanModel(t *testing.T) {
	random, s := rand.New(rand.NewPCG(1, 0)), syncedScope()
	label := func() string { return fmt.Sprint("key", random.IntN(12)) }
	value := func() string { return strconv.Itoa(random.IntN(3)) }
	namespace := func() string { return []string{"a", "b", "b", "b"}[random.IntN(4)] }
	byFirstLabel := &store.Index{Values: func(obj store.Object) []string { return []string{obj.GetLabels()["key0"]} }}
	s.AddIndex(byFirstLabel)
	for version := 11; version < 3000; version++ {
		obj := object(namespace(), strconv.Itoa(random.IntN(200)), version, labels.Set{label(): value(), label(): value(), label(): value()})
		switch op := random.IntN(10); {
		case op < 6:
			s.Apply(obj, op == 0)
		case op < 9:
			s.Wrote(store.Write{Reply: obj, Selected: op > 6})
		default:
			s.Advance(obj.ResourceVersion)
		}
		if version%5 != 0 {
			continue
		}
		in := []string{"", "a", "b"}[random.IntN(3)]
		scan := func(keep func(labels.Labels) bool) (keys []string) {
			for _, e := range s.AppendEntries(nil, in) {
				if keep(e.Labels()) {
					keys = append(keys, e.Key.String())
				}
			}
			return keys
		}
		selector, err := labels.Parse(fmt.Sprintf("%s in (%s,%s),%s%s%s", label(), value(), value(), label(), []string{"=", "!="}[random.IntN(2)], value()))
		require.NoError(t, err)
		require.ElementsMatch(t, scan(selector.Matches), keysOf(s.AppendMatching(nil, in, selector)), "%q in %q", selector, in)
		want := []string{"", "1"}[random.IntN(2)]
		require.ElementsMatch(t, scan(func(l labels.Labels) bool { return l.Get("key0") == want }), keysOf(s.AppendIndexed(nil, byFirstLabel, in, want)))
	}
}

// countingSelector counts the objects that a list tests.
type countingSelector struct {
	labels.Selector
	tests *int
}

func (c countingSelector) Matches(l labels.Labels) bool { *c.tests++; return c.Selector.Matches(l) }

func TestAListByLabelTestsOnlyTheObjectsWithItsRarestValue(t *testing.T) {
	s := syncedScope()
	for n := range 1000 {
		s.Apply(object("ns", strconv.Itoa(n), 11+n, labels.Set{"tenant": strconv.Itoa(n / 10), "tier": "web"}), false)
	}
	tests := 0
	found := s.AppendMatching(nil, "ns", countingSelector{labels.SelectorFromSet(labels.Set{"tenant": "7", "tier": "web"}), &tests})
	assert.Len(t, found, 10)
	assert.Equal(t, 10, tests)
}
