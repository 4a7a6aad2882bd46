//go:build e2e

// Package status_test runs package status against a real API server, as a user who has only
// the documented rights.
package status_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/informer/crdclient"
	"github.com/setpoint/setpoint/internal/test/controlplane"
	"github.com/setpoint/setpoint/internal/test/e2e"
	"github.com/setpoint/setpoint/internal/test/site"
	"github.com/setpoint/setpoint/reconcile"
)

func TestMain(m *testing.M) { e2e.Main(m) }

const operator = "operator"

var grant sync.Once

func grantRights(t *testing.T, cp *controlplane.ControlPlane) {
	rbac, name := kubernetes.NewForConfigOrDie(cp.Config()).RbacV1(), metav1.ObjectMeta{Name: operator}
	_, err := rbac.ClusterRoles().Create(t.Context(), &rbacv1.ClusterRole{ObjectMeta: name, Rules: []rbacv1.PolicyRule{
		{APIGroups: []string{"*"}, Resources: []string{"sites"}, Verbs: []string{"list", "watch"}},
		{APIGroups: []string{"*"}, Resources: []string{"sites/status"}, Verbs: []string{"patch"}},
	}}, metav1.CreateOptions{})
	require.NoError(t, err)
	_, err = rbac.ClusterRoleBindings().Create(t.Context(), &rbacv1.ClusterRoleBinding{
		ObjectMeta: name, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: operator}, Subjects: []rbacv1.Subject{{Kind: "User", Name: operator}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
}

func eventually(t *testing.T, check func(*assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, check, time.Minute, 25*time.Millisecond)
}

// A world is one test's own copy of the kind Site, read as a T, and the operator's view of it.
type world[T informer.Object] struct {
	t        *testing.T
	cp       *controlplane.ControlPlane
	resource schema.GroupVersionResource
	admin    crdclient.Interface[T]
	config   *rest.Config          // the operator's
	sites    *informer.Informer[T] // the operator's

	writes    atomic.Int64
	loseReply atomic.Bool  // to the next write
	lag       atomic.Int64 // of each read from the watch
	watchGate sync.RWMutex // lock it to hold the watch's events back
}

// newWorld installs the kind. changes are pairs of a text in its CRD and what replaces that.
func newWorld[T informer.Object](t *testing.T, changes ...string) *world[T] {
	t.Parallel()
	w := &world[T]{t: t, cp: e2e.Shared(t), resource: site.Resource}
	grant.Do(func() { grantRights(t, w.cp) })
	w.resource.Group = e2e.Namespace(t, w.cp) + ".setpoint.example"
	e2e.InstallCRD(t, w.cp, []byte(strings.NewReplacer(append(changes, site.Kind.Group, w.resource.Group)...).Replace(string(site.Manifest))))
	w.config = w.cp.ConfigFor(operator)
	w.config.QPS = -1
	w.config.Wrap(func(next http.RoundTripper) http.RoundTripper { return network[T]{w, next} })
	adminConfig := w.cp.Config()
	adminConfig.QPS = -1
	w.admin = w.client(adminConfig).Namespace("default")
	w.sites = informer.New(w.client(w.config).Namespace, informer.Options{})
	return w
}

func (w *world[T]) client(config *rest.Config) *crdclient.Client[T] {
	client, err := crdclient.New[T](config, w.resource, crdclient.Options{Kind: site.Kind.Kind})
	require.NoError(w.t, err)
	return client
}

// network is the operator's way to the server.
type network[T informer.Object] struct {
	*world[T]
	next http.RoundTripper
}

func (n network[T]) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Method != http.MethodGet {
		n.writes.Add(1)
	}
	response, err := n.next.RoundTrip(r)
	switch {
	case err != nil:
	case r.Method != http.MethodGet && n.loseReply.Swap(false):
		return nil, errors.Join(errors.New("the reply was lost"), response.Body.Close())
	case r.URL.Query().Has("watch"):
		response.Body = slowBody[T]{response.Body, n.world}
	}
	return response, err
}

type slowBody[T informer.Object] struct {
	io.ReadCloser
	w *world[T]
}

func (b slowBody[T]) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	time.Sleep(time.Duration(b.w.lag.Load()))
	b.w.watchGate.RLock()
	defer b.w.watchGate.RUnlock()
	return n, err
}

// run runs fn for each Site until the test ends.
func (w *world[T]) run(fn func(context.Context, *reconcile.Request, T) error, predicates ...informer.Predicate[T]) {
	w.start(w.sites, reconcile.For(w.sites, fn), w.sites.Changes(predicates...))
}

func (w *world[T]) start(cache reconcile.Runner, fn reconcile.Func, source informer.Source) {
	c, err := reconcile.New("site", fn, reconcile.Options{Sources: []informer.Source{source}})
	require.NoError(w.t, err)
	ctx, cancel := context.WithCancel(klog.NewContext(context.Background(), klog.Logger{}))
	done := make(chan error, 1)
	go func() { done <- reconcile.Run(ctx, cache, c) }()
	w.t.Cleanup(func() { cancel(); assert.NoError(w.t, <-done) })
}

func (w *world[T]) create(obj T) T {
	w.t.Helper()
	created, err := w.admin.Create(w.t.Context(), obj, metav1.CreateOptions{})
	require.NoError(w.t, err)
	return created
}

// shop is the name of a test's one Site.
var shop = metav1.ObjectMeta{Name: "shop"}

func (w *world[T]) patch(patch string, subresources ...string) {
	w.t.Helper()
	_, err := w.admin.Patch(w.t.Context(), shop.Name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, subresources...)
	require.NoError(w.t, err)
}

// kubectl runs a verb on the Site, and returns what it printed.
func (w *world[T]) kubectl(verb string, args ...string) (string, error) {
	args = append([]string{verb, "sites." + w.resource.Group + "/" + shop.Name, "--namespace", "default"}, args...)
	out, err := w.cp.Kubectl(w.t.Context(), args...).CombinedOutput()
	return string(out), err
}
