package informer_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/undecodable"
)

func inNamespace(namespace string) func(*corev1.Pod) {
	return func(p *corev1.Pod) { p.Namespace = namespace }
}

func TestEditingAListedObjectLeavesTheCacheAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pods := newServer(pod("a", labelled("x"))).start(t, informer.Options{})
		index := pods.NewIndex(byApp)
		listed, err := pods.List("", nil)
		require.NoError(t, err)
		indexed, err := index.List("x")
		require.NoError(t, err)
		listed[0].Labels["listed"], indexed[0].Labels["indexed"] = "edited", "edited"

		again, err := pods.List("", nil)
		require.NoError(t, err)
		assert.Equal(t, map[string]string{"app": "x"}, again[0].Labels)
	})
}

func TestARelistShowsAChangeThatKeptItsVersion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(pod("a", func(p *corev1.Pod) { p.Generation = 1 }))
		pods := s.start(t, informer.Options{})
		changes := listen(t, pods.Changes(informer.GenerationChanged))
		changes.take()
		s.locked(func() { s.pods["a"].Spec.NodeName = "a new default" })
		s.expire()
		time.Sleep(5 * time.Second)
		p, err := pods.Get(key("a"))
		require.NoError(t, err)
		assert.Equal(t, "a new default", p.Spec.NodeName)
		assert.Equal(t, []string{"ns/a changed"}, changes.take())
	})
}

func TestAListAcrossNamespacesFailsWhileOneHasNotSynced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		servers := map[string]*server{"": newServer(), "ns": newServer(pod("a")), "busy": newServer(pod("b", inNamespace("busy")))}
		servers["busy"].listErr = apierrors.NewTooManyRequests("later", 1)
		pods := informer.New(func(namespace string) *server { return servers[namespace] }, informer.Options{})
		require.NoError(t, pods.SetNamespaces([]string{"ns", "busy"}))
		index := pods.NewIndex(byApp)
		background(t, pods.Run)

		_, err := pods.List("", nil)
		assert.ErrorContains(t, err, "namespace busy")
		_, err = index.List("")
		assert.ErrorContains(t, err, "namespace busy")
		_, err = pods.List("ns", nil)
		assert.NoError(t, err)

		servers["busy"].locked(func() { servers["busy"].listErr = nil })
		time.Sleep(time.Minute)
		all, err := pods.List("", nil)
		require.NoError(t, err)
		assert.Equal(t, []string{"b", "a"}, names(all))
	})
}

func TestTheStartFailsOnlyIfNoNamespaceSyncs(t *testing.T) {
	for allowed, starts := range map[string]bool{"ns": true, "neither": false} {
		synctest.Test(t, func(t *testing.T) {
			open, closed := newServer(), newServer()
			closed.listErr = apierrors.NewForbidden(podsResource, "", assert.AnError)
			pods := informer.New(func(namespace string) *server {
				return map[bool]*server{true: open, false: closed}[namespace == allowed]
			}, informer.Options{Namespaces: []string{"ns", "other"}})
			background(t, pods.Run)
			stats := pods.Stats()
			assert.Equal(t, starts, stats.Synced)
			assert.Equal(t, starts, stats.Err == nil)
			assert.True(t, apierrors.IsForbidden(stats.Forbidden))
		})
	}
}

func TestAnOwnerRunsWhenTheNamespaceOfItsDeletedChildReturns(t *testing.T) {
	for name, sourceOf := range map[string]func(*informer.Informer[*corev1.Pod]) informer.Source{
		"Owners": func(pods *informer.Informer[*corev1.Pod]) informer.Source {
			return pods.Owners(schema.GroupKind{Kind: "Pod"})
		},
		"Map": func(pods *informer.Informer[*corev1.Pod]) informer.Source {
			return pods.Map(func(_ context.Context, p *corev1.Pod) ([]informer.Key, error) {
				return []informer.Key{key(ownerOf(p)[0])}, nil
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newServer(pod("child", ownedBy("v1", "Pod", "owner")))
				s.hold()
				pods := s.start(t, informer.Options{Namespaces: []string{"ns"}})
				owners := listen(t, sourceOf(pods))
				require.NoError(t, pods.SetNamespaces(nil))
				owners.take()
				s.remove("child")
				require.NoError(t, pods.SetNamespaces([]string{"ns"}))
				assert.Equal(t, []string{"ns/owner namespace ns has returned to Pod (background)"}, owners.take())
			})
		})
	}
}

func TestOneTenantsUndecodableObjectFailsNoOthersLookUpAndIsNeverQuoted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bad := pod("bad", inNamespace("other"), labelled("theirs"), func(p *corev1.Pod) { undecodable.Mark(p, errors.New(`"hunter2" is no number`)) })
		pods := newServer(pod("good", labelled("ours")), bad).start(t, informer.Options{})
		index := pods.NewIndex(byApp)
		_, err := index.List("ours")
		assert.NoError(t, err)
		_, err = index.List("theirs")
		assert.EqualError(t, err, "Pod other/bad cannot be decoded")
		_, err = pods.List("", nil)
		assert.EqualError(t, err, "Pod other/bad cannot be decoded")
	})
}

// versionless is an extension API server whose lists have no resourceVersion. Its watches begin
// with an event for each object, and it refuses to resume from such an event's version.
type versionless struct {
	*server
	t *testing.T
}

func (v versionless) List(ctx context.Context, opts metav1.ListOptions) (*corev1.PodList, error) {
	list, err := v.server.List(ctx, opts)
	list.ResourceVersion = ""
	return list, err
}

func (v versionless) Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	assert.Empty(v.t, opts.ResourceVersion, "resuming there would replay old events")
	events := watch.NewRaceFreeFake()
	list, err := v.server.List(ctx, opts)
	for n := range list.Items {
		events.Add(&list.Items[n])
	}
	time.AfterFunc(30*time.Second, events.Stop)
	return events, err
}

func TestAfterAListWithNoVersionAWatchIsNeverResumed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(pod("a"), pod("b"))
		pods := informer.New(func(string) versionless { return versionless{s, t} }, informer.Options{})
		background(t, pods.Run)
		s.remove("b")
		time.Sleep(time.Minute)
		all, err := pods.List("", nil)
		require.NoError(t, err)
		assert.Equal(t, []string{"a"}, names(all))
	})
}

func TestABusyServerThatIgnoresTheRequestToStreamIsListed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer()
		s.hold()
		s.stream = func() (watch.Interface, error) {
			events := watch.NewRaceFreeFake()
			go func() {
				for n := 0; !events.IsStopped(); n++ {
					events.Add(s.put(pod(strconv.Itoa(n))))
					time.Sleep(time.Second)
				}
			}()
			return events, nil
		}
		pods := informer.New(s.client, informer.Options{})
		background(t, pods.Run)
		time.Sleep(15 * time.Second)
		assert.True(t, pods.Stats().Synced)
	})
}

func TestAStreamThatGetsA429IsTriedAgainBeforeAWholeList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, attempts := newServer(), 0
		s.stream = func() (watch.Interface, error) {
			if attempts++; attempts < 4 {
				return nil, apierrors.NewTooManyRequests("later", 1)
			}
			events := watch.NewRaceFreeFake()
			events.Action(watch.Bookmark, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
				ResourceVersion: "10", Annotations: map[string]string{metav1.InitialEventsAnnotationKey: "true"},
			}})
			return events, nil
		}
		s.start(t, informer.Options{})
		s.locked(func() { assert.Empty(t, s.lists) })
	})
}

func TestAnOldPendingWriteLeadsToAList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer()
		pods := s.start(t, informer.Options{})
		s.hold()
		_, err := pods.Create(t.Context(), pod("ours"), metav1.CreateOptions{})
		require.NoError(t, err)
		s.remove("ours")
		time.Sleep(90 * time.Second)
		_, err = pods.Get(key("ours"))
		assert.True(t, apierrors.IsNotFound(err), "%v", err)
	})
}

func TestAWriteThatARestoreHasUndoneIsForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer()
		pods := s.start(t, informer.Options{})
		s.hold()
		_, err := pods.Create(t.Context(), pod("ours"), metav1.CreateOptions{})
		require.NoError(t, err)
		s.locked(func() { s.version, s.log = 5, nil; clear(s.pods) })
		s.expire()
		time.Sleep(5 * time.Second)
		_, err = pods.Get(key("ours"))
		assert.True(t, apierrors.IsNotFound(err), "%v", err)
	})
}

func TestEveryChangeThatWaitsForAMapIsMappedOrMadeUpFor(t *testing.T) {
	for changes, beyondTheRoom := range map[int]bool{100: false, 5000: true} {
		synctest.Test(t, func(t *testing.T) {
			s, mayMap := newServer(pod("a")), make(chan struct{})
			got := listen(t, s.start(t, informer.Options{}).Map(func(_ context.Context, p *corev1.Pod) ([]informer.Key, error) {
				<-mayMap
				return []informer.Key{key(p.Labels["app"])}, nil
			}))
			var want []string
			for n := range changes {
				s.put(pod("a", labelled(strconv.Itoa(n))))
				s.locked(func() { s.log = nil }) // sending walks it
				synctest.Wait()
				want = append(want, fmt.Sprintf("ns/%d changed", n))
			}
			close(mayMap)
			if beyondTheRoom {
				want = []string{informer.Everything().String() + " more changes of Pod than a Map could keep", want[changes-1]}
			}
			assert.Subset(t, got.take(), want)
		})
	}
}

// recordingDeletes is a server that keeps the policy of the last deletion.
type recordingDeletes struct {
	*server
	policy **metav1.DeletionPropagation
}

func (r recordingDeletes) Delete(_ context.Context, _ string, opts metav1.DeleteOptions) error {
	*r.policy = opts.PropagationPolicy
	return nil
}

func TestDeleteCollectsInTheBackgroundUnlessSomeoneHasChosenOtherwise(t *testing.T) {
	var sent *metav1.DeletionPropagation
	pods := informer.New(func(string) recordingDeletes { return recordingDeletes{newServer(), &sent} }, informer.Options{})
	require.NoError(t, pods.Delete(t.Context(), pod("a"), metav1.DeleteOptions{}))
	assert.Equal(t, new(metav1.DeletePropagationBackground), sent)
	require.NoError(t, pods.Delete(t.Context(), pod("a"), metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationOrphan)}))
	assert.Equal(t, new(metav1.DeletePropagationOrphan), sent)
	require.NoError(t, pods.Delete(t.Context(), pod("a", func(p *corev1.Pod) { p.Finalizers = []string{"orphan"} }), metav1.DeleteOptions{}))
	assert.Nil(t, sent)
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
