package children_test

import (
	"context"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/test/site"
	"github.com/setpoint/setpoint/reconcile/children"
)

// The fixtures are children as releases have stored them, for the Site shop/web. They must never be edited.

var fixtureOwner = &metav1.ObjectMeta{Namespace: "shop", Name: "web", UID: "5f0c"}

func fixture(t *testing.T, name string) *corev1.Secret {
	data, err := os.ReadFile("../../testdata/children/" + name)
	require.NoError(t, err)
	s := &corev1.Secret{}
	require.NoError(t, yaml.UnmarshalStrict(data, s))
	return s
}

// syncer returns the Sync of a new Set or Patches, by the fixture that it is to produce.
func syncer(t *testing.T, r *rig, name string) func(context.Context, metav1.Object, ...*corev1.Secret) error {
	opts := children.Options{Kind: secretKind, Owner: site.Kind, Name: "shop/site", Anywhere: name == "secret-anywhere.yaml"}
	if name == "secret-patched.yaml" {
		patches, err := children.NewPatches(r.secrets, opts)
		require.NoError(t, err)
		return patches.Sync
	}
	set, err := children.New(r.secrets, opts)
	require.NoError(t, err)
	return set.Sync
}

func storedParts(s *corev1.Secret) (m metav1.ObjectMeta) {
	m.Labels, m.Annotations, m.OwnerReferences = s.Labels, s.Annotations, s.OwnerReferences
	for _, entry := range s.ManagedFields {
		m.ManagedFields = append(m.ManagedFields, metav1.ManagedFieldsEntry{Manager: entry.Manager, Operation: entry.Operation})
	}
	return m
}

func TestTheStoredFormatsArePinned(t *testing.T) {
	for _, name := range []string{"secret-marked.yaml", "secret-anywhere.yaml", "secret-patched.yaml"} {
		with(t, &rig{fn: idle}, func(t *testing.T, r *rig) {
			if name == "secret-patched.yaml" {
				r.Add(&corev1.Secret{ObjectMeta: named("a")})
				r.Settle()
			}
			require.NoError(t, syncer(t, r, name)(t.Context(), fixtureOwner, secret("a", "1")))
			assert.Equal(t, storedParts(fixture(t, name)), storedParts(r.get("a")), name)
		})
	}
}

func TestAChildOfTheFirstReleaseIsTakenOverOrPruned(t *testing.T) {
	withAndWithoutManagedFields(t, func(t *testing.T, r *rig) {
		for _, name := range []string{"a", "unwanted"} {
			old := fixture(t, "secret-v1.yaml")
			manager := old.ManagedFields[0].Manager
			old.ObjectMeta = metav1.ObjectMeta{Namespace: "shop", Name: name, OwnerReferences: old.OwnerReferences}
			body, err := yaml.Marshal(old)
			require.NoError(t, err)
			_, err = r.Kube.CoreV1().Secrets("shop").Patch(t.Context(), name, "application/apply-patch+yaml", body, metav1.PatchOptions{FieldManager: manager})
			require.NoError(t, err)
		}
		r.Settle()
		require.NoError(t, syncer(t, r, "")(t.Context(), fixtureOwner, secret("a", "1")))
		assert.Equal(t, "a=1", r.stored())
		assert.Equal(t, storedParts(fixture(t, "secret-marked.yaml")), storedParts(r.get("a")))
	})
}

func TestAReleasedChildIsPinned(t *testing.T) {
	with(t, &rig{fn: idle}, func(t *testing.T, r *rig) {
		set, err := children.New(r.secrets, children.Options{Kind: secretKind, Owner: site.Kind})
		require.NoError(t, err)
		require.NoError(t, set.Sync(t.Context(), fixtureOwner, secret("a", "1")))
		require.NoError(t, set.Release(t.Context(), fixtureOwner, informer.Key{Name: "a"}))
		assert.Equal(t, storedParts(fixture(t, "secret-released.yaml")), storedParts(r.get("a")))
	})
}
