package reconciletest_test

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

// rawWidget returns the Widget shop/web with these fields, in YAML.
func rawWidget(t *testing.T, fields string) *unstructured.Unstructured {
	w := &unstructured.Unstructured{}
	require.NoError(t, yaml.Unmarshal([]byte(fields), &w.Object))
	w.SetGroupVersionKind(widgetCRD.Resource.GroupVersion().WithKind("Widget"))
	w.SetNamespace("shop")
	w.SetName("web")
	return w
}

func rawWidgets(h *harness) dynamic.ResourceInterface {
	return h.Dynamic.Resource(widgetCRD.Resource).Namespace("shop")
}

func applyWidget(t *testing.T, h *harness, manager, fields string, subresource ...string) *unstructured.Unstructured {
	w, err := rawWidgets(h).Apply(t.Context(), "web", rawWidget(t, fields), metav1.ApplyOptions{FieldManager: manager, Force: true}, subresource...)
	require.NoError(t, err)
	return w
}

func TestTwoManagersKeepTheirFinalizersAndConditions(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *harness) {
		h.Install(widgetCRD)
		applyWidget(t, h, "us", `metadata: {finalizers: [shop.example/us]}`)
		applyWidget(t, h, "them", `metadata: {finalizers: [shop.example/them]}`)
		applyWidget(t, h, "us", `status: {conditions: [{type: Ready}]}`, "status")
		w := applyWidget(t, h, "them", `status: {conditions: [{type: Synced}]}`, "status")
		assert.Equal(t, []string{"shop.example/us", "shop.example/them"}, w.GetFinalizers())
		assert.Equal(t, rawWidget(t, `status: {conditions: [{type: Ready}, {type: Synced}]}`).Object["status"], w.Object["status"])
	})
}

func TestWithoutAManifestAnyStatusCanBeApplied(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *harness) {
		h.Install(widgetCRD)
		applyWidget(t, h, "us", `spec: {}`)
		for _, fields := range []string{
			`status: {conditions: [{type: Ready}]}`,
			`status: {conditions: [ready, synced]}`,
			`status: {conditions: [{type: Ready, at: 1}, {type: Ready, at: 2}]}`,
			`status: {conditions: [{name: Ready}]}`,
			`status: {conditions: [{type: Ready}]}`,
			`status: {conditions: {ready: true}}`,
			`status: ready`,
		} {
			assert.Equal(t, rawWidget(t, fields).Object["status"], applyWidget(t, h, "us", fields, "status").Object["status"])
		}
	})
}

func TestAnApplyThatChangesNothingKeepsTheVersion(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *harness) {
		h.Install(widgetCRD)
		const fields = `{metadata: {creationTimestamp: null}, spec: {size: 1}, status: {done: true}}`
		first := applyWidget(t, h, "us", fields)
		time.Sleep(time.Hour)
		assert.Equal(t, first, applyWidget(t, h, "us", fields))
	})
}

func TestAWriteWithoutAManagerIsRecordedUnderItsWritersName(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *harness) {
		startWith(h, func(ctx context.Context, a *app, _ *reconcile.Request, _ *Widget) error {
			config := rest.CopyConfig(a.clients.Config)
			config.UserAgent = "shopkeeper/v1"
			for name, kube := range map[string]kubernetes.Interface{"fake": a.clients.Kube, "agent": kubernetes.NewForConfigOrDie(config)} {
				_, err := kube.CoreV1().Secrets("shop").Create(ctx, &corev1.Secret{ObjectMeta: named(name), Type: "a"}, metav1.CreateOptions{})
				assert.NoError(t, err)
			}
			return nil
		})
		h.Add(&corev1.Secret{ObjectMeta: named("user"), Type: "a"})
		managers := map[string]string{}
		for _, secret := range secretsOf(t, h) {
			require.Len(t, secret.ManagedFields, 1)
			managers[secret.Name] = secret.ManagedFields[0].Manager
		}
		assert.Equal(t, map[string]string{"fake": filepath.Base(os.Args[0]), "agent": "shopkeeper", "user": "reconciletest"}, managers)
	})
}

func TestFieldSelectorsAreThoseOfARealServer(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *harness) {
		h.Add(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "open"}},
			&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "cordoned"}, Spec: corev1.NodeSpec{Unschedulable: true}})
		nodes, err := h.Kube.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{FieldSelector: "spec.unschedulable=false"})
		require.NoError(t, err)
		require.Len(t, nodes.Items, 1)
		assert.Equal(t, "open", nodes.Items[0].Name)

		_, err = h.Kube.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{FieldSelector: "spec.podCIDR=a"})
		assert.True(t, apierrors.IsBadRequest(err))
		assert.ErrorContains(t, err, "spec.podCIDR: nodes can be selected by metadata.name, spec.unschedulable")
	})
}

func TestWithoutAManifestAnyFieldCanBeSelectedOn(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *harness) {
		h.Install(widgetCRD)
		h.Add(rawWidget(t, `spec: {size: 2}`))
		list, err := rawWidgets(h).List(t.Context(), metav1.ListOptions{FieldSelector: "spec.size=2"})
		require.NoError(t, err)
		assert.Len(t, list.Items, 1)
	})
}
