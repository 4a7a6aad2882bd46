package restmapper_test

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apidiscovery "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/discovery/cached/memory"

	"github.com/setpoint/setpoint/restmapper"
)

const gadgetPath = "/apis/toys.example/v2"

// editedGroups returns the aggregated reply of s, after an edit to the last group.
func editedGroups(s *server, edit func(*apidiscovery.APIGroupDiscovery)) map[string]reply {
	list := s.aggregated(false)
	edit(&list.Items[len(list.Items)-1])
	body, _ := json.Marshal(list)
	return map[string]reply{"/apis": {http.StatusOK, string(body)}}
}

func TestAVersionWithNothingToServeIsNoOutage(t *testing.T) {
	// The memory cache reports a 404 to a handler that would sleep for years in a bubble.
	handlers := utilruntime.ErrorHandlers
	utilruntime.ErrorHandlers = nil
	t.Cleanup(func() { utilruntime.ErrorHandlers = handlers })

	legacy := func(code int, body string) func(*server) map[string]reply {
		return func(*server) map[string]reply { return map[string]reply{gadgetPath: {code, body}} }
	}
	aggregated := func(edit func(*apidiscovery.APIGroupDiscovery)) func(*server) map[string]reply {
		return func(s *server) map[string]reply { return editedGroups(s, edit) }
	}
	for name, replies := range map[string]func(*server) map[string]reply{
		"aggregated, no resources": aggregated(func(g *apidiscovery.APIGroupDiscovery) {
			g.Versions[0].Freshness, g.Versions[0].Resources = apidiscovery.DiscoveryFreshnessCurrent, nil
		}),
		"aggregated, no versions": aggregated(func(g *apidiscovery.APIGroupDiscovery) { g.Versions = nil }),
		"legacy, 404":             legacy(http.StatusNotFound, ""),
		"legacy, an empty list":   legacy(http.StatusOK, `{"groupVersion":"toys.example/v2","resources":[]}`),
		"legacy, a null list":     legacy(http.StatusOK, `{"kind":"APIResourceList","apiVersion":"v1","groupVersion":"toys.example/v2","resources":null}`),
	} {
		for _, client := range []string{"plain", "cached"} {
			t.Run(name+"/"+client, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					s := newServer(gadget)
					s.legacy = strings.HasPrefix(name, "legacy")
					newMapper := func() *restmapper.Mapper {
						var d discovery.DiscoveryInterface = s.client(t)
						if client == "cached" {
							d = memory.NewMemCacheClient(d)
						}
						return restmapper.New(d, unlimited)
					}
					knew := newMapper()
					expect(t, knew, gadget, found)

					s.setReplies(replies(s))
					knew.Reset()
					for _, m := range []*restmapper.Mapper{knew, newMapper()} {
						expect(t, m, gadget, noMatch)
						expect(t, m, deployment, found)
						_, err := m.KindFor(schema.GroupVersionResource{Resource: "absents"})
						assert.Equal(t, noMatch, classify(err), "%v", err)
						assert.Zero(t, m.Stats().FailedGroupVersions)
					}

					s.setReplies(nil)
					expect(t, knew, gadget, found)
				})
			})
		}
	}
}

func TestA404LeavesTheGroupsOtherVersions(t *testing.T) {
	oldApps := schema.GroupVersionKind{Group: "apps", Version: "v1beta1", Kind: "Old"}
	s := newServer(widget, gadget, oldApps)
	s.legacy = true
	m := s.mapper(t, unlimited)
	expect(t, m, oldApps, found)
	s.setBroken(map[schema.GroupVersion]int{gadget.GroupVersion(): http.StatusNotFound, oldApps.GroupVersion(): http.StatusNotFound})
	m.Reset()
	for kind, want := range map[schema.GroupVersionKind]string{widget: found, deployment: found, gadget: noMatch, oldApps: noMatch} {
		expect(t, m, kind, want)
	}
}

func TestAnEmptyVersionOfAFakeIsNoOutage(t *testing.T) {
	d := fakeDiscovery(pod)
	d.Resources = append(d.Resources, resourceList(widget.GroupVersion()))
	expect(t, restmapper.New(d, unlimited), widget, noMatch)
}

func TestABlankReplyIsNotAnEmptyVersion(t *testing.T) {
	for _, body := range []string{"", "null", "{}"} {
		s := newServer(gadget)
		s.legacy = true
		s.setReplies(map[string]reply{gadgetPath: {http.StatusOK, body}})
		expect(t, s.mapper(t, unlimited), gadget, outage)
	}
}

// Whatever one group version answers, the other groups map as before. A kind is found
// only if the reply names it, and is absent only if the reply is a list without it.
func FuzzResourceList(f *testing.F) {
	for _, body := range []string{
		`{"resources":[{"name":"gadgets","kind":"Gadget"}]}`, `{"resources":[{"name":"gadgets/status","kind":"Gadget"}]}`,
		`{"resources":[{"name":"gadgets"}]}`, `{"groupVersion":"apps/v1","resources":[{"name":"a","kind":"Deployment"}]}`,
		`{"groupVersion":"apps/v1","resources":[{}]}`, `{"resources":[]}`, `{"resources":[`, `{}`, `null`, ``,
	} {
		f.Add(body)
	}
	f.Fuzz(func(t *testing.T, body string) {
		s := newServer(gadget)
		s.legacy = true
		s.setReplies(map[string]reply{gadgetPath: {http.StatusOK, body}})
		m := s.mapper(t, unlimited)
		mapping, err := m.RESTMapping(deployment.GroupKind())
		require.NoError(t, err)
		require.Equal(t, "deployments", mapping.Resource.Resource)

		list, listErr := s.client(t).ServerResourcesForGroupVersion("toys.example/v2")
		named := listErr == nil && slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool {
			return r.Kind == gadget.Kind && r.Name != "" && !strings.Contains(r.Name, "/")
		})
		_, err = m.RESTMapping(gadget.GroupKind())
		switch classify(err) {
		case found:
			require.True(t, named)
		case noMatch:
			require.NoError(t, listErr)
			require.False(t, named)
			require.True(t, list.Kind != "" || list.APIResources != nil)
		default:
			require.False(t, named && list.GroupVersion == "toys.example/v2", "%v", err)
		}
	})
}
