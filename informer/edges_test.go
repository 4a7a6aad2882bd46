package informer_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/undecodable"
	"github.com/setpoint/setpoint/reconcile"
)

func TestAMissInAStoppedInformerIsNoDeletion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(pod("old"))
		s.hold()
		pods := informer.New(s.client, informer.Options{})
		ctx, stop := context.WithTimeout(t.Context(), time.Second)
		defer stop()
		require.NoError(t, pods.Run(ctx))
		_, err := pods.Create(t.Context(), pod("new"), metav1.CreateOptions{})
		require.NoError(t, err)

		_, err = pods.Get(key("new"))
		require.ErrorContains(t, err, "has stopped")
		assert.False(t, apierrors.IsNotFound(err))
		_, err = pods.Get(key("old"))
		assert.NoError(t, err)
	})
}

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

func TestARelistKeepsAnUnchangedObject(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(pod("a"))
		pods := s.start(t, informer.Options{SharedLists: true})
		before, _ := pods.List("", nil)
		s.expire()
		time.Sleep(time.Minute)
		after, _ := pods.List("", nil)
		s.locked(func() { require.Len(t, s.lists, 2) })
		assert.Same(t, before[0], after[0])
	})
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

func TestKeysThatComeWithAnErrorStillRunAndAStuckMapShows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(pod("a"))
		pods := informer.New(s.client, informer.Options{})
		ran := make(chan string, 10)
		c, err := reconcile.New("test", func(_ context.Context, req *reconcile.Request) error { ran <- req.Key.Name; return nil },
			reconcile.Options{Sources: []informer.Source{pods.Map(func(context.Context, *corev1.Pod) ([]informer.Key, error) {
				if s.get("cure") != nil {
					return nil, nil
				}
				return []informer.Key{key("target")}, errors.New("one object cannot be decoded")
			})}})
		require.NoError(t, err)
		background(t, func(ctx context.Context) error { return reconcile.Run(ctx, pods, c) })
		time.Sleep(time.Minute)
		require.Len(t, ran, 1, "once, and not at each retry")
		require.ErrorContains(t, c.Stats().SourceErr, "ns/a: one object cannot be decoded")
		s.put(pod("cure"))
		time.Sleep(2 * time.Minute)
		assert.NoError(t, c.Stats().SourceErr)
	})
}

func TestReplaysCannotPushAChangeOutOfASlowMap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(pod("a", labelled("first")))
		pods := s.start(t, informer.Options{})
		source := pods.Map(func(_ context.Context, p *corev1.Pod) ([]informer.Key, error) {
			time.Sleep(time.Second)
			return []informer.Key{key(p.Labels["app"])}, nil
		})
		got, replays := &triggers{}, make(chan func(func(informer.Key)), 1)
		background(t, func(ctx context.Context) error {
			return source.Run(ctx, informer.Sink{Add: got.add, Synced: func(replay func(func(informer.Key))) { replays <- replay }})
		})
		replay := <-replays
		time.Sleep(time.Minute)
		got.take()
		for n := range 64 {
			replay(func(informer.Key) {})
			if n == 4 {
				s.put(pod("a", labelled("second")))
			}
			synctest.Wait()
		}
		time.Sleep(time.Minute)
		assert.Subset(t, got.take(), []string{"ns/first changed", "ns/second changed"})
	})
}

func TestAnIndexLookupNamesAnUndecodableObject(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(pod("good", labelled("x")), pod("bad", func(p *corev1.Pod) { undecodable.Mark(p, errors.New("no spec")) }))
		index := s.start(t, informer.Options{}).NewIndex(byApp)
		found, err := index.ListIn("ns", "x")
		require.ErrorContains(t, err, "ns/bad")
		assert.Equal(t, []string{"good"}, names(found))

		s.put(pod("bad"))
		synctest.Wait()
		_, err = index.ListIn("ns", "x")
		assert.NoError(t, err)
	})
}

func TestAMapWaitsForTheControllersOtherCaches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		quick, slow := newServer(), newServer()
		for n := range 700 {
			quick.put(pod(fmt.Sprint(n)))
		}
		slow.stream = func() (watch.Interface, error) { time.Sleep(2 * time.Second); return nil, assert.AnError }
		mapped, read := informer.New(quick.client, informer.Options{}), informer.New(slow.client, informer.Options{})
		calls := 0
		c, err := reconcile.New("test", func(context.Context, *reconcile.Request) error { return nil }, reconcile.Options{
			WaitFor: []informer.Cache{read},
			Sources: []informer.Source{mapped.Map(func(context.Context, *corev1.Pod) ([]informer.Key, error) {
				calls++
				_, err := read.List("", nil)
				return nil, err
			})},
		})
		require.NoError(t, err)
		log := background(t, func(ctx context.Context) error { return reconcile.Run(ctx, mapped, read, c) })
		time.Sleep(10 * time.Second)
		synctest.Wait()
		assert.Equal(t, 700, calls)
		assert.Empty(t, log())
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

func TestMissingRightsCanBeToldFromAnOutageAndAMissingObject(t *testing.T) {
	for _, cause := range []error{
		apierrors.NewForbidden(podsResource, "", assert.AnError), apierrors.NewServiceUnavailable("away"), apierrors.NewNotFound(podsResource, ""),
	} {
		synctest.Test(t, func(t *testing.T) {
			s := newServer()
			s.listErr = cause
			pods := informer.New(s.client, informer.Options{})
			background(t, pods.Run)
			time.Sleep(5 * time.Second)
			_, readErr := pods.Get(key("a"))
			for _, err := range []error{readErr, pods.Stats().Err} {
				require.Error(t, err)
				assert.Equal(t, apierrors.IsForbidden(cause), apierrors.IsForbidden(err))
				assert.False(t, apierrors.IsNotFound(err))
			}
		})
	}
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

func TestAKindThatWasJustInstalledMayBeMissingForAMoment(t *testing.T) {
	for missingFor, complaints := range map[time.Duration]int{time.Second: 0, 3 * time.Second: 1} {
		synctest.Test(t, func(t *testing.T) {
			s := newServer()
			s.listErr = apierrors.NewNotFound(podsResource, "")
			pods := informer.New(s.client, informer.Options{})
			log := background(t, pods.Run)
			time.Sleep(missingFor)
			s.locked(func() { s.listErr = nil })
			require.NoError(t, pods.WaitForSync(t.Context()))
			assert.Equal(t, complaints, strings.Count(log(), "ERROR"))
		})
	}
}
