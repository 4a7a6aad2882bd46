//go:build e2e

// Package versions_test takes a CRD through its life on a real API server.
package versions_test

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/transport"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/ktesting"
	"sigs.k8s.io/yaml"

	"github.com/setpoint/setpoint/internal/test/controlplane"
	"github.com/setpoint/setpoint/internal/test/e2e"
	"github.com/setpoint/setpoint/webhook"
	"github.com/setpoint/setpoint/webhook/certs"
)

func TestMain(m *testing.M) { e2e.Main(m) }

// patience only ends a test that has failed, so it is long enough for a very busy machine.
const patience, tick = 5 * time.Minute, 50 * time.Millisecond

var crdResource = schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}

// A cluster is a namespace, an API group of its own, and the operator's replicas
// behind one address.
type cluster struct {
	*testing.T
	cp                        *controlplane.ControlPlane
	client                    dynamic.Interface
	namespace, group, crdName string
	service                   net.Listener

	mu    sync.Mutex
	ready []*replica // those that the address leads to

	turns sync.Map // from a ship's name to the *sync.Mutex of turn
}

type replica struct {
	*webhook.Server
	stop        func()
	connections sync.WaitGroup // that are being forwarded to it
}

func newCluster(t *testing.T) *cluster {
	cp, group := e2e.Shared(t), "g"+strings.ToLower(rand.Text()[:8])+".example"
	c := &cluster{T: t, cp: cp, namespace: e2e.Namespace(t, cp), group: group, crdName: "ships." + group}
	c.client = c.clientThrough(nil)
	var err error
	c.service, err = net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { c.service.Close() })
	go c.forward()
	return c
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func (c *cluster) clientThrough(wrap transport.WrapperFunc) dynamic.Interface {
	config := c.cp.Config()
	config.QPS = -1
	config.Wrap(wrap)
	return dynamic.NewForConfigOrDie(config)
}

// forward stands in for a Service: it gives each connection to the next ready replica.
func (c *cluster) forward() {
	for n := 0; ; n++ {
		conn, err := c.service.Accept()
		if err != nil {
			return
		}
		c.mu.Lock()
		if len(c.ready) == 0 {
			conn.Close()
		} else {
			next := c.ready[n%len(c.ready)]
			next.connections.Go(func() { pipe(conn, next.Addr()) })
		}
		c.mu.Unlock()
	}
}

func pipe(conn net.Conn, to net.Addr) {
	defer conn.Close()
	if backend, err := net.Dial("tcp", to.String()); err == nil {
		go func() { _, _ = io.Copy(backend, conn); backend.Close() }()
		_, _ = io.Copy(conn, backend)
	}
}

// launch starts a replica, and does not wait for it.
func (c *cluster) launch(r release) *replica {
	handler, err := r.handler(c.group)
	require.NoError(c, err)
	server, err := webhook.NewServer(c.client, webhook.ServerOptions{
		Addr: "127.0.0.1:0", URL: "https://" + c.service.Addr().String(),
		CRDs:   []webhook.CRD{{Manifest: r.manifest(c.group), Handler: handler, Revision: r.revision, Removes: r.removes}},
		Secret: certs.SecretOptions{Namespace: c.namespace, Name: "webhook"},
	})
	require.NoError(c, err)
	logger := ktesting.NewLogger(c, ktesting.NewConfig(ktesting.Verbosity(0)))
	ctx, cancel := context.WithCancel(klog.NewContext(context.Background(), logger))
	done := make(chan error, 1)
	go func() { done <- server.Run(ctx) }()
	stop := sync.OnceFunc(func() { cancel(); assert.NoError(c, <-done) })
	c.Cleanup(stop)
	return &replica{Server: server, stop: stop}
}

// rollOut replaces the running replica by one of the release. In between both are
// ready, and it calls the functions.
func (c *cluster) rollOut(r release, meanwhile ...func()) {
	c.Helper()
	next := c.launch(r)
	select {
	case <-next.Ready():
	case <-time.After(patience):
		c.Fatalf("%+v is not ready: %v", r, next.Check())
	}
	c.mu.Lock()
	old := c.ready
	c.ready = append(slices.Clone(old), next)
	c.mu.Unlock()
	c.awaitServed(r)
	for _, fn := range meanwhile {
		fn()
	}
	c.mu.Lock()
	c.ready = []*replica{next}
	c.mu.Unlock()
	for _, replica := range old {
		replica.stop()
		replica.connections.Wait()
	}
	c.awaitServed(r)
}

func (c *cluster) awaitServed(r release) {
	for _, version := range r.served {
		c.eventually(func(t *assert.CollectT) {
			_, err := c.ships(version).List(c.Context(), metav1.ListOptions{Limit: 1})
			assert.NoError(t, err)
		})
	}
}

func (c *cluster) eventually(check func(*assert.CollectT)) {
	c.Helper()
	require.EventuallyWithT(c, check, patience, tick)
}

func (c *cluster) ships(version string) dynamic.ResourceInterface {
	return c.client.Resource(schema.GroupVersionResource{Group: c.group, Version: version, Resource: "ships"}).Namespace(c.namespace)
}

func (c *cluster) parse(text string) *unstructured.Unstructured {
	o := &unstructured.Unstructured{}
	assert.NoError(c, yaml.Unmarshal([]byte(text), o))
	return o
}

// tryApply forces, as a controller does.
func (c *cluster) tryApply(ctx context.Context, manager, version, name, spec string) (*unstructured.Unstructured, error) {
	o := c.parse("{apiVersion: " + c.group + "/" + version + ", kind: Ship, metadata: {name: " + name + "}, spec: " + spec + "}")
	return c.ships(version).Apply(ctx, name, o, metav1.ApplyOptions{FieldManager: manager, Force: true})
}

func (c *cluster) apply(manager, version, name, spec string) *unstructured.Unstructured {
	c.Helper()
	o, err := c.tryApply(c.Context(), manager, version, name, spec)
	require.NoError(c, err)
	return o
}

func (c *cluster) get(version, name string) *unstructured.Unstructured {
	c.Helper()
	o, err := c.ships(version).Get(c.Context(), name, metav1.GetOptions{})
	require.NoError(c, err)
	return o
}

func (c *cluster) assertSpec(want string, o *unstructured.Unstructured) {
	c.Helper()
	got, err := json.Marshal(o.Object["spec"])
	require.NoError(c, err)
	assert.YAMLEq(c, want, string(got), "%s in %s", o.GetName(), o.GetAPIVersion())
}

func (c *cluster) storedVersions() []string {
	crd, err := c.client.Resource(crdResource).Get(c.Context(), c.crdName, metav1.GetOptions{})
	require.NoError(c, err)
	versions, _, _ := unstructured.NestedStringSlice(crd.Object, "status", "storedVersions")
	return versions
}

func (c *cluster) setStatus(version, name, status string) {
	c.Helper()
	_, err := c.ships(version).Patch(c.Context(), name, types.MergePatchType, []byte(`{"status":`+status+`}`), metav1.PatchOptions{}, "status")
	require.NoError(c, err)
}
