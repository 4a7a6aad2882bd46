package restmapper_test

import (
	"errors"
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/discovery/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/setpoint/setpoint/restmapper"
)

var unlimited = restmapper.Options{Burst: 1000}

func fakeDiscovery(kinds ...schema.GroupVersionKind) *fake.FakeDiscovery {
	d := &fake.FakeDiscovery{Fake: &clienttesting.Fake{}}
	for _, kind := range kinds {
		d.Resources = append(d.Resources, resourceList(kind.GroupVersion(), kind))
	}
	return d
}

func TestBrokenGroupIsNotANoMatchAndOthersMap(t *testing.T) {
	for name, broken := range map[string]map[schema.GroupVersion]int{
		"one version 500": {gadget.GroupVersion(): http.StatusInternalServerError},
		"whole group 503": {gadget.GroupVersion(): http.StatusServiceUnavailable, widget.GroupVersion(): http.StatusServiceUnavailable},
	} {
		t.Run(name, func(t *testing.T) {
			bothForms(t, func(t *testing.T, s *server) {
				s.install(widget, gadget)
				s.setBroken(broken)
				m := s.mapper(t, restmapper.Options{Burst: 4})
				expect(t, m, deployment, found)
				if len(broken) == 1 {
					expect(t, m, widget, found)
				}
				expect(t, m, absent, noMatch)

				_, err := m.RESTMapping(gadget.GroupKind(), gadget.Version)
				assert.Equal(t, outage, classify(err))
				require.ErrorContains(t, err, `cannot tell whether "Gadget.toys.example" exists`)
				require.ErrorContains(t, err, "toys.example/v2")
				assert.False(t, apierrors.IsNotFound(err))

				expect(t, m, absent, noMatch)
				expect(t, m, absent, limited)
				expect(t, m, gadget, limitedOutage)
				assert.Equal(t, len(broken), m.Stats().FailedGroupVersions)
				assert.Equal(t, 4, s.refreshCount(), "a broken group must not double the requests")

				s.setBroken(nil)
				expect(t, m.Waiting(), gadget, found)
				assert.Zero(t, m.Stats().FailedGroupVersions)
			})
		})
	}
}

func TestPartialResourceIsInDoubtOnlyIfABrokenGroupCouldHoldIt(t *testing.T) {
	bothForms(t, func(t *testing.T, s *server) {
		s.install(gadget)
		s.setBroken(map[schema.GroupVersion]int{gadget.GroupVersion(): http.StatusServiceUnavailable})
		m := s.mapper(t, unlimited)
		for gv, want := range map[schema.GroupVersion]string{
			{}:                                     outage,
			{Version: "v2"}:                        outage,
			{Version: runtime.APIVersionInternal}:  outage,
			{Group: "toys"}:                        outage,
			{Group: "toys.example", Version: "v2"}: outage,
			{Version: "v1"}:                        noMatch,
			{Group: "apps"}:                        noMatch,
			{Group: "toys", Version: "v2"}:         noMatch,
		} {
			_, err := m.KindFor(gv.WithResource("gadgets"))
			assert.Equal(t, want, classify(err), "%#v: %v", gv, err)
		}
		expect(t, m, schema.GroupVersionKind{Kind: "Gadget"}, noMatch) // for a kind, no group is the core group
	})
}

func TestKnownKindsOutliveTheirGroupsOutage(t *testing.T) {
	bothForms(t, func(t *testing.T, s *server) {
		widgetV2 := gadget.GroupVersion().WithKind(widget.Kind)
		s.install(widget, widgetV2, gadget)
		m := s.mapper(t, unlimited)
		expect(t, m, widget, found)

		s.setBroken(map[schema.GroupVersion]int{widget.GroupVersion(): http.StatusServiceUnavailable})
		s.remove(gadget)
		for range 2 {
			m.Reset()
			expect(t, m, widget, found) // still in the preferred version
			expect(t, m, gadget, outage)
		}

		s.remove(widget)
		m.Reset()
		expect(t, m, widgetV2, found)
	})
}

func TestBadRepliesAreErrorsAndForgetNothing(t *testing.T) {
	replies := []reply{{500, ""}, {403, ""}, {404, ""}}
	for _, body := range []string{"", "null", "{}", "[]", "<html>", `{"items":[`, `{"items":7,"groups":7,"versions":7}`, `{"items":[],"groups":[],"versions":[]}`} {
		replies = append(replies, reply{200, body})
	}
	for _, bad := range replies {
		t.Run(fmt.Sprint(bad), func(t *testing.T) {
			bothForms(t, func(t *testing.T, s *server) {
				s.setReplies(map[string]reply{"/api": bad, "/apis": bad})
				m := s.mapper(t, unlimited)
				_, err := m.RESTMapping(pod.GroupKind())
				assert.Equal(t, outage, classify(err), "%v", err)
				assert.False(t, apierrors.IsNotFound(err), "a caller would take this for a deleted object")
				_, err = m.ResourceSingularizer("pods")
				assert.Equal(t, outage, classify(err), "%v", err)

				s.setReplies(nil)
				expect(t, m, pod, found)
				groups := map[string]string{"/api": "", "/apis": "apps"}
				if s.legacy {
					groups["/api/v1"], groups["/apis/apps/v1"] = "", "apps"
				}
				for path, group := range groups {
					t.Log(path)
					s.setReplies(map[string]reply{path: bad})
					expect(t, m, schema.GroupVersionKind{Group: group, Kind: "Other"}, outage)
					expect(t, m, pod, found)
					expect(t, m, deployment, found)
				}
			})
		})
	}
}

func TestFakeDiscovery(t *testing.T) {
	d := fakeDiscovery(pod)
	m := restmapper.New(d, unlimited)
	expect(t, m, widget, noMatch)
	d.Resources = append(d.Resources, resourceList(widget.GroupVersion(), widget))
	expect(t, m, widget, found)

	// The snapshot is a copy, until a refresh notices the new scope.
	d.Resources[0].APIResources[0].Namespaced = false
	for _, want := range []meta.RESTScope{meta.RESTScopeNamespace, meta.RESTScopeRoot} {
		mapping, err := m.RESTMapping(pod.GroupKind())
		require.NoError(t, err)
		assert.Equal(t, want, mapping.Scope)
		m.Reset()
	}

	d.Resources = d.Resources[:1]
	expect(t, m, widget, noMatch)
}

func TestFaultyClientGivesAnOutage(t *testing.T) {
	failWith := func(err error) func(*fake.FakeDiscovery) {
		return func(d *fake.FakeDiscovery) {
			d.PrependReactor("*", "*", func(clienttesting.Action) (bool, runtime.Object, error) { return true, nil, err })
		}
	}
	for want, fault := range map[string]func(*fake.FakeDiscovery){
		"the server lists no resources": func(d *fake.FakeDiscovery) { d.Resources = nil },
		"panic: runtime error":          func(d *fake.FakeDiscovery) { d.Resources = append(d.Resources, nil) },
		"without a name or a kind": func(d *fake.FakeDiscovery) {
			d.Resources[1].APIResources = []metav1.APIResource{{Name: "widgets"}}
		},
		"no route":            failWith(errors.New("no route")),
		"no matches for kind": failWith(&meta.NoKindMatchError{}),
	} {
		d := fakeDiscovery(pod, widget)
		fault(d)
		_, err := restmapper.New(d, unlimited).RESTMapping(widget.GroupKind())
		require.ErrorContains(t, err, want)
		assert.Equal(t, outage, classify(err), want)
	}
}

func TestOutageKeepsItsCause(t *testing.T) {
	s := newServer()
	s.setReplies(map[string]reply{"/api": {http.StatusForbidden, ""}})
	_, err := s.mapper(t, unlimited).RESTMapping(pod.GroupKind())
	assert.True(t, apierrors.IsForbidden(err), "%v", err)
}

func TestCachedDiscoveryIsInvalidated(t *testing.T) {
	bothForms(t, func(t *testing.T, s *server) {
		cached := memory.NewMemCacheClient(s.client(t))
		_, _, err := cached.ServerGroupsAndResources()
		require.NoError(t, err)

		m := restmapper.New(cached, unlimited)
		s.install(widget)
		expect(t, m, widget, found)
		expect(t, m, gadget, noMatch)
		s.install(gadget)
		expect(t, m, gadget, found)
	})
}
