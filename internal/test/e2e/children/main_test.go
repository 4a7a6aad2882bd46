//go:build e2e

// Package children_test runs packages children and status against a real API server,
// with the garbage collector, as a user who has only the documented rights.
package children_test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/ktesting"

	"github.com/setpoint/setpoint/informer/crdclient"
	"github.com/setpoint/setpoint/internal/test/controlplane"
	"github.com/setpoint/setpoint/internal/test/e2e"
	"github.com/setpoint/setpoint/internal/test/site"
	"github.com/setpoint/setpoint/reconcile"
)

const operator = "operator"

var (
	cp    *controlplane.ControlPlane
	setUp sync.Once
)

func TestMain(m *testing.M) {
	var err error
	cp, err = controlplane.Start(context.Background(), controlplane.Options{
		APIServerFlags: []string{"--enable-admission-plugins=OwnerReferencesPermissionEnforcement"},
	})
	if err == nil {
		m.Run()
		err = cp.Stop()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func install(t *testing.T) {
	e2e.InstallCRD(t, cp, site.Manifest)
	e2e.InstallCRD(t, cp, site.PageManifest)
	require.NoError(t, cp.StartControllerManager(context.Background()))

	rule := func(verbs, resources string) rbacv1.PolicyRule {
		return rbacv1.PolicyRule{APIGroups: []string{"*"}, Verbs: strings.Fields(verbs), Resources: strings.Fields(resources)}
	}
	rbac, name := kubernetes.NewForConfigOrDie(cp.Config()).RbacV1(), metav1.ObjectMeta{Name: operator}
	_, err := rbac.ClusterRoles().Create(t.Context(), &rbacv1.ClusterRole{ObjectMeta: name, Rules: []rbacv1.PolicyRule{
		rule("list watch", "sites"),
		rule("patch", "sites/status"),
		rule("update", "sites/finalizers"),
		rule("list watch create patch delete", "deployments services secrets jobs pages configmaps statefulsets pods networkpolicies persistentvolumeclaims"),
	}}, metav1.CreateOptions{})
	require.NoError(t, err)
	_, err = rbac.ClusterRoleBindings().Create(t.Context(), &rbacv1.ClusterRoleBinding{
		ObjectMeta: name, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: operator}, Subjects: []rbacv1.Subject{{Kind: "User", Name: operator}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)

	// Admission learns of a new kind some time after the server serves it.
	secrets := kubernetes.NewForConfigOrDie(cp.ConfigFor(operator)).CoreV1().Secrets("default")
	probe := secret(nil)
	probe.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(&metav1.ObjectMeta{Name: "any", UID: "any"}, site.Kind)}
	eventually(t, func(c *assert.CollectT) {
		_, err := secrets.Create(t.Context(), probe, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		require.NoError(c, err)
	})
}

func eventually(t *testing.T, check func(*assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, check, 2*time.Minute, 25*time.Millisecond)
}

// A world is one test's namespace, and the operator's view of it.
type world struct {
	t         *testing.T
	namespace string
	sites     crdclient.Interface[*site.Site] // the administrator's
	config    *rest.Config                    // the operator's
	logger    klog.Logger

	mu      sync.Mutex
	writes  []string // the operator's, as in "PATCH secrets/web"
	dryRuns int

	requests atomic.Int64 // of any sort but watches, about children
}

func newWorld(t *testing.T) *world {
	setUp.Do(func() { install(t) })
	w := &world{t: t, namespace: e2e.Namespace(t, cp), config: cp.ConfigFor(operator)}
	w.sites = sitesFor(t, cp.Config()).Namespace(w.namespace)
	w.logger = ktesting.NewLogger(t, ktesting.NewConfig(ktesting.Verbosity(0), ktesting.BufferLogs(true)))
	w.config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			if _, path, _ := strings.Cut(r.URL.Path, w.namespace+"/"); r.Method != http.MethodGet {
				w.mu.Lock()
				if r.URL.Query().Has("dryRun") {
					w.dryRuns++
				} else {
					w.writes = append(w.writes, r.Method+" "+path)
				}
				w.mu.Unlock()
			}
			if !r.URL.Query().Has("watch") && !strings.Contains(r.URL.Path, "/sites") {
				w.requests.Add(1)
			}
			return next.RoundTrip(r)
		})
	})
	return w
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func sitesFor(t *testing.T, config *rest.Config) *crdclient.Client[*site.Site] {
	client, err := crdclient.New[*site.Site](config, site.Resource, crdclient.Options{})
	require.NoError(t, err)
	return client
}

// count returns how many of the operator's writes have had the text.
func (w *world) count(text string) (n int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, write := range w.writes {
		if strings.Contains(write, text) {
			n++
		}
	}
	return n
}

func (w *world) log() string {
	return w.logger.GetSink().(ktesting.Underlier).GetBuffer().String()
}

func (w *world) addSite(name string) *site.Site {
	created, err := w.sites.Create(w.t.Context(), &site.Site{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	require.NoError(w.t, err)
	return created
}

// run runs the parts until the test ends, or stop is called.
func (w *world) run(parts ...reconcile.Runner) (stop func()) {
	ctx, cancel := context.WithCancel(klog.NewContext(context.Background(), w.logger))
	done := make(chan error, 1)
	go func() { done <- reconcile.Run(ctx, parts...) }()
	stop = sync.OnceFunc(func() { cancel(); assert.NoError(w.t, <-done) })
	w.t.Cleanup(stop)
	return stop
}
