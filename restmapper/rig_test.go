package restmapper_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apidiscovery "k8s.io/api/apidiscovery/v2"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/restmapper"
)

var (
	pod        = schema.GroupVersionKind{Version: "v1", Kind: "Pod"}
	deployment = schema.GroupVersionKind{Group: "apps", Version: "v1", Kind: "Deployment"}
	widget     = schema.GroupVersionKind{Group: "toys.example", Version: "v1", Kind: "Widget"}
	gadget     = schema.GroupVersionKind{Group: "toys.example", Version: "v2", Kind: "Gadget"}
	absent     = schema.GroupVersionKind{Group: "absent.example", Version: "v1", Kind: "Absent"}
)

// server is the discovery side of an API server. It is reached without a
// socket, so that the real discovery client works under synctest.
type server struct {
	legacy bool // whether it lacks aggregated discovery

	mu        sync.Mutex
	kinds     []schema.GroupVersionKind
	broken    map[schema.GroupVersion]int // a status code; stale, in aggregated discovery
	replies   map[string]reply            // by path, in place of the true one
	stall     chan struct{}
	requests  int
	refreshes int
}

type reply struct {
	code int
	body string
}

func newServer(kinds ...schema.GroupVersionKind) *server {
	return &server{kinds: append([]schema.GroupVersionKind{pod, deployment}, kinds...)}
}

// bothForms runs test in a bubble, with and without aggregated discovery.
func bothForms(t *testing.T, test func(*testing.T, *server)) {
	for name, legacy := range map[string]bool{"aggregated": false, "legacy": true} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newServer()
				s.legacy = legacy
				test(t, s)
			})
		})
	}
}

func (s *server) client(t *testing.T) *discovery.DiscoveryClient {
	d, err := discovery.NewDiscoveryClientForConfigAndClient(&rest.Config{Host: "http://127.0.0.1", QPS: -1}, &http.Client{Transport: s})
	require.NoError(t, err)
	return d
}

func (s *server) mapper(t *testing.T, opts restmapper.Options) *restmapper.Mapper {
	return restmapper.New(s.client(t), opts)
}

func (s *server) change(edit func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	edit()
}

func (s *server) install(kinds ...schema.GroupVersionKind) {
	s.change(func() { s.kinds = append(s.kinds, kinds...) })
}

func (s *server) remove(kind schema.GroupVersionKind) {
	s.change(func() {
		s.kinds = slices.DeleteFunc(s.kinds, func(k schema.GroupVersionKind) bool { return k == kind })
	})
}

func (s *server) setBroken(broken map[schema.GroupVersion]int) {
	s.change(func() { s.broken = broken })
}
func (s *server) setReplies(replies map[string]reply) { s.change(func() { s.replies = replies }) }

// hold delays replies to /apis, which are composed first, until release.
func (s *server) hold() (release func()) {
	stall := make(chan struct{})
	s.change(func() { s.stall = stall })
	return func() {
		s.change(func() { s.stall = nil })
		close(stall)
	}
}

func (s *server) counts() (refreshes, requests int) {
	s.change(func() { refreshes, requests = s.refreshes, s.requests })
	return refreshes, requests
}

func (s *server) refreshCount() int {
	refreshes, _ := s.counts()
	return refreshes
}

func (s *server) RoundTrip(req *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	var stall chan struct{}
	s.change(func() {
		s.requests++
		if req.URL.Path == "/api" {
			s.refreshes++
		}
		s.serve(w, req.URL.Path)
		stall = s.stall
	})
	if stall != nil && req.URL.Path == "/apis" {
		select {
		case <-stall:
		case <-req.Context().Done():
			return nil, req.Context().Err()
		}
	}
	return w.Result(), nil
}

func (s *server) serve(w http.ResponseWriter, path string) {
	root := path == "/api" || path == "/apis"
	w.Header().Set("Content-Type", "application/json")
	if root && !s.legacy {
		w.Header().Set("Content-Type", discovery.AcceptV2)
	}
	if r, ok := s.replies[path]; ok {
		w.WriteHeader(r.code)
		_, _ = w.Write([]byte(r.body))
		return
	}
	out := json.NewEncoder(w)
	switch {
	case path == "/readyz":
	case root && !s.legacy:
		_ = out.Encode(s.aggregated(path == "/api"))
	case path == "/api":
		_ = out.Encode(metav1.APIVersions{Versions: []string{"v1"}})
	case path == "/apis":
		var list metav1.APIGroupList
		for _, g := range s.aggregated(false).Items {
			group := metav1.APIGroup{Name: g.Name}
			for _, v := range g.Versions {
				group.Versions = append(group.Versions, metav1.GroupVersionForDiscovery{GroupVersion: g.Name + "/" + v.Version, Version: v.Version})
			}
			group.PreferredVersion = group.Versions[0]
			list.Groups = append(list.Groups, group)
		}
		_ = out.Encode(list)
	default:
		gv, _ := schema.ParseGroupVersion(strings.SplitN(path, "/", 3)[2])
		if code := s.broken[gv]; code != 0 {
			w.WriteHeader(code)
			return
		}
		_ = out.Encode(resourceList(gv, s.kinds...))
	}
}

func (s *server) aggregated(core bool) apidiscovery.APIGroupDiscoveryList {
	var list apidiscovery.APIGroupDiscoveryList
	seen := map[schema.GroupVersion]bool{}
	for _, kind := range s.kinds {
		gv := kind.GroupVersion()
		if seen[gv] || core != (gv.Group == "") {
			continue
		}
		seen[gv] = true
		version := apidiscovery.APIVersionDiscovery{Version: gv.Version}
		if s.broken[gv] != 0 {
			version.Freshness = apidiscovery.DiscoveryFreshnessStale
		}
		for _, r := range resourceList(gv, s.kinds...).APIResources {
			version.Resources = append(version.Resources, apidiscovery.APIResourceDiscovery{
				Resource: r.Name, SingularResource: r.SingularName, Scope: apidiscovery.ScopeNamespace,
				ResponseKind: &metav1.GroupVersionKind{Kind: r.Kind},
			})
		}
		i := slices.IndexFunc(list.Items, func(g apidiscovery.APIGroupDiscovery) bool { return g.Name == gv.Group })
		if i < 0 {
			i = len(list.Items)
			list.Items = append(list.Items, apidiscovery.APIGroupDiscovery{ObjectMeta: metav1.ObjectMeta{Name: gv.Group}})
		}
		list.Items[i].Versions = append(list.Items[i].Versions, version)
	}
	return list
}

func resourceList(gv schema.GroupVersion, kinds ...schema.GroupVersionKind) *metav1.APIResourceList {
	list := &metav1.APIResourceList{GroupVersion: gv.String()}
	for _, kind := range kinds {
		if kind.GroupVersion() == gv {
			plural, singular := meta.UnsafeGuessKindToResource(kind)
			list.APIResources = append(list.APIResources, metav1.APIResource{Name: plural.Resource, SingularName: singular.Resource, Kind: kind.Kind, Namespaced: true})
		}
	}
	return list
}

// The four answers, with the fourth in both of its forms.
const (
	found         = "found"
	noMatch       = "no match"
	limited       = "no match, rate-limited"
	outage        = "outage"
	limitedOutage = "outage, rate-limited"
)

func classify(err error) string {
	_, isLimited := restmapper.IsRateLimited(err)
	switch {
	case err == nil:
		return found
	case meta.IsNoMatchError(err) && isLimited:
		return limited
	case meta.IsNoMatchError(err):
		return noMatch
	case isLimited:
		return limitedOutage
	}
	return outage
}

// expect looks kind up without its version, and checks which answer it gets.
func expect(t *testing.T, m meta.RESTMapperWithContext, kind schema.GroupVersionKind, want string) {
	t.Helper()
	mapping, err := m.RESTMappingWithContext(t.Context(), kind.GroupKind())
	if assert.Equal(t, want, classify(err), "%v: %v", kind, err) && err == nil {
		assert.Equal(t, kind, mapping.GroupVersionKind)
	}
}
