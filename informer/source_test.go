package informer_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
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

func TestMapIsRetriedForOldAndNew(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(pod("a", labelled("old")))
		pods := s.start(t, informer.Options{})
		calls := map[string]int{}
		got := listen(t, pods.Map(func(_ context.Context, p *corev1.Pod) ([]informer.Key, error) {
			app := p.Labels["app"]
			switch calls[app]++; calls[app] % 3 {
			case 1:
				return nil, errors.New("not now")
			case 2:
				panic("nor now")
			}
			return []informer.Key{key(app)}, nil
		}))
		assert.Empty(t, got.take())
		time.Sleep(time.Second)
		assert.Equal(t, []string{"ns/old initial list of Pod (background)"}, got.take())
		s.put(pod("a", labelled("new")))
		s.remove("a")
		time.Sleep(time.Second)
		assert.ElementsMatch(t, []string{"ns/old changed", "ns/new changed", "ns/new deleted"}, got.take())
	})
}

func TestSlowMapHoldsUpNoOtherSource(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer()
		pods := s.start(t, informer.Options{})
		listen(t, pods.Map(func(ctx context.Context, _ *corev1.Pod) ([]informer.Key, error) { <-ctx.Done(); return nil, ctx.Err() }))
		changes := listen(t, pods.Changes())
		s.put(pod("a"))
		s.put(pod("b"))
		assert.Equal(t, []string{"ns/a created", "ns/b created"}, changes.take())
	})
}

func TestSlowMapSkipsAheadAndStopsPromptly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(pod("a"))
		source := s.start(t, informer.Options{}).Map(func(_ context.Context, p *corev1.Pod) ([]informer.Key, error) {
			time.Sleep(100 * time.Millisecond)
			return []informer.Key{key(p.Labels["app"])}, nil
		})
		var got triggers
		ctx, cancel := context.WithCancel(t.Context())
		done := make(chan error)
		go func() { done <- source.Run(ctx, informer.Sink{Add: got.add}) }()
		churn := func() {
			for n := range 1000 {
				s.put(pod("a", labelled(fmt.Sprint(n))))
				time.Sleep(50 * time.Millisecond)
			}
		}
		churn()
		time.Sleep(7 * time.Second)
		assert.Contains(t, got.take(), "ns/999 changed")
		churn()
		began := time.Now()
		cancel()
		assert.NoError(t, <-done)
		assert.LessOrEqual(t, time.Since(began), 100*time.Millisecond)
	})
}

func TestMisusedSourcesSaySo(t *testing.T) {
	pods := informer.New(newServer().client, informer.Options{})
	assert.ErrorContains(t, pods.Owners(schema.GroupKind{Group: "apps/v1", Kind: "Job"}).Run(t.Context(), informer.Sink{}), "without its version")
	assert.ErrorContains(t, pods.ClusterOwners(schema.GroupKind{}).Run(t.Context(), informer.Sink{}), "give a kind")
	assert.ErrorContains(t, pods.Map(nil).Run(t.Context(), informer.Sink{}), "nil")
}
