package informer_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/kubernetes/scheme"
	metadatafake "k8s.io/client-go/metadata/fake"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/undecodable"
)

func TestStockFakesSyncAndTrigger(t *testing.T) {
	gvr := corev1.SchemeGroupVersion.WithResource("pods")
	opts := informer.Options{Resync: time.Hour} // which makes client-go drop updates that have no version
	t.Run("typed", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			exerciseFake(t, informer.New(fake.NewClientset(pod("a")).CoreV1().Pods, opts), nil)
		})
	})
	t.Run("dynamic", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			exerciseFake(t, informer.New(dynamicfake.NewSimpleDynamicClient(scheme.Scheme, pod("a")).Resource(gvr).Namespace, opts), nil)
		})
	})
	t.Run("metadata", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			kinds := runtime.NewScheme()
			require.NoError(t, metav1.AddMetaToScheme(kinds))
			client := metadatafake.NewSimpleMetadataClient(kinds, &metav1.PartialObjectMetadata{
				TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}, ObjectMeta: pod("a").ObjectMeta,
			})
			exerciseFake(t, informer.New(client.Resource(gvr).Namespace, opts), errors.ErrUnsupported)
		})
	})
}

func exerciseFake[T informer.Object](t *testing.T, objects *informer.Informer[T], wantCreateErr error) {
	background(t, objects.Run)
	require.True(t, objects.Stats().Synced, "it must sync without the clock moving")
	got := listen(t, objects.Changes(informer.GenerationChanged))
	require.Len(t, got.take(), 1)
	time.Sleep(90 * time.Minute)
	require.Equal(t, []string{"ns/a resync of " + objects.Stats().Resource + " (background)"}, got.take())

	obj, err := objects.Patch(t.Context(), key("a"), types.MergePatchType, []byte(`{"metadata":{"labels":{"x":"y"}}}`), metav1.PatchOptions{})
	require.NoError(t, err)
	assert.Equal(t, []string{"ns/a changed"}, got.take())
	require.NoError(t, objects.Delete(t.Context(), obj, metav1.DeleteOptions{}))
	assert.Equal(t, []string{"ns/a deleted"}, got.take())
	_, err = objects.Create(t.Context(), obj, metav1.CreateOptions{})
	require.ErrorIs(t, err, wantCreateErr)
}

func TestOnlyAMissIsNotFound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		elsewhere := pod("b", func(p *corev1.Pod) { p.Namespace = "two" })
		pods := informer.New(fake.NewClientset(pod("a"), elsewhere).CoreV1().Pods, informer.Options{Namespaces: []string{"ns", "two", "ns"}})
		_, err := pods.Get(key("a"))
		require.ErrorContains(t, err, "never started")
		assert.False(t, apierrors.IsNotFound(err))

		background(t, pods.Run)
		_, err = pods.Get(key("missing"))
		assert.True(t, apierrors.IsNotFound(err))
		_, err = pods.Get(informer.Key{Namespace: "three", Name: "a"})
		require.ErrorIs(t, err, informer.ErrNotWatched)
		assert.False(t, apierrors.IsNotFound(err))
		_, err = pods.List("three", nil)
		require.Error(t, err)
		all, err := pods.List("", nil)
		require.NoError(t, err)
		assert.Equal(t, []string{"a", "b"}, names(all))
		assert.ErrorContains(t, pods.Run(t.Context()), "run twice")
	})
}

func TestBadOptionsAreNamed(t *testing.T) {
	kube := fake.NewClientset()
	for want, opts := range map[string]informer.Options{
		"LabelSelector": {LabelSelector: "a in b"},
		"FieldSelector": {FieldSelector: "a"},
		"Namespaces":    {Namespaces: []string{""}},
		"Resync":        {Resync: -1},
	} {
		pods := informer.New(kube.CoreV1().Pods, opts)
		require.ErrorContains(t, pods.Run(t.Context()), want)
		require.ErrorContains(t, pods.WaitForSync(t.Context()), want)
		_, err := pods.List("", nil)
		require.ErrorContains(t, err, want)
	}
	nodes := informer.NewCluster(kube.CoreV1().Nodes(), informer.Options{Namespaces: []string{"a"}})
	require.ErrorContains(t, nodes.Run(t.Context()), "Namespaces")
	var none func(string) *server
	require.ErrorContains(t, informer.New(none, informer.Options{}).Run(t.Context()), "nil")
}

func TestSyncErrorsKeepTheirCause(t *testing.T) {
	forbidden := apierrors.NewForbidden(podsResource, "", errors.New("no role allows it"))
	for name, c := range map[string]struct {
		list, watch error
		optional    bool
		want        string
	}{
		"forbidden":          {list: forbidden, want: "list pods in namespace ns: pods is forbidden: no role allows it"},
		"forbidden optional": {list: forbidden, optional: true, want: "no role allows it"},
		"no server":          {list: syscall.ECONNREFUSED, want: "list pods in namespace ns: connection refused"},
		"no kind":            {list: apierrors.NewNotFound(podsResource, ""), want: "not found"},
		"watch forbidden":    {watch: forbidden, want: "watch pods in namespace ns: pods is forbidden"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newServer()
				s.listErr, s.watchErr = c.list, c.watch
				pods := informer.New(s.client, informer.Options{Resource: "pods", Namespaces: []string{"ns"}, Optional: c.optional})
				log := background(t, pods.Run)
				time.Sleep(3 * time.Second)
				assert.Contains(t, log(), c.want)
				ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
				defer cancel()
				require.ErrorContains(t, pods.WaitForSync(ctx), c.want)
				assert.Equal(t, 1, strings.Count(log(), c.want))
				_, err := pods.Get(key("a"))
				assert.False(t, err == nil || apierrors.IsNotFound(err))

				s.locked(func() { s.listErr, s.watchErr = nil, nil })
				require.NoError(t, pods.WaitForSync(t.Context()))
				synctest.Wait()
				assert.NoError(t, pods.Stats().Err)
			})
		})
	}
}

func TestAnyStreamFailureFallsBackToAConsistentList(t *testing.T) {
	for name, serve := range map[string]func(*watch.FakeWatcher) error{
		"refused":  func(*watch.FakeWatcher) error { return syscall.ECONNREFUSED },
		"silent":   func(w *watch.FakeWatcher) error { w.Add(pod("partial")); return nil },
		"closed":   func(w *watch.FakeWatcher) error { w.Add(pod("partial")); w.Stop(); return nil },
		"too busy": func(w *watch.FakeWatcher) error { w.Error(&apierrors.NewTooManyRequests("", 1).ErrStatus); return nil },
		"a watch":  func(w *watch.FakeWatcher) error { w.Modify(pod("partial")); return nil },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newServer(pod("a"))
				s.stream = func() (watch.Interface, error) {
					w := watch.NewFakeWithChanSize(5, false)
					return w, serve(w)
				}
				all, err := s.start(t, informer.Options{}).List("", nil)
				require.NoError(t, err)
				assert.Equal(t, []string{"a"}, names(all))
				whole := slices.DeleteFunc(s.lists, func(opts metav1.ListOptions) bool { return opts.Limit == 1 })
				require.Len(t, whole, 1)
				assert.Empty(t, whole[0].ResourceVersion)
			})
		})
	}
}

func TestStreamBecomesTheWatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, w := newServer(), watch.NewFakeWithChanSize(5, false)
		s.stream = func() (watch.Interface, error) { return w, nil }
		w.Add(pod("a"))
		w.Action(watch.Bookmark, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
			ResourceVersion: "7", Annotations: map[string]string{metav1.InitialEventsAnnotationKey: "true"},
		}})
		w.Add(pod("b"))
		all, err := s.start(t, informer.Options{}).List("", nil)
		require.NoError(t, err)
		assert.Equal(t, []string{"a", "b"}, names(all))
		assert.Empty(t, s.lists)
	})
}

func TestOptionalKindComesAndGoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(pod("a"))
		install := func(err error) { s.locked(func() { s.listErr, s.watchErr = err, err }); s.expire() }
		absent := apierrors.NewNotFound(podsResource, "")
		install(absent)
		pods := informer.New(s.client, informer.Options{Optional: true})
		log := background(t, pods.Run)
		got := listen(t, pods.Changes())
		for range 2 {
			time.Sleep(time.Hour)
			assert.Equal(t, informer.Stats{Resource: "Pod", Synced: true}, pods.Stats())
			_, err := pods.Get(key("a"))
			assert.True(t, apierrors.IsNotFound(err))

			install(nil)
			time.Sleep(12 * time.Second)
			assert.True(t, pods.Installed())
			assert.Equal(t, []string{"ns/a created"}, got.take())

			s.hold()
			_, err = pods.Create(t.Context(), pod("unseen"), metav1.CreateOptions{})
			require.NoError(t, err)
			s.remove("unseen")
			install(absent)
			time.Sleep(time.Minute)
			assert.ElementsMatch(t, []string{"ns/a deleted", "ns/unseen deleted"}, got.take())
		}
		assert.LessOrEqual(t, strings.Count(log(), "\n"), 4, log())
	})
}

func TestWriteToAKindThatWasJustInstalledIsSeen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer()
		s.listErr = apierrors.NewNotFound(podsResource, "")
		pods := s.start(t, informer.Options{Optional: true})
		s.locked(func() { s.listErr = nil })
		_, err := pods.Create(t.Context(), pod("a"), metav1.CreateOptions{})
		require.NoError(t, err)
		_, err = pods.Get(key("a"))
		require.NoError(t, err)
		time.Sleep(2 * time.Second)
		assert.True(t, pods.Installed())
	})
}

func TestUndecodableObjectIsNamedAndNotDeleted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(pod("good"), pod("bad", func(p *corev1.Pod) { undecodable.Mark(p, errors.New("size is not a number")) }))
		pods := s.start(t, informer.Options{})
		_, err := pods.Get(key("bad"))
		require.EqualError(t, err, "Pod ns/bad cannot be decoded")
		all, err := pods.List("", nil)
		require.ErrorContains(t, err, "ns/bad")
		assert.Equal(t, []string{"good"}, names(all))
	})
}

func TestTransformAppliesToWatchAndWrites(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		heavy := func(p *corev1.Pod) {
			p.Spec.NodeName, p.ManagedFields = "n1", []metav1.ManagedFieldsEntry{{Manager: "kubectl"}}
		}
		s := newServer(pod("listed", heavy))
		pods := s.start(t, informer.Options{DropManagedFields: true, Transform: func(obj metav1.Object) { obj.(*corev1.Pod).Spec.NodeName = "" }})
		s.put(pod("watched", heavy))
		synctest.Wait()
		s.hold()
		reply, err := pods.Create(t.Context(), pod("written", heavy), metav1.CreateOptions{})
		require.NoError(t, err)
		assert.Equal(t, "n1", reply.Spec.NodeName)
		all, err := pods.List("", nil)
		require.NoError(t, err)
		require.Len(t, all, 3)
		for _, p := range all {
			assert.Empty(t, p.Spec.NodeName, p.Name)
			assert.Empty(t, p.ManagedFields, p.Name)
		}
	})
}

func TestIndexSurvivesAPanic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pods := newServer(pod("orphan"), pod("a", ownedBy("v1", "Node", "n1"))).start(t, informer.Options{})
		found, err := pods.NewIndex(func(p *corev1.Pod) []string { return []string{p.OwnerReferences[0].Name} }).List("n1")
		require.NoError(t, err)
		assert.Equal(t, []string{"a"}, names(found))
	})
}
