//go:build e2e

// Package conversion_test checks on a real API server that conversion loses nothing by default.
package conversion_test

import (
	"crypto/rand"
	"encoding/base64"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/yaml"

	"github.com/setpoint/setpoint/internal/test/e2e"
	"github.com/setpoint/setpoint/internal/test/gadget"
	"github.com/setpoint/setpoint/internal/test/seeds"
	"github.com/setpoint/setpoint/internal/test/webhookrig"
	"github.com/setpoint/setpoint/webhook"
	"github.com/setpoint/setpoint/webhook/certs"
)

func TestMain(m *testing.M) { e2e.Main(m) }

// A cluster has a gadget CRD in a group of its own. It implements gadget.API.
type cluster struct {
	*testing.T
	client           dynamic.Interface
	namespace, group string
}

func newCluster(t *testing.T, storage string) cluster {
	return newClusterOf(t, storage, func(group, storage string) (webhook.CRD, error) {
		h, err := gadget.NewHandler(group, webhook.HandlerOptions{})
		return webhook.CRD{Manifest: gadget.Manifest(group, storage), Handler: h}, err
	})
}

// newClusterOf runs two replicas with default options behind one address.
func newClusterOf(t *testing.T, storage string, crdOf func(group, storage string) (webhook.CRD, error)) cluster {
	cp, balancer := e2e.Shared(t), webhookrig.NewBalancer(t)
	config := cp.Config()
	config.QPS = -1
	c := cluster{t, dynamic.NewForConfigOrDie(config), e2e.Namespace(t, cp), "g" + strings.ToLower(rand.Text()[:8]) + ".example"}
	for range 2 {
		crd, err := crdOf(c.group, storage)
		require.NoError(t, err)
		balancer.Add(webhookrig.Launch(t, cp.Config(), webhook.ServerOptions{
			Addr: "127.0.0.1:0", URL: balancer.URL,
			CRDs:   []webhook.CRD{crd},
			Secret: certs.SecretOptions{Namespace: c.namespace, Name: "webhook"},
		}).AwaitReady(t))
	}
	require.EventuallyWithT(t, func(collect *assert.CollectT) {
		_, err := c.gadgets("v1").List(t.Context(), metav1.ListOptions{})
		assert.NoError(collect, err)
	}, time.Minute, 50*time.Millisecond)
	return c
}

func (c cluster) gadgets(version string) dynamic.ResourceInterface {
	return c.client.Resource(schema.GroupVersionResource{Group: c.group, Version: version, Resource: "gadgets"}).Namespace(c.namespace)
}

func (c cluster) Create(o *unstructured.Unstructured) {
	_, err := c.gadgets(o.GroupVersionKind().Version).Create(c.Context(), o, metav1.CreateOptions{})
	require.NoError(c, err)
}

func (c cluster) Get(version, name string) *unstructured.Unstructured {
	o, err := c.gadgets(version).Get(c.Context(), name, metav1.GetOptions{})
	require.NoError(c, err)
	return o
}

func (c cluster) Update(o *unstructured.Unstructured, subresource ...string) {
	_, err := c.gadgets(o.GroupVersionKind().Version).Update(c.Context(), o, metav1.UpdateOptions{}, subresource...)
	require.NoError(c, err)
}

// patch sends YAML as a merge patch.
func (c cluster) patch(version, name, text string, subresource ...string) *unstructured.Unstructured {
	c.Helper()
	data, err := yaml.YAMLToJSON([]byte(text))
	require.NoError(c, err)
	o, err := c.gadgets(version).Patch(c.Context(), name, types.MergePatchType, data, metav1.PatchOptions{}, subresource...)
	require.NoError(c, err)
	return o
}

// apply applies top-level fields, which are given as YAML without the outer braces.
func (c cluster) apply(manager, version, name, fields string, subresource ...string) *unstructured.Unstructured {
	c.Helper()
	o := &unstructured.Unstructured{}
	require.NoError(c, yaml.Unmarshal([]byte("{apiVersion: "+c.group+"/"+version+", kind: Gadget, metadata: {name: "+name+"}, "+fields+"}"), o))
	o, err := c.gadgets(version).Apply(c.Context(), name, o, metav1.ApplyOptions{FieldManager: manager, Force: true}, subresource...)
	require.NoError(c, err)
	return o
}

// assertIs compares all top-level fields of the object in v1.
func (c cluster) assertIs(name, fields string, msgAndArgs ...any) {
	c.Helper()
	o := c.Get("v1", name).Object
	for _, field := range []string{"apiVersion", "kind", "metadata"} {
		delete(o, field)
	}
	got, err := yaml.Marshal(o)
	require.NoError(c, err)
	assert.YAMLEq(c, "{"+fields+"}", string(got), msgAndArgs...)
}

const (
	body   = "data: {color: blue}, spec: {enabled: false, color: red, ports: [{id: a, open: false, color: green}, {id: b, open: true, color: blue}]}"
	status = "status: {phase: Ready, ready: false, zone: north, members: [{name: m, state: up, since: noon}]}"
)

func (c cluster) createFull(name string) {
	c.apply("author", "v1", name, body)
	c.apply("operator", "v1", name, status, "status")
}

func TestConversionLosesNothingByDefault(t *testing.T) {
	for i, storage := range gadget.Versions {
		t.Run("stored in "+storage, func(t *testing.T) {
			t.Parallel()
			shared := newCluster(t, storage)
			run := func(name string, test func(cluster)) {
				t.Run(name, func(t *testing.T) { test(cluster{t, shared.client, shared.namespace, shared.group}) })
			}
			run("patches and applies through the old version", testOldClients)
			run("annotations and status on each route", testRoutes)
			run("random edits and forgeries", func(c cluster) {
				for seed := range seeds.Count(2, 50) {
					gadget.Exercise(c.T, c, c.group, 3*seed+uint64(i), 12)
				}
			})
		})
	}
}

func testOldClients(c cluster) {
	c.createFull("g")
	c.patch("v1alpha1", "g", "metadata: {labels: {team: a}}")
	c.assertIs("g", body+", "+status, "after a label patch")
	before := c.Get("v1", "g").GetResourceVersion()
	assert.Equal(c, before, c.patch("v1alpha1", "g", "{}").GetResourceVersion(), "a write that changes nothing is not stored")
	assert.Equal(c, before, c.apply("author", "v1", "g", body).GetResourceVersion())

	c.patch("v1alpha1", "g", "status: {phase: Busy}", "status")
	c.apply("old-operator", "v1alpha1", "g", "status: {members: [{name: new}, {name: m, state: down}]}", "status")
	c.apply("old-author", "v1alpha1", "g", "spec: {count: 2, active: false, ports: [{id: b, open: false}]}")
	c.apply("old-author", "v1alpha1", "g", "spec: {active: false, ports: [{id: b, open: false}]}")
	c.assertIs("g", strings.Replace(body, "open: true", "open: false", 1)+
		", status: {phase: Busy, ready: false, zone: north, members: [{name: new}, {name: m, state: down, since: noon}]}")
}

// Signing rests on these two rules of the API server.
func testRoutes(c cluster) {
	c.createFull("routes")
	old := c.Get("v1alpha1", "routes")
	old.SetAnnotations(nil)
	c.Update(old, "status")
	c.assertIs("routes", body+", "+status, "a write of the status ignores the client's annotations")

	old = c.Get("v1alpha1", "routes")
	old.Object["status"] = map[string]any{"phase": "Forged"}
	c.Update(old)
	c.assertIs("routes", body+", "+status, "a write of the main resource ignores the client's status")

	old = c.Get("v1alpha1", "routes")
	saved := old.GetAnnotations()
	saved[webhook.PreserveAnnotation] = strings.Replace(saved[webhook.PreserveAnnotation], `"red"`, `"purple"`, 1)
	old.SetAnnotations(saved)
	c.Update(old)
	c.assertIs("routes", strings.Replace(body, "color: red, ", "", 1)+", "+status, "only the invalid value is dropped")
}

// A replica that starts just after the Secret was deleted makes a new key, before the running ones can put theirs back.
func TestSavedStatusOutlivesANewSigningKey(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "v1alpha1")
	c.createFull("g")
	c.createFull("probe")
	before := c.Get("v1alpha1", "probe").GetAnnotations()
	secrets := c.client.Resource(schema.GroupVersionResource{Version: "v1", Resource: "secrets"}).Namespace(c.namespace)
	newKey := base64.StdEncoding.EncodeToString([]byte(strings.Repeat("k", 32)))
	_, err := secrets.Patch(t.Context(), "webhook", types.MergePatchType, []byte(`{"data":{"signing.key":"`+newKey+`"}}`), metav1.PatchOptions{})
	require.NoError(t, err)

	// What is saved for an object that does not change gets another signature only from another key.
	require.EventuallyWithT(t, func(collect *assert.CollectT) {
		o, err := c.gadgets("v1").Patch(t.Context(), "probe", types.MergePatchType, []byte(`{}`), metav1.PatchOptions{})
		require.NoError(collect, err)
		o, err = c.gadgets("v1alpha1").Get(t.Context(), o.GetName(), metav1.GetOptions{})
		require.NoError(collect, err)
		assert.NotEqual(collect, before, o.GetAnnotations())
	}, time.Minute, 50*time.Millisecond)
	require.EventuallyWithT(t, func(collect *assert.CollectT) {
		o, err := c.gadgets("v1").Get(t.Context(), "g", metav1.GetOptions{})
		require.NoError(collect, err)
		assert.Contains(collect, o.Object["status"], "zone")
	}, time.Minute, 50*time.Millisecond)
}
