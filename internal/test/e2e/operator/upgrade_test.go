//go:build e2e

package operator_test

import (
	"compress/gzip"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/yaml"

	"github.com/setpoint/setpoint/internal/test/e2e"
	"github.com/setpoint/setpoint/internal/test/operatortest"
)

// testdata/238af64 is what kubectl get printed after the operator of that commit had
// run with --partitions=2, and had been stopped. Never write it again with newer code.
//
//   - web is at version 3, has a history limit of 1 and a PodMonitor, and was last edited through v1alpha1.
//   - sized has quantities and an empty struct in its template.
//   - paused has no trigger, and a template that has changed since its version.
func TestUpgradeStartsNoRolloutAndLosesNothing(t *testing.T) {
	u := soleUser(t)
	u.installPodMonitors()
	address := u.restoreCRD("testdata/238af64/crd.json.gz")
	stored := u.restoreObjects("testdata/238af64/objects.yaml")
	require.Len(t, stored, 3+4+1+2, "DeploymentConfigs, ReplicaSets, a PodMonitor and Leases")

	operator := launchReady(t, u.cp.Kubeconfig(), "--namespace="+u.ns, "--partitions=2", "--webhook-addr="+address())
	assert.Contains(t, u.kubectl("get", crdName, "-o", "json"), `"maxLength": 64`, "the CRD is the new one")
	for _, name := range []string{"web", "sized", "paused"} {
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			page, err := operatortest.Fetch(t.Context(), http.MethodGet, operator.Admin+"/debug/setpoint?format=json&namespace="+u.ns+"&name="+name)
			require.NoError(c, err)
			for _, controller := range []string{"deploy", "trigger"} {
				assert.Regexp(c, `"controller": ?"`+controller, page)
			}
			assert.Equal(c, 2, strings.Count(page, `"idle"`), page)
			assert.GreaterOrEqual(c, strings.Count(page, `"success"`), 2, page)
		}, patience, poll, "both controllers must have run %s", name)
	}
	for _, want := range stored {
		if want.GetKind() != "Lease" {
			got, err := u.clientFor(want).Get(t.Context(), want.GetName(), metav1.GetOptions{})
			require.NoError(t, err)
			assert.Equal(t, want, got, "nothing was written, so even the resourceVersion is the same")
		}
	}
	assert.Len(t, strings.Fields(u.kubectl("-n", u.ns, "get", "rs", "-o", "name")), 4)

	// The stored hash is still understood: a missing ReplicaSet comes back under its number.
	u.kubectl("-n", u.ns, "delete", "rs/sized-1")
	u.awaitVersion("sized", 1)
	u.edit("v1alpha1", "web", 4)
	u.awaitVersion("web", 4)
	web, err := u.Get(t.Context(), u.ns, "web")
	require.NoError(t, err)
	assert.Equal(t, new(int64(1)), web.Spec.RevisionHistoryLimit)
}

// restoreCRD returns a function that frees the webhook's address for the new operator, and returns it.
func (u *user) restoreCRD(path string) (free func() string) {
	file, err := os.Open(path)
	require.NoError(u.t, err)
	defer file.Close()
	text, err := gzip.NewReader(file)
	require.NoError(u.t, err)
	data, err := io.ReadAll(text)
	require.NoError(u.t, err)
	crd := &unstructured.Unstructured{}
	require.NoError(u.t, crd.UnmarshalJSON(data))

	// The old operator's port may be another program's by now. This one fails every call too.
	stopped := httptest.NewServer(http.NotFoundHandler())
	u.t.Cleanup(stopped.Close)
	require.NoError(u.t, unstructured.SetNestedField(crd.Object, "https://"+stopped.Listener.Addr().String(), "spec", "conversion", "webhook", "clientConfig", "url"))
	crd.SetResourceVersion("")
	resource, _ := meta.UnsafeGuessKindToResource(crd.GroupVersionKind())
	_, err = u.Dynamic.Resource(resource).Create(u.t.Context(), crd, metav1.CreateOptions{})
	require.NoError(u.t, err)
	eventually(u.t, func() error {
		_, err := u.Configs("v1", u.ns).List(u.t.Context(), metav1.ListOptions{})
		return err
	})
	return func() string { stopped.Close(); return stopped.Listener.Addr().String() }
}

// restoreObjects creates the objects of a list, owners first, and returns them as stored.
// The server chooses UIDs and generations, so the references to those are translated.
func (u *user) restoreObjects(path string) (stored []*unstructured.Unstructured) {
	data, err := os.ReadFile(path)
	require.NoError(u.t, err)
	var list unstructured.UnstructuredList
	require.NoError(u.t, yaml.Unmarshal(data, &list))
	uids := map[types.UID]types.UID{}
	for _, obj := range list.Items {
		obj.SetNamespace(u.ns)
		obj.SetResourceVersion("")
		owners := obj.GetOwnerReferences()
		for i := range owners {
			owners[i].UID = uids[owners[i].UID]
		}
		obj.SetOwnerReferences(owners)
		created, err := u.clientFor(&obj).Create(u.t.Context(), &obj, metav1.CreateOptions{})
		require.NoError(u.t, err)
		uids[obj.GetUID()] = created.GetUID()

		if obj.GetKind() == "DeploymentConfig" {
			status := obj.Object["status"].(map[string]any)
			status["observedGeneration"] = created.GetGeneration()
			for _, condition := range status["conditions"].([]any) {
				condition.(map[string]any)["observedGeneration"] = created.GetGeneration()
			}
			created.Object["status"] = status
			created, err = u.clientFor(&obj).UpdateStatus(u.t.Context(), created, metav1.UpdateOptions{})
			require.NoError(u.t, err)
		}
		stored = append(stored, created)
	}
	return stored
}

func (u *user) clientFor(obj *unstructured.Unstructured) dynamic.ResourceInterface {
	resource, _ := meta.UnsafeGuessKindToResource(obj.GroupVersionKind())
	return u.Dynamic.Resource(resource).Namespace(u.ns)
}

func (u *user) installPodMonitors() {
	crd, err := os.ReadFile("../../../../cmd/demo/podmonitors.yaml")
	require.NoError(u.t, err)
	e2e.InstallCRD(u.t, u.cp, crd)
}
