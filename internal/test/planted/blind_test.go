package planted_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/informer/crdclient"
	"github.com/setpoint/setpoint/internal/test/seeds"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

// blindBugs were chosen by a model that had not seen the kit, as was the design of the controller that they are planted in.
var blindBugs = []struct {
	name    string
	subtest string // one of Audit's that fails, or "" if the story as written does
	says    string // a part of that failure's message, or "" if Audit misses the bug
}{
	{"create-not-idempotent", "checks_POST_checks_1/reply-lost", "/up[red]"},
	{"finalizer-added-late", "step_6_delete_monitors_acme_shop/mid-run_after_patch_configmaps_acme_old_1", "was left behind in configmaps acme/old"},
	{"cleanup-errors-swallowed", "checks_DELETE_checks_c1_1/fails", "Should be empty"},
	{"already-deleted-fails", "checks_DELETE_checks_c1_1/reply-lost", "the service has no such check"},
	{"any-error-means-absent", "checks_GET_checks_c1_1/fails", "/up[red]"},
	{"polling-stops", "checks_DELETE_checks_c1_1/drifted", "returns without RequeueAfter"},
	{"credentials-cached", "secrets_acme_token/edited", "a restart changed something"},
	{"cleared-fields-not-sent", "", "/ready[red]"},
	{"status-feeds-itself", "step_4_create_monitors_acme_shop/stops-here", "not idempotent"},
	{"directory-overwritten", "patch_configmaps_acme_old_1/labelled", "removed from data of configmaps acme/old"},
	{"old-directory-forgotten", "", `"shop"`},
	{"directory-gets-an-owner", "", `configmaps "old" not found`},
	{"child-taken", "configmaps_acme_shop-info/name-taken", "was adopted or deleted"},
	{"ready-stays-true", "", ""},
	{"external-key-not-unique", "", ""},
}

// check is what the service stores. An update leaves the tags alone if they are omitted.
type check struct {
	ID   string   `json:"id,omitempty"`
	Key  string   `json:"key,omitempty"`
	URL  string   `json:"url,omitempty"`
	Tags []string `json:"tags,omitzero"`
}

// checkService is the outside service.
type checkService struct {
	mu      sync.Mutex
	checks  map[string]check
	created int
}

func (s *checkService) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c, found := s.checks[path.Base(r.URL.Path)]
	for _, id := range slices.Sorted(maps.Keys(s.checks)) {
		if !found && s.checks[id].Key == r.URL.Query().Get("key") {
			c, found = s.checks[id], true
		}
	}
	switch {
	case r.Header.Get("Authorization") != "t1":
		w.WriteHeader(http.StatusUnauthorized)
		return
	case r.Method == http.MethodPost:
		s.created++
		c.ID = fmt.Sprint("c", s.created)
		w.WriteHeader(http.StatusCreated)
	case !found:
		w.WriteHeader(http.StatusNotFound)
		return
	}
	switch r.Method {
	case http.MethodPost, http.MethodPatch:
		_ = json.NewDecoder(r.Body).Decode(&c)
		s.checks[c.ID] = c
	case http.MethodDelete:
		delete(s.checks, c.ID)
	}
	_ = json.NewEncoder(w).Encode(c)
}

// contents has the URL and the tags of each check.
func (s *checkService) contents() (all []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.checks {
		all = append(all, fmt.Sprint(c.URL, c.Tags))
	}
	return all
}

// monitorStory creates a Monitor, edits it and deletes it.
func monitorStory(bug string) func(*testing.T, *reconciletest.Harness) (check func()) {
	return func(t *testing.T, h *reconciletest.Harness) func() {
		service := &checkService{checks: map[string]check{}}
		outside := h.Outside("checks", service)
		h.Install(reconciletest.CRD{Resource: monitorResource, Kind: monitorKind.Kind})
		h.CollectGarbage()
		h.Exempt("step_*/deleted-first_secrets_acme_token") // by its design, the cleanup waits for missing credentials
		client, err := crdclient.New[*Monitor](h.Config, monitorResource, crdclient.Options{})
		require.NoError(t, err)
		named := func(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: "acme", Name: name} }
		theirs := map[string]string{"other": "theirs"}
		h.Add(&corev1.Secret{ObjectMeta: named("token"), Data: map[string][]byte{"token": []byte("t1")}},
			&corev1.ConfigMap{ObjectMeta: named("old"), Data: theirs}, &corev1.ConfigMap{ObjectMeta: named("new"), Data: theirs})
		h.Start(func(c reconciletest.Clients) ([]reconcile.Runner, error) { return buildMonitors(c, outside, bug) })

		h.Add(&Monitor{ObjectMeta: named("shop"), Spec: MonitorSpec{URL: "/up", Tags: []string{"red"}, SecretName: "token", DirectoryName: "old"}})
		h.Settle()
		edit := `{"spec": {"url": "/ready", "tags": null, "directoryName": "new"}}`
		_, err = client.Namespace("acme").Patch(t.Context(), "shop", types.MergePatchType, []byte(edit), metav1.PatchOptions{})
		require.NoError(t, err)
		h.Settle()
		assert.Equal(t, []string{"/ready[]"}, service.contents())
		require.NoError(t, client.Namespace("acme").Delete(t.Context(), "shop", metav1.DeleteOptions{}))

		return func() {
			_, err := client.Namespace("acme").Get(t.Context(), "shop", metav1.GetOptions{})
			assert.True(t, apierrors.IsNotFound(err), "the Monitor is still there")
			assert.Empty(t, service.contents())
			for _, name := range []string{"old", "new"} {
				directory, err := h.Kube.CoreV1().ConfigMaps("acme").Get(t.Context(), name, metav1.GetOptions{})
				require.NoError(t, err)
				assert.Equal(t, theirs, directory.Data)
			}
		}
	}
}

// TestBlindBug is meant to fail, like TestBug.
func TestBlindBug(t *testing.T) {
	if os.Getenv(childVariable) == "" {
		t.Skip("set " + childVariable + "=1 to see the failures")
	}
	for _, b := range blindBugs {
		t.Run(b.name, func(t *testing.T) { reconciletest.Audit(t, monitorStory(b.name)) })
	}
}

func TestAuditCatchesBugsThatWereChosenBlind(t *testing.T) {
	var names, says []string
	for _, b := range blindBugs {
		if b.says != "" {
			names, says = append(names, path.Join("TestBlindBug", b.name, b.subtest)), append(says, b.says)
		}
	}
	output := outputOf(t, names)
	for i, name := range names {
		assert.Equal(t, "FAIL", verdictOf(output, name), name)
		assert.Contains(t, logOf(output, name), says[i], name)
	}
}

func TestTheBlindBugsThatAuditMissesAtScale(t *testing.T) {
	if seeds.Count(0, 1) == 0 {
		t.Skip("it takes ten seconds: set SETPOINT_THOROUGH=1")
	}
	for _, b := range blindBugs {
		if b.says == "" {
			t.Run(b.name, func(t *testing.T) { reconciletest.Audit(t, monitorStory(b.name)) })
		}
	}
}

func TestTheCorrectMonitorPassesTheAudit(t *testing.T) {
	reconciletest.Audit(t, quickly(monitorStory("")))
}
