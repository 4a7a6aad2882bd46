//go:build e2e

package children_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/informer"
)

func labelled(s *corev1.Secret) *corev1.Secret {
	s = s.DeepCopy()
	s.Labels = map[string]string{"ours": "yes"}
	return s
}

func TestAStrangerThatTheCacheLacksIsNotSeized(t *testing.T) {
	r := newRig(t, secrets)
	r.create("someone", secrets.full)
	before := r.read("web", version)
	r.start(false, informer.Options{LabelSelector: "ours=yes"})

	assert.Contains(t, r.refused("Reconciling", labelled(secrets.lean)), "not owned by this Site")
	assert.Equal(t, before, r.read("web", version))

	require.NoError(t, r.admin.Delete(t.Context(), "web", metav1.DeleteOptions{}))
	r.await("shop", "web", controller)

	r.patch("rival", "web", `{"metadata":{"labels":null}}`) // which takes the child out of the cache
	r.await("yes", "web", "{.metadata.labels.ours}")
}

func TestATerminatingChildIsWaitedFor(t *testing.T) {
	r := newRig(t, secrets)
	r.start(false, informer.Options{})
	r.have(secrets.full)
	r.patch("colleague", "web", `{"metadata":{"finalizers":["example.com/hold"]}}`)
	require.NoError(t, r.admin.Delete(t.Context(), "web", metav1.DeleteOptions{}))
	r.seen("web")

	assert.Contains(t, r.refused("Reconciling", secrets.lean), "being deleted")
	assert.Equal(t, 1, r.childWrites())
	r.patch("colleague", "web", `{"metadata":{"finalizers":null}}`)
	r.await(secrets.ofLean, "web", secrets.path)
}

func TestOrphanedChildrenStayEvenWithAdopt(t *testing.T) {
	r := newRig(t, secrets)
	r.start(true, informer.Options{})
	r.have(secrets.full)
	require.NoError(t, r.sites.Delete(t.Context(), "shop", metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationOrphan)}))
	eventually(t, func(c *assert.CollectT) {
		_, err := r.sites.Get(t.Context(), "shop", metav1.GetOptions{})
		require.ErrorContains(c, err, "not found")
	})
	assert.Equal(t, secrets.ofFull, r.read("web", controller+secrets.path))
}
