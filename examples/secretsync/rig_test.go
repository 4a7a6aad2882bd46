package main

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/app"
	"github.com/setpoint/setpoint/informer/crdclient"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

//go:embed config/role.yaml
var role []byte

// refresh is the default interval, with the most jitter.
const refresh = 66 * time.Minute

// store is a provider in memory.
type store struct {
	mu      sync.Mutex
	secrets map[string]secret // by path
	broken  http.HandlerFunc  // answers in its place, if set
	fetches int
}

func (s *store) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fetches++
	if s.broken != nil {
		s.broken(w, r)
	} else if found, ok := s.secrets[r.URL.Path]; ok {
		_ = json.NewEncoder(w).Encode(found)
	} else {
		http.NotFound(w, r)
	}
}

func (s *store) put(name string, version int, key, value string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.secrets["/shop/"+name] = secret{Version: strconv.Itoa(version), Values: map[string]string{key: value}}
}

func (s *store) breakWith(broken http.HandlerFunc) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.broken = broken
}

func (s *store) count() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.fetches
}

// world is the cluster and the provider, as a test sees them.
type world struct {
	*reconciletest.Harness
	t     *testing.T
	store *store
	syncs crdclient.Interface[*SecretSync]
}

// start runs the operator under its Role. The namespace shop has someone else's Secret, settings.
// The namespace blog accepts copies from shop.
func start(t *testing.T, h *reconciletest.Harness) world {
	h.Install(reconciletest.CRD{Manifest: crd})
	h.AllowManifest(role)
	h.CollectGarbage()
	h.Add(
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "blog", Labels: map[string]string{acceptLabel: "shop"}}},
		&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "settings"}, Data: map[string][]byte{"token": []byte("theirs")}},
	)
	client, err := crdclient.New[*SecretSync](h.Config, schema.GroupVersionResource{Group: "secretsync.setpoint.example", Version: "v1", Resource: "secretsyncs"}, crdclient.Options{})
	require.NoError(t, err)
	w := world{h, t, &store{secrets: map[string]secret{}}, client.Namespace("shop")}
	w.store.put("db", 1, "password", "one")
	p := &provider{url: "https://provider.example", client: h.Outside("provider", w.store)}
	h.Start(func(c reconciletest.Clients) ([]reconcile.Runner, error) {
		return app.Parts("secretsync", c.Config, func(a *app.App) error { return setup(a, p) })
	})
	return w
}

func deployment(name, secret string) *appsv1.Deployment {
	d := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name}}
	from := corev1.EnvFromSource{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: secret}}}
	d.Spec.Template.Spec.Containers = []corev1.Container{{Name: "main", Image: "web", EnvFrom: []corev1.EnvFromSource{from}}}
	return d
}

func (w world) create(name string, spec SecretSyncSpec) {
	w.Add(&SecretSync{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name}, Spec: spec})
	w.Settle()
}

func (w world) edit(spec string) {
	_, err := w.syncs.Patch(w.t.Context(), "db", types.MergePatchType, []byte(`{"spec":`+spec+`}`), metav1.PatchOptions{})
	require.NoError(w.t, err)
	w.Settle()
}

func (w world) delete() {
	require.NoError(w.t, w.syncs.Delete(w.t.Context(), "db", metav1.DeleteOptions{}))
	w.Settle()
}

// secrets gives the data of every Secret, by key.
func (w world) secrets() map[string]string {
	list, err := w.Kube.CoreV1().Secrets("").List(w.t.Context(), metav1.ListOptions{})
	require.NoError(w.t, err)
	all := map[string]string{}
	for _, s := range list.Items {
		all[s.Namespace+"/"+s.Name] = fmt.Sprintf("%s", s.Data)
	}
	return all
}

func (w world) settings() *corev1.Secret {
	s, err := w.Kube.CoreV1().Secrets("shop").Get(w.t.Context(), "settings", metav1.GetOptions{})
	require.NoError(w.t, err)
	return s
}

func (w world) deployment(name string) *appsv1.Deployment {
	d, err := w.Kube.AppsV1().Deployments("shop").Get(w.t.Context(), name, metav1.GetOptions{})
	require.NoError(w.t, err)
	return d
}

func (w world) condition(name, kind string) metav1.Condition {
	s, err := w.syncs.Get(w.t.Context(), name, metav1.GetOptions{})
	require.NoError(w.t, err)
	c := meta.FindStatusCondition(s.Status.Conditions, kind)
	require.NotNil(w.t, c, "no condition %s in %v", kind, s.Status.Conditions)
	return *c
}
