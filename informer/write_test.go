package informer_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
)

// opaqueVersions is an extension API server whose resourceVersions have no order.
type opaqueVersions struct{ *server }

func (opaqueVersions) List(context.Context, metav1.ListOptions) (*corev1.PodList, error) {
	return &corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: "a7f3"}}, nil
}

func (opaqueVersions) Watch(context.Context, metav1.ListOptions) (watch.Interface, error) {
	return watch.NewFake(), nil
}

func TestVersionsThatAreNoIntegersAreLoggedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pods := informer.New(func(string) opaqueVersions { return opaqueVersions{newServer()} }, informer.Options{Namespaces: []string{"a", "b"}})
		log := background(t, pods.Run)
		assert.Equal(t, 1, strings.Count(log(), "not integers"))
	})
}

func TestDeleteKeepsTheCallersUID(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(pod("a"))
		pods, predecessor := s.start(t, informer.Options{}), s.get("a").UID
		s.remove("a")
		s.put(pod("a"))
		synctest.Wait()
		err := pods.Delete(t.Context(), pod("a"), metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &predecessor}})
		assert.True(t, apierrors.IsConflict(err), "%v", err)
		err = pods.Delete(t.Context(), pod("a", func(p *corev1.Pod) { p.UID = predecessor }), metav1.DeleteOptions{})
		assert.True(t, apierrors.IsConflict(err), "%v", err)
		assert.NotNil(t, s.get("a"))
	})
}

func TestAnEditFoldedIntoOurOwnDeletionIsNoEcho(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		held := func(p *corev1.Pod) { p.Finalizers = []string{"test/hold"} }
		s := newServer(pod("a", held))
		s.hold()
		pods := informer.New(s.client, informer.Options{})
		seen := make(chan string, 10)
		c, err := reconcile.New("test", reconcile.For(pods, func(ctx context.Context, _ *reconcile.Request, p *corev1.Pod) error {
			seen <- p.Labels["app"]
			return reconcile.Fatal(errors.Join(assert.AnError, pods.Delete(ctx, p, metav1.DeleteOptions{})))
		}), reconcile.Options{Sources: []informer.Source{pods.Changes()}})
		require.NoError(t, err)
		background(t, func(ctx context.Context) error { return reconcile.Run(ctx, pods, c) })
		require.Empty(t, <-seen)
		s.put(pod("a", held, labelled("edited")))
		s.expire()
		time.Sleep(10 * time.Second)
		require.Len(t, seen, 1)
		assert.Equal(t, "edited", <-seen)
	})
}

func TestManyWritesOutsideTheSelectorTriggerNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(pod("a"))
		pods := s.start(t, informer.Options{LabelSelector: "app"})
		got := listen(t, pods.Changes())
		for range 40 {
			_, err := pods.Update(t.Context(), s.get("a"), metav1.UpdateOptions{})
			require.NoError(t, err)
		}
		assert.Empty(t, got.take())
	})
}

// Such a write can be repeated for ever, so a trigger for it would make a loop.
func TestAWriteThatChangesNothingOutsideAFieldSelectorTriggersNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(pod("a"))
		pods := s.start(t, informer.Options{FieldSelector: "spec.nodeName=n1"})
		got := listen(t, pods.Changes())
		_, err := pods.Write(t.Context(), func(context.Context) (*corev1.Pod, error) { return s.get("a"), nil })
		require.NoError(t, err)
		assert.Empty(t, got.take())
	})
}

func TestAWriteWithAVersionThatIsNoIntegerTriggersNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pods := informer.New(func(string) opaqueVersions { return opaqueVersions{newServer()} }, informer.Options{})
		background(t, pods.Run)
		got := listen(t, pods.Changes())
		_, err := pods.Create(t.Context(), pod("a"), metav1.CreateOptions{})
		require.NoError(t, err)
		assert.Empty(t, got.take())
	})
}

// answers404 is a server on which every patch is answered as for a missing object.
type answers404 struct{ *server }

func (answers404) Patch(_ context.Context, name string, _ types.PatchType, _ []byte, _ metav1.PatchOptions, _ ...string) (*corev1.Pod, error) {
	return nil, apierrors.NewNotFound(podsResource, name)
}

func TestAWriteToASubresourceIsNotFoundOnlyIfTheObjectIsKnownToBeGone(t *testing.T) {
	for _, subresource := range []string{"status", "scale"} {
		synctest.Test(t, func(t *testing.T) {
			s := newServer(pod("a"))
			pods := informer.New(func(string) answers404 { return answers404{s} }, informer.Options{})
			background(t, pods.Run)
			isNotFound := func() bool {
				_, err := pods.Patch(t.Context(), key("a"), types.MergePatchType, []byte("{}"), metav1.PatchOptions{}, subresource)
				require.Error(t, err)
				return apierrors.IsNotFound(err)
			}
			assert.False(t, isNotFound(), "%s: the object exists", subresource)
			s.remove("a")
			assert.True(t, isNotFound(), "%s: the object is gone", subresource)
			s.locked(func() { s.listErr = apierrors.NewTooManyRequests("busy", 1) })
			assert.False(t, isNotFound(), "%s: the server does not say", subresource)
		})
	}
}

func TestPendingWritesEndOnAServerThatSendsNoBookmarks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(pod("outside"))
		pods := s.start(t, informer.Options{LabelSelector: "app"})
		_, err := pods.Update(t.Context(), s.get("outside"), metav1.UpdateOptions{})
		require.NoError(t, err)
		s.put(pod("inside", labelled("x")))
		time.Sleep(2 * time.Minute)
		assert.Zero(t, pods.Stats().Overlaid)
	})
}
