package restmapper_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clientmapper "k8s.io/client-go/restmapper"

	"github.com/setpoint/setpoint/restmapper"
)

func TestAnswersAreClientGos(t *testing.T) {
	groups := []string{"", "toys", "toys.example", "tools.example"}
	versions := []string{"v1", "v2", "v1beta1"}
	kinds := []string{"Widget", "WIDGET", "Policy", "Endpoints", "WidgetList"}
	asked := [][]string{nil, {""}, {"__internal"}, {"v1"}, {"v2"}, {"v9"}, {"v2", "v1"}, {"v1", "v2"}, {"v9", "v1beta1"}}
	names := append([]string{"", "List", "widget", "widgets", "Widgets", "policies", "endpoints", "widgetlists", "absent"}, kinds...)

	for seed := range uint64(5) {
		random := rand.New(rand.NewPCG(seed, 0))
		s := newServer()
		for range 20 {
			s.install(schema.GroupVersionKind{Group: groups[random.IntN(4)], Version: versions[random.IntN(3)], Kind: kinds[random.IntN(5)]})
		}
		resources, err := clientmapper.GetAPIGroupResources(s.client(t))
		require.NoError(t, err)
		want := clientmapper.NewDiscoveryRESTMapper(resources)
		got := s.mapper(t, restmapper.Options{Rate: 1e-9, Burst: 1})

		for range 2 { // the second time from memory
			for _, name := range names {
				same(t, want, got, func(m meta.RESTMapper) (string, error) { return m.ResourceSingularizer(name) })
				for _, group := range append(groups, "to", "absent") {
					for _, v := range asked {
						gk := schema.GroupKind{Group: group, Kind: name}
						same(t, want, got, func(m meta.RESTMapper) (*meta.RESTMapping, error) { return m.RESTMapping(gk, v...) })
						same(t, want, got, func(m meta.RESTMapper) ([]*meta.RESTMapping, error) { return m.RESTMappings(gk, v...) })
						if len(v) != 1 {
							continue
						}
						gvr := schema.GroupVersionResource{Group: group, Version: v[0], Resource: name}
						same(t, want, got, func(m meta.RESTMapper) (schema.GroupVersionKind, error) { return m.KindFor(gvr) })
						same(t, want, got, func(m meta.RESTMapper) ([]schema.GroupVersionKind, error) { return m.KindsFor(gvr) })
						same(t, want, got, func(m meta.RESTMapper) (schema.GroupVersionResource, error) { return m.ResourceFor(gvr) })
						same(t, want, got, func(m meta.RESTMapper) ([]schema.GroupVersionResource, error) { return m.ResourcesFor(gvr) })
					}
				}
			}
		}
	}
}

func same[V any](t *testing.T, wantFrom, gotFrom meta.RESTMapper, ask func(meta.RESTMapper) (V, error)) {
	want, wantErr := ask(wantFrom)
	got, err := ask(gotFrom)
	if limited, ok := err.(*restmapper.RateLimitedError); ok { //nolint:errorlint // only the outermost layer is ours
		err = limited.Err
	}
	require.Equal(t, wantErr, err)
	require.Equal(t, want, got)
}

func TestAmbiguityIsAnAnswerAndNotAMiss(t *testing.T) {
	d := fakeDiscovery(widget)
	d.Resources[0].APIResources = append(d.Resources[0].APIResources, d.Resources[0].APIResources[0])
	d.Resources[0].APIResources[1].Name = "oldwidgets"
	m := restmapper.New(d, unlimited)
	for range 3 {
		_, err := m.ResourceFor(schema.GroupVersionResource{Resource: "widget"})
		assert.True(t, meta.IsAmbiguousError(err), "%v", err)
	}
	assert.EqualValues(t, 1, m.Stats().Refreshes)
}

func TestCallersCannotChangeTheSnapshot(t *testing.T) {
	m := restmapper.New(fakeDiscovery(pod), restmapper.Options{})
	pods := pod.GroupVersion().WithResource("pods")
	want := &meta.RESTMapping{Resource: pods, GroupVersionKind: pod, Scope: meta.RESTScopeNamespace}
	for range 3 {
		mapping, err := m.RESTMapping(pod.GroupKind())
		require.NoError(t, err)
		require.Equal(t, want, mapping)
		*mapping = meta.RESTMapping{}

		mappings, err := m.RESTMappings(pod.GroupKind())
		require.NoError(t, err)
		require.Equal(t, []*meta.RESTMapping{want}, mappings)
		*mappings[0] = meta.RESTMapping{}
		clear(mappings)

		kinds, err := m.KindsFor(pods)
		require.NoError(t, err)
		require.Equal(t, []schema.GroupVersionKind{pod}, kinds)
		clear(kinds)

		resources, err := m.ResourcesFor(pods)
		require.NoError(t, err)
		require.Equal(t, []schema.GroupVersionResource{pods}, resources)
		clear(resources)
	}
}

func TestHitAllocatesOnlyItsResult(t *testing.T) {
	m := restmapper.New(fakeDiscovery(pod), unlimited)
	pods := pod.GroupVersion().WithResource("pods")
	var mapping *meta.RESTMapping
	assert.LessOrEqual(t, testing.AllocsPerRun(100, func() { mapping, _ = m.RESTMapping(pod.GroupKind(), pod.Version) }), 1.0)
	assert.Equal(t, pods, mapping.Resource)
	var kind schema.GroupVersionKind
	assert.Zero(t, testing.AllocsPerRun(100, func() { kind, _ = m.KindFor(pods) }))
	assert.Equal(t, pod, kind)
}

func TestMemoryIsBoundedWhateverIsAsked(t *testing.T) {
	kind := widget.GroupVersion().WithKind("VeryLongNameOfAKind")
	m := restmapper.New(fakeDiscovery(kind), restmapper.Options{})
	heapAfter := func(from, to int) int64 {
		for i := from; i < to; i++ {
			// Resources match in any case, so each spelling is a different hit.
			name := []byte(strings.ToLower(kind.Kind))
			for bit := range name {
				name[bit] -= byte(i>>bit&1) * ('a' - 'A')
			}
			got, err := m.KindFor(kind.GroupVersion().WithResource(string(name)))
			if _, missErr := m.RESTMapping(schema.GroupKind{Group: fmt.Sprint(i)}); err != nil || got != kind || !meta.IsNoMatchError(missErr) {
				require.Fail(t, "wrong answer", "%v, %v, %v", got, err, missErr)
			}
		}
		runtime.GC()
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	full := heapAfter(0, 20_000)
	assert.Less(t, heapAfter(20_000, 70_000)-full, int64(2<<20))
	runtime.KeepAlive(m)
}

func TestBadArgumentsAreNamed(t *testing.T) {
	d := fakeDiscovery(pod)
	for want, m := range map[string]*restmapper.Mapper{
		"Options.Rate is -1":      restmapper.New(d, restmapper.Options{Rate: -1}),
		"Options.Rate is NaN":     restmapper.New(d, restmapper.Options{Rate: math.NaN()}),
		"Options.Burst is -1":     restmapper.New(d, restmapper.Options{Burst: -1}),
		"Options.MaxAge is -1s":   restmapper.New(d, restmapper.Options{MaxAge: -time.Second}),
		"Options.Timeout is -1s":  restmapper.New(d, restmapper.Options{Timeout: -time.Second}),
		"discovery client is nil": restmapper.New(nil, restmapper.Options{}),
	} {
		_, err := m.RESTMapping(pod.GroupKind())
		require.ErrorContains(t, err, want)
		expect(t, m.Waiting(), pod, outage)
	}
	assert.Empty(t, d.Actions())
}
