package informer_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/informer"
)

func TestOwnersRunOnBothSidesOfAMove(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(
			pod("a", ownedBy("batch/v1beta1", "Job", "first")),
			pod("other group", ownedBy("example.com/v1", "Job", "x")),
			pod("not the controller", ownedBy("batch/v1", "Job", "y"), func(p *corev1.Pod) { p.OwnerReferences[0].Controller = nil }),
		)
		pods, job := s.start(t, informer.Options{}), schema.GroupKind{Group: "batch", Kind: "Job"}
		owners, clusterOwners := listen(t, pods.Owners(job)), listen(t, pods.ClusterOwners(job))
		assert.Equal(t, []string{"ns/first initial list of Pod (background)"}, owners.take())
		assert.Equal(t, []string{"first initial list of Pod (background)"}, clusterOwners.take())
		s.put(pod("a", ownedBy("batch/v1", "Job", "second")))
		assert.Equal(t, []string{"ns/first changed", "ns/second changed"}, owners.take())
	})
}

func TestRelistTriggersWhatChangedWhileTheWatchWasDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(pod("deleted", ownedBy("v1", "Node", "one")), pod("untouched", ownedBy("v1", "Node", "two")))
		owners := listen(t, s.start(t, informer.Options{}).Owners(schema.GroupKind{Kind: "Node"}))
		owners.take()
		s.hold()
		s.remove("deleted")
		s.expire()
		time.Sleep(time.Minute)
		assert.Equal(t, []string{"ns/one deleted"}, owners.take())
	})
}

func TestPredicatesJudgeOnlyEdits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := pod("a", func(p *corev1.Pod) { p.Generation, p.Finalizers = 1, []string{"test/hold"} })
		s := newServer(p)
		pods := s.start(t, informer.Options{})
		some := listen(t, pods.Changes(informer.GenerationChanged, informer.LabelsChanged))
		annotations := listen(t, pods.Changes(informer.AnnotationsChanged))
		broken := listen(t, pods.Changes(func(_, _ *corev1.Pod) bool { panic("oops") }))
		some.take()
		annotations.take()
		broken.take()

		p.Status.Message = "busy"
		s.put(p)
		assert.Empty(t, some.take())
		assert.Equal(t, []string{"ns/a status changed"}, broken.take())
		assert.Contains(t, broken.log(), "oops")
		p.Generation++
		s.put(p)
		labelled("x")(p)
		s.put(p)
		assert.Equal(t, []string{"ns/a changed", "ns/a changed"}, some.take())
		assert.Empty(t, annotations.take())
		p.Annotations = map[string]string{"a": "b"}
		s.put(p)
		assert.Len(t, annotations.take(), 1)
		s.remove("a")
		assert.Equal(t, []string{"ns/a terminating"}, some.take())

		s.hold()
		s.put(pod("a")) // removes the finalizer
		s.put(p)
		s.expire()
		time.Sleep(time.Minute)
		assert.Equal(t, []string{"ns/a replaced"}, some.take())
	})
}

func TestMisusedSourcesSaySo(t *testing.T) {
	pods := informer.New(newServer().client, informer.Options{})
	assert.ErrorContains(t, pods.Owners(schema.GroupKind{Group: "apps/v1", Kind: "Job"}).Run(t.Context(), informer.Sink{}), "without its version")
	assert.ErrorContains(t, pods.ClusterOwners(schema.GroupKind{}).Run(t.Context(), informer.Sink{}), "give a kind")
	assert.ErrorContains(t, pods.Map(nil).Run(t.Context(), informer.Sink{}), "nil")
}

func TestAnAdoptionUndoneWhileTheWatchIsDownRunsTheOwner(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(pod("child"))
		pods := s.start(t, informer.Options{})
		owners := listen(t, pods.Owners(schema.GroupKind{Kind: "Pod"}))
		s.hold()
		child := s.get("child")
		ownedBy("v1", "Pod", "owner")(child)
		_, err := pods.Update(t.Context(), child, metav1.UpdateOptions{})
		require.NoError(t, err)
		s.put(pod("child"))
		s.expire()
		time.Sleep(time.Minute)
		assert.Equal(t, []string{"ns/owner changed"}, owners.take())
	})
}
