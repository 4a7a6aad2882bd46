package migrate_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
)

const crdName = "widgets.shop.example"

var widgets = schema.GroupResource{Group: "shop.example", Resource: "widgets"}

// A server is as much of an API server as a migration from v1 to v2 uses. Its behaviour
// is checked against a real one by the end-to-end tests.
type server struct {
	mu      sync.Mutex
	objects []*widget
	trimmed bool
	// storing is the version that writes are stored in. Discovery gives hash, if that is set.
	storing, hash string
	versions      string
	dryRuns       int
	conditions    []metav1.Condition // that a trim has written
	// before sees each request first, and may answer it with an error.
	before func(*http.Request) *apierrors.StatusError
}

type widget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              map[string]any `json:"spec,omitempty"`
	storedIn          string
}

func (w *widget) touch() {
	version, _ := strconv.Atoi(w.ResourceVersion)
	w.ResourceVersion = strconv.Itoa(version + 1)
}

func newServer(objects int) *server {
	s := &server{storing: "v2", versions: `[{"name":"v1","served":true},{"name":"v2","served":true,"storage":true}]`}
	for i := range objects {
		s.objects = append(s.objects, &widget{
			metav1.TypeMeta{APIVersion: "shop.example/v2", Kind: "Widget"},
			metav1.ObjectMeta{Namespace: "ns", Name: fmt.Sprint("w", i), ResourceVersion: "1"}, nil, "v1",
		})
	}
	return s
}

func (s *server) client() dynamic.Interface {
	return dynamic.NewForConfigOrDie(&rest.Config{Host: "http://in-memory.invalid", Transport: s, QPS: -1})
}

// outdated returns the names of the objects that are not stored in v2.
func (s *server) outdated() (names []string) {
	for _, o := range s.objects {
		if o.storedIn != "v2" {
			names = append(names, o.Name)
		}
	}
	return names
}

func (s *server) RoundTrip(r *http.Request) (*http.Response, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var refusal *apierrors.StatusError
	if s.before != nil {
		refusal = s.before(r)
	}
	var body []byte
	if refusal == nil {
		body, refusal = s.answer(r)
	}
	w := httptest.NewRecorder()
	w.Header().Set("Content-Type", "application/json")
	if refusal != nil {
		refusal.ErrStatus.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
		w.WriteHeader(int(refusal.ErrStatus.Code))
		body, _ = json.Marshal(refusal.ErrStatus)
	}
	_, _ = w.Write(body)
	return w.Result(), r.Context().Err()
}

func (s *server) answer(r *http.Request) ([]byte, *apierrors.StatusError) {
	switch name := path.Base(r.URL.Path); {
	case strings.Contains(r.URL.Path, crdName):
		if r.Method == http.MethodPatch {
			var patch struct {
				Status struct{ Conditions []metav1.Condition }
			}
			s.trimmed = json.NewDecoder(r.Body).Decode(&patch) == nil
			s.conditions = patch.Status.Conditions
		}
		return []byte(`{"apiVersion":"apiextensions.k8s.io/v1","kind":"CustomResourceDefinition","metadata":{"resourceVersion":"1","generation":7},"status":{"storedVersions":["v1","v2"]},` +
			`"spec":{"group":"shop.example","names":{"plural":"widgets","kind":"Widget"},"versions":` + s.versions + `}}`), nil
	case name == "v2":
		return []byte(`{"apiVersion":"v1","kind":"APIResourceList","resources":[{"name":"widgets","storageVersionHash":"` + s.hash + `"}]}`), nil
	case name == "apiservices":
		return []byte(`{"apiVersion":"apiregistration.k8s.io/v1","kind":"APIServiceList"}`), nil
	case name == "configmaps":
		return []byte(`{"apiVersion":"v1","kind":"ConfigMapList"}`), nil
	case name == "widgets":
		from, _ := strconv.Atoi(r.URL.Query().Get("continue"))
		limit, _ := strconv.Atoi(r.URL.Query().Get("limit"))
		to, next := min(from+cmp.Or(limit, len(s.objects)), len(s.objects)), ""
		if to < len(s.objects) {
			next = strconv.Itoa(to)
		}
		items, _ := json.Marshal(s.objects[from:to])
		return fmt.Appendf(nil, `{"apiVersion":"shop.example/v2","kind":"WidgetList","metadata":{"continue":%q},"items":%s}`, next, items), nil
	default:
		i := slices.IndexFunc(s.objects, func(o *widget) bool { return o.Name == name })
		if i < 0 {
			return nil, apierrors.NewNotFound(widgets, name)
		}
		if r.URL.Query().Has("dryRun") {
			s.dryRuns++
			return s.objects[i].tryApply(r.Body)
		}
		if r.Method == http.MethodPatch && !s.patch(s.objects[i], r.Body) {
			return nil, apierrors.NewConflict(widgets, name, io.EOF)
		}
		if r.Method == http.MethodPatch && strings.Contains(r.URL.Path, "/v1/") {
			s.objects[i].convertBack()
		}
		body, _ := json.Marshal(s.objects[i])
		return body, nil
	}
}

func (s *server) patch(o *widget, body io.Reader) bool {
	var patch widget
	if json.NewDecoder(body).Decode(&patch) != nil || patch.ResourceVersion != o.ResourceVersion {
		return false
	}
	if patch.ManagedFields != nil {
		o.ManagedFields = patch.ManagedFields
	}
	if patch.ManagedFields != nil || o.storedIn != s.storing {
		o.storedIn = s.storing
		o.touch()
	}
	return true
}
