package reconcile_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
)

const tenantPods = 10

// tenantServer has the same Pods, "0" and so on, in every namespace. It refuses the
// namespace "secret" until granted is set.
type tenantServer struct {
	corev1client.PodInterface
	namespace string
	granted   *atomic.Bool
}

func (s tenantServer) in(namespace string) tenantServer { s.namespace = namespace; return s }

func (tenantServer) IsWatchListSemanticsUnSupported() bool { return true }

func (s tenantServer) List(context.Context, metav1.ListOptions) (*corev1.PodList, error) {
	if s.namespace == "secret" && !s.granted.Load() {
		return nil, apierrors.NewForbidden(corev1.Resource("pods"), "", errBoom)
	}
	list := &corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: "1"}}
	for n := range tenantPods {
		list.Items = append(list.Items, corev1.Pod{ObjectMeta: metav1.ObjectMeta{
			Namespace: s.namespace, Name: fmt.Sprint(n), ResourceVersion: "1", Finalizers: []string{ours},
		}})
	}
	return list, nil
}

func (tenantServer) Watch(context.Context, metav1.ListOptions) (watch.Interface, error) {
	return watch.NewFake(), nil
}

func TestANamespaceThatLeavesIsNoDeletion(t *testing.T) {
	onBothQueues(t, func(r *rig) {
		pods := informer.New(tenantServer{}.in, informer.Options{})
		require.NoError(r, pods.SetNamespaces([]string{"ns", "other"}))
		r.start(reconcile.WithFinalizer(pods, ours, func(_ context.Context, req *reconcile.Request, _ *corev1.Pod) error {
			req.RequeueAfter(time.Minute)
			if req.Key.Name == "1" {
				return errFatal
			}
			return nil
		}, func(context.Context, *reconcile.Request, *corev1.Pod) error {
			r.Error("cleanup ran")
			return nil
		}), reconcile.Options{Sources: []informer.Source{pods.Changes()}}, pods)
		require.Equal(r, 2, r.Stats().Fatal)

		require.NoError(r, pods.SetNamespaces([]string{"other"}))
		r.trigger("0")
		r.sleep(time.Hour)
		assert.Len(r, r.ran("0"), 1)
		assert.Equal(r, 1, r.Stats().Fatal)
		assert.Contains(r, r.explain("0").Note, "not watched")
		_, getErr := pods.Get(key("0"))
		_, listErr := pods.List("ns", nil)
		for _, err := range []error{getErr, listErr} {
			require.ErrorIs(r, err, informer.ErrNotWatched)
			assert.False(r, apierrors.IsNotFound(err))
		}

		require.NoError(r, pods.SetNamespaces([]string{"other", "ns"}))
		assert.Len(r, r.ran("0"), 2, "its objects run when it returns")
	})
}

func TestAForbiddenNamespaceStopsNoOther(t *testing.T) {
	onDefaultQueue(t, func(r *rig) {
		server := tenantServer{granted: new(atomic.Bool)}
		pods := informer.New(server.in, informer.Options{})
		require.NoError(r, pods.SetNamespaces([]string{"secret", "ns"}))
		r.start(succeed, reconcile.Options{Sources: []informer.Source{pods.Changes()}}, pods)
		assert.Len(r, r.ran("0"), 1)
		r.sleep(time.Hour)
		require.NoError(r, r.Check())
		assert.True(r, apierrors.IsForbidden(pods.Stats().Forbidden))
		assert.Equal(r, 1, strings.Count(r.log(), "namespace secret"))
		_, text := get(reconcile.Explain(r.Controller), "")
		assert.Contains(r, text, "namespace secret")
		_, err := pods.Get(reconcile.Key{Namespace: "secret", Name: "0"})
		assert.True(r, apierrors.IsForbidden(err))

		server.granted.Store(true)
		r.sleep(time.Minute)
		require.NoError(r, pods.Stats().Forbidden)
		assert.Len(r, r.runs, 2*tenantPods)
	})
}

func TestATrackedReadWakesWhenItsNamespaceComes(t *testing.T) {
	onDefaultQueue(t, func(r *rig) {
		pods := informer.New(tenantServer{}.in, informer.Options{})
		require.NoError(r, pods.SetNamespaces(nil))
		r.start(func(ctx context.Context, _ *reconcile.Request) error {
			_, err := pods.Track(ctx).Get(key("missing"))
			return reconcile.Fatal(err)
		}, reconcile.Options{}, pods)
		r.trigger("reader")
		require.NoError(r, pods.SetNamespaces([]string{"ns"}))
		runs := r.ran("reader")
		require.Len(r, runs, 2)
		require.ErrorIs(r, runs[0].Err, informer.ErrNotWatched)
		assert.True(r, apierrors.IsNotFound(runs[1].Err))
	})
}

func TestSetNamespacesRefusesBadInputAndChangesNothing(t *testing.T) {
	onDefaultQueue(t, func(r *rig) {
		pods := informer.New(tenantServer{}.in, informer.Options{Namespaces: []string{"ns"}})
		r.start(succeed, reconcile.Options{Sources: []informer.Source{pods.Changes()}}, pods)
		require.ErrorContains(r, pods.SetNamespaces([]string{"good", "Not Good"}), "Not Good")
		require.Error(r, informer.New(tenantServer{}.in, informer.Options{}).SetNamespaces([]string{""}), "the empty name would mean all")
		require.ErrorContains(r, informer.NewCluster(tenantServer{}, informer.Options{}).SetNamespaces(nil), "no namespace")
		assert.Equal(r, tenantPods, pods.Stats().Objects)

		require.NoError(r, pods.SetNamespaces(nil))
		assert.Zero(r, pods.Stats().Objects)
		assert.NoError(r, r.Check())
	})
}

// No event reports a deletion that happened while the namespace was not watched.
func TestAReaderRunsAgainWhenANamespaceThatItHadReadReturns(t *testing.T) {
	type pods = informer.Informer[*corev1.Pod]
	for name, read := range map[string]func(context.Context, *pods, *informer.Index[*corev1.Pod]) error{
		"by name": func(ctx context.Context, p *pods, _ *informer.Index[*corev1.Pod]) error {
			_, err := p.Track(ctx).Get(key("a"))
			return err
		},
		"across namespaces": func(ctx context.Context, p *pods, _ *informer.Index[*corev1.Pod]) error {
			_, err := p.Track(ctx).List("", nil)
			return err
		},
		"by index": func(ctx context.Context, _ *pods, x *informer.Index[*corev1.Pod]) error {
			_, err := x.Track(ctx).List("any")
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			withPod(t, 0, func(r *podRig) {
				index := r.pods.NewIndex(func(*corev1.Pod) []string { return []string{"any"} })
				r.start(func(ctx context.Context, _ *reconcile.Request) error { _ = read(ctx, r.pods, index); return nil }, reconcile.Options{}, r.pods)
				r.trigger("reader")
				require.NoError(r, r.pods.SetNamespaces(nil))
				r.sleep(time.Second)
				require.NoError(r, r.client.Delete(r.Context(), "a", metav1.DeleteOptions{}))
				assert.Len(r, r.ran("reader"), 1, "leaving is no deletion")
				require.NoError(r, r.pods.SetNamespaces([]string{"ns"}))
				r.sleep(time.Second)
				assert.Len(r, r.ran("reader"), 2)
			})
		})
	}
}
