//go:build e2e

package children_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/yaml"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/test/site"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/children"
)

func TestARefusedApplyEmptiesNothing(t *testing.T) {
	r := newRig(t, pages)
	r.start(false, informer.Options{})
	r.have(pages.full)
	before := r.read("web", version)
	bad := pages.full.DeepCopyObject().(*site.Page)
	bad.Spec.Print, bad.Labels = &site.Layout{}, map[string]string{"tier": "not a value"}
	assert.Contains(t, r.refused("Reconciling", bad), "metadata.labels")
	assert.Equal(t, before, r.read("web", version))
}

func TestTheServersWordsForAnImmutableFieldAreKnown(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	owner, err := kubernetes.NewForConfigOrDie(cp.Config()).CoreV1().Namespaces().Get(t.Context(), w.namespace, metav1.GetOptions{})
	require.NoError(t, err)
	for resource, c := range map[string]struct {
		namespace string
		manifest  string // with a number in an immutable field
	}{
		"rolebindings":    {w.namespace, `{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: r%d}}`},
		"storageclasses":  {"", `{apiVersion: storage.k8s.io/v1, kind: StorageClass, provisioner: example.com/p%d}`},
		"priorityclasses": {"", `{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, value: %d}`},
		"ingressclasses":  {"", `{apiVersion: networking.k8s.io/v1, kind: IngressClass, spec: {controller: example.com/c%d}}`},
		"configmaps":      {w.namespace, `{apiVersion: v1, kind: ConfigMap, immutable: true, data: {a: v%d}}`},
		"persistentvolumeclaims": {w.namespace, `{apiVersion: v1, kind: PersistentVolumeClaim,
			spec: {storageClassName: c%d, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`},
		"statefulsets": {w.namespace, `{apiVersion: apps/v1, kind: StatefulSet, spec: {serviceName: s%d, selector: {matchLabels: {a: b}},
			template: {metadata: {labels: {a: b}}, spec: {containers: [{name: web, image: web}]}}}}`},
	} {
		numbered := func(n int) *unstructured.Unstructured {
			u := &unstructured.Unstructured{}
			require.NoError(t, yaml.Unmarshal(fmt.Appendf(nil, c.manifest, n), &u.Object))
			u.SetNamespace(c.namespace)
			u.SetName(w.namespace)
			return u
		}
		kind := numbered(1).GroupVersionKind()
		client := dynamic.NewForConfigOrDie(cp.Config()).Resource(kind.GroupVersion().WithResource(resource))
		objects := informer.New(client.Namespace, informer.Options{})
		if c.namespace == "" {
			objects = informer.NewCluster(client, informer.Options{})
		}
		set, err := children.New(objects, children.Options{Kind: kind, Owner: corev1.SchemeGroupVersion.WithKind("Namespace")})
		require.NoError(t, err)
		stop := w.run(objects)
		require.NoError(t, objects.WaitForSync(t.Context()))
		require.NoError(t, set.Sync(t.Context(), owner, numbered(1)))
		err = set.Sync(t.Context(), owner, numbered(2))
		assert.True(t, reconcile.IsFatal(err), "%s: %v", resource, err)
		assert.ErrorIs(t, err, children.ErrImmutable)
		stop()
	}
}

func TestWhatTheServerRefusesNamesTheChild(t *testing.T) {
	r := newRig(t, deployments)
	r.start(false, informer.Options{})
	r.have(deployments.lean)
	before := r.read("web", uid)
	typo := deployments.lean.DeepCopy()
	typo.Spec.Template.Spec.Containers[0].ImagePullPolicy = "Allways"
	assert.Contains(t, r.refused("Reconciling", typo), "imagePullPolicy")
	assert.Equal(t, before, r.read("web", uid))
}
