package e2e

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/yaml"

	"github.com/setpoint/setpoint/internal/test/controlplane"
)

// Namespace creates a namespace with a fresh name. It is never deleted, since
// no controller runs that would empty it.
func Namespace(t testing.TB, cp *controlplane.ControlPlane) string {
	t.Helper()
	client, err := dynamic.NewForConfig(cp.Config())
	require.NoError(t, err)
	ns := &unstructured.Unstructured{}
	ns.SetAPIVersion("v1")
	ns.SetKind("Namespace")
	ns.SetGenerateName("test-")
	ns, err = client.Resource(schema.GroupVersionResource{Version: "v1", Resource: "namespaces"}).Create(t.Context(), ns, metav1.CreateOptions{})
	require.NoError(t, err)
	return ns.GetName()
}

// InstallCRD applies one CustomResourceDefinition, given as YAML or JSON, and
// waits until its versions are served. The CRD stays when the test ends.
func InstallCRD(t testing.TB, cp *controlplane.ControlPlane, manifest []byte) {
	t.Helper()
	client, err := dynamic.NewForConfig(cp.Config())
	require.NoError(t, err)
	crds := client.Resource(schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"})
	crd := &unstructured.Unstructured{}
	require.NoError(t, yaml.Unmarshal(manifest, crd))
	_, err = crds.Apply(t.Context(), crd.GetName(), crd, metav1.ApplyOptions{FieldManager: "e2e", Force: true})
	require.NoError(t, err)

	group, _, _ := unstructured.NestedString(crd.Object, "spec", "group")
	plural, _, _ := unstructured.NestedString(crd.Object, "spec", "names", "plural")
	versions, _, _ := unstructured.NestedSlice(crd.Object, "spec", "versions")
	for _, v := range versions {
		version, _ := v.(map[string]any)
		name, _ := version["name"].(string)
		if version["served"] != true {
			continue
		}
		// The condition can be read before the server acts on it, so ask for the
		// kind itself. The selector matches nothing, so no webhook is needed.
		resource := client.Resource(schema.GroupVersionResource{Group: group, Version: name, Resource: plural})
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			_, err := resource.List(t.Context(), metav1.ListOptions{FieldSelector: "metadata.name=no-such-object"})
			assert.NoError(c, err)
		}, 2*time.Minute, 50*time.Millisecond, "%s is not served at %s", crd.GetName(), name)
	}
}
