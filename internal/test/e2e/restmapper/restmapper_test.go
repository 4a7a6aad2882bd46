//go:build e2e

package restmapper_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/discovery/cached/memory"
	clientmapper "k8s.io/client-go/restmapper"

	"github.com/setpoint/setpoint/internal/test/controlplane"
	"github.com/setpoint/setpoint/internal/test/e2e"
	"github.com/setpoint/setpoint/restmapper"
)

func TestMain(m *testing.M) { e2e.Main(m) }

const patience, tick = time.Minute, 20 * time.Millisecond

var (
	deployment = schema.GroupKind{Group: "apps", Kind: "Deployment"}
	absent     = schema.GroupKind{Group: "absent.example", Kind: "Absent"}
	quick      = restmapper.Options{Rate: 20}
)

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// connect returns a discovery client and the count of its requests.
func connect(t *testing.T, cp *controlplane.ControlPlane) (*discovery.DiscoveryClient, *atomic.Int64) {
	config, requests := cp.Config(), &atomic.Int64{}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			requests.Add(1)
			return next.RoundTrip(r)
		})
	})
	d, err := discovery.NewDiscoveryClientForConfig(config)
	require.NoError(t, err)
	return d, requests
}

// everyClient runs test with each form of discovery client.
func everyClient(t *testing.T, cp *controlplane.ControlPlane, test func(t *testing.T, form string, d discovery.DiscoveryInterface)) {
	d, _ := connect(t, cp)
	for form, d := range map[string]discovery.DiscoveryInterface{"aggregated": d, "legacy": d.WithLegacy(), "cached": memory.NewMemCacheClient(d)} {
		t.Run(form, func(t *testing.T) { test(t, form, d) })
	}
}

func crdName(kind schema.GroupKind) string { return strings.ToLower(kind.Kind) + "s." + kind.Group }

func install(t *testing.T, cp *controlplane.ControlPlane, kind schema.GroupKind, version, scope string) {
	e2e.InstallCRD(t, cp, fmt.Appendf(nil, `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %s}
spec:
  group: %s
  scope: %s
  names: {kind: %s, plural: %ss}
  versions: [{name: %s, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
`, crdName(kind), kind.Group, scope, kind.Kind, strings.ToLower(kind.Kind), version))
}

func kubectl(t *testing.T, cp *controlplane.ControlPlane, stdin string, args ...string) {
	cmd := cp.Kubectl(t.Context(), args...)
	cmd.Stdin = strings.NewReader(stdin)
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
}

// awaitKind allows for the moment that the server takes to publish a CRD.
func awaitKind(t *testing.T, m meta.RESTMapper, kind schema.GroupKind, version string, scope meta.RESTScope) {
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		mapping, err := m.RESTMapping(kind)
		require.NoError(c, err)
		assert.Equal(c, crdName(kind), mapping.Resource.GroupResource().String())
		assert.Equal(c, version, mapping.Resource.Version)
		assert.Equal(c, scope, mapping.Scope)
	}, patience, tick)
}

func TestNewCRDIsFound(t *testing.T) {
	cp := e2e.Shared(t)
	everyClient(t, cp, func(t *testing.T, form string, d discovery.DiscoveryInterface) {
		m := restmapper.New(d, restmapper.Options{})
		widget := schema.GroupKind{Group: form + ".new.example", Kind: "Widget"}
		_, err := m.RESTMapping(widget)
		require.True(t, meta.IsNoMatchError(err), "%v", err)
		install(t, cp, widget, "v1", "Namespaced")
		awaitKind(t, m, widget, "v1", meta.RESTScopeNamespace)

		gadget := schema.GroupKind{Group: widget.Group, Kind: "Gadget"}
		install(t, cp, gadget, "v2", "Cluster") // a new version of a known group
		awaitKind(t, m, gadget, "v2", meta.RESTScopeRoot)
	})
}

func TestAbsentKindIsAlwaysANoMatch(t *testing.T) {
	d, requests := connect(t, e2e.Shared(t))
	start := time.Now()
	m := restmapper.New(d, restmapper.Options{})
	var noMatches atomic.Int64
	var wg sync.WaitGroup
	for range 64 {
		wg.Go(func() {
			for range 200 {
				if _, err := m.RESTMapping(absent); meta.IsNoMatchError(err) {
					noMatches.Add(1)
				}
			}
		})
	}
	wg.Wait()
	assert.EqualValues(t, 12_800, noMatches.Load())
	assert.LessOrEqual(t, float64(requests.Load()), 1+2*(5+time.Since(start).Seconds()), "/readyz, and two requests for each token")
}

func TestRemovedAndRescopedCRDIsNoticed(t *testing.T) {
	cp := e2e.Shared(t)
	d, _ := connect(t, cp)
	opts := restmapper.Options{Rate: 20, MaxAge: 200 * time.Millisecond}
	m, idle := restmapper.New(d, opts), restmapper.New(d, opts)
	widget := schema.GroupKind{Group: "removed.example", Kind: "Widget"}
	install(t, cp, widget, "v1", "Namespaced")
	awaitKind(t, m, widget, "v1", meta.RESTScopeNamespace)
	awaitKind(t, idle, widget, "v1", meta.RESTScopeNamespace)

	kubectl(t, cp, "", "delete", "crd", crdName(widget))
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		_, err := m.RESTMapping(widget)
		assert.True(c, meta.IsNoMatchError(err), "%v", err)
	}, patience, tick)

	// This mapper never sees the kind absent, so only age can correct it.
	install(t, cp, widget, "v1", "Cluster")
	awaitKind(t, idle, widget, "v1", meta.RESTScopeRoot)
}

func TestDeadAPIServiceAffectsOnlyItsGroup(t *testing.T) {
	cp := e2e.Shared(t)
	// The Service does not exist, so the API server has no address to dial.
	kubectl(t, cp, `
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.dead.example}
spec:
  group: dead.example
  version: v1
  groupPriorityMinimum: 100
  versionPriority: 100
  service: {namespace: default, name: no-such-service}
`, "create", "-f", "-")
	dead := schema.GroupKind{Group: "dead.example", Kind: "Reading"}

	var mappers []*restmapper.Mapper
	everyClient(t, cp, func(t *testing.T, _ string, d discovery.DiscoveryInterface) {
		m := restmapper.New(d, quick)
		mappers = append(mappers, m)
		require.Eventually(t, func() bool {
			_, _ = m.RESTMapping(dead)
			return m.Stats().FailedGroupVersions > 0
		}, patience, tick)

		for range 100 { // with and without a token
			_, err := m.RESTMapping(dead)
			require.ErrorContains(t, err, "dead.example/v1")
			require.False(t, meta.IsNoMatchError(err), "%v", err)
			_, err = m.RESTMapping(absent)
			require.True(t, meta.IsNoMatchError(err), "%v", err)
			_, err = m.RESTMapping(deployment)
			require.NoError(t, err)
		}
	})

	kubectl(t, cp, "", "delete", "apiservice", "v1.dead.example")
	for _, m := range mappers {
		require.Eventually(t, func() bool {
			_, err := m.RESTMapping(dead)
			return meta.IsNoMatchError(err)
		}, patience, tick)
	}
}

func TestBuiltInResourcesMapAsInClientGo(t *testing.T) {
	t.Parallel()
	// A server of its own, so that no CRD comes or goes between the two readings.
	cp := e2e.Own(t, controlplane.Options{APIServerFlags: []string{"--runtime-config=api/all=true"}})
	everyClient(t, cp, func(t *testing.T, _ string, d discovery.DiscoveryInterface) {
		groups, err := clientmapper.GetAPIGroupResources(d)
		require.NoError(t, err)
		want, got := clientmapper.NewDiscoveryRESTMapper(groups), restmapper.New(d, restmapper.Options{})
		resources := 0
		for _, g := range groups {
			for version, list := range g.VersionedResources {
				for _, r := range list {
					if !strings.Contains(r.Name, "/") {
						resources++
						compare(t, want, got, schema.GroupVersionKind{Group: g.Group.Name, Version: version, Kind: r.Kind}, r.Name)
					}
				}
			}
		}
		assert.Greater(t, resources, 50)
		assert.Equal(t, restmapper.Stats{Refreshes: 1}, got.Stats())
	})
}

func compare(t *testing.T, want, got meta.RESTMapper, kind schema.GroupVersionKind, resource string) {
	same(t, want, got, func(m meta.RESTMapper) (string, error) { return m.ResourceSingularizer(resource) })
	for _, version := range []string{"", kind.Version} {
		same(t, want, got, func(m meta.RESTMapper) (*meta.RESTMapping, error) { return m.RESTMapping(kind.GroupKind(), version) })
		same(t, want, got, func(m meta.RESTMapper) ([]*meta.RESTMapping, error) { return m.RESTMappings(kind.GroupKind(), version) })
		for _, group := range []string{"", kind.Group} {
			gvr := schema.GroupVersionResource{Group: group, Version: version, Resource: resource}
			same(t, want, got, func(m meta.RESTMapper) (schema.GroupVersionKind, error) { return m.KindFor(gvr) })
			same(t, want, got, func(m meta.RESTMapper) ([]schema.GroupVersionKind, error) { return m.KindsFor(gvr) })
			same(t, want, got, func(m meta.RESTMapper) (schema.GroupVersionResource, error) { return m.ResourceFor(gvr) })
			same(t, want, got, func(m meta.RESTMapper) ([]schema.GroupVersionResource, error) { return m.ResourcesFor(gvr) })
		}
	}
}

func same[V any](t *testing.T, wantFrom, gotFrom meta.RESTMapper, ask func(meta.RESTMapper) (V, error)) {
	want, wantErr := ask(wantFrom)
	got, err := ask(gotFrom)
	require.Equal(t, wantErr, err)
	require.Equal(t, want, got)
}

func TestRestartOfTheServerIsNeverANoMatch(t *testing.T) {
	t.Parallel() // so it begins when the other tests of the shared server have ended
	cp := e2e.Shared(t)
	d, _ := connect(t, cp)
	widget := schema.GroupKind{Group: "restart.example", Kind: "Widget"}
	install(t, cp, widget, "v1", "Namespaced")
	m := restmapper.New(d, restmapper.Options{Rate: 200})
	awaitKind(t, m, widget, "v1", meta.RESTScopeNamespace)

	require.NoError(t, cp.StopAPIServer())
	_, err := m.RESTMapping(absent)
	require.Error(t, err)
	assert.False(t, meta.IsNoMatchError(err), "%v", err)

	// A server answers discovery before it has read its CRDs. Refresh all
	// through its start, with a mapper that knows the kind and with new ones.
	ctx, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	wg.Go(func() {
		for ctx.Err() == nil {
			m.Reset()
			for _, kind := range []schema.GroupKind{widget, deployment} {
				_, err := m.Waiting().RESTMappingWithContext(t.Context(), kind)
				assert.NoError(t, err)
			}
			_, err := restmapper.New(d, quick).RESTMapping(widget)
			assert.False(t, meta.IsNoMatchError(err), "a new mapper: %v", err)
		}
	})
	assert.NoError(t, cp.StartAPIServer(t.Context()))
	assert.Eventually(t, func() bool {
		_, err := m.Waiting().RESTMappingWithContext(t.Context(), absent)
		return meta.IsNoMatchError(err)
	}, patience, tick)
	cancel()
	wg.Wait()
}
