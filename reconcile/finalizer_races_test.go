package reconcile_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/record"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
)

// counting returns a function that counts its calls, and returns each of results in turn and then nil.
func counting(calls *int, results ...error) podFunc {
	return func(context.Context, *reconcile.Request, *corev1.Pod) error {
		if *calls++; *calls <= len(results) {
			return results[*calls-1]
		}
		return nil
	}
}

func TestNoPredicateHidesTheLossOfTheFinalizer(t *testing.T) {
	withPod(t, 0, func(r *podRig) {
		cleanups := 0
		never := func(_, _ *corev1.Pod) bool { return false }
		r.start(reconcile.WithFinalizer(r.pods, ours, nothing, counting(&cleanups)), reconcile.Options{Sources: []informer.Source{r.pods.Changes(never)}}, r.pods)
		r.patch(`{"metadata":{"finalizers":null}}`)
		r.sleep(time.Second)
		require.NoError(r, r.client.Delete(r.Context(), "a", metav1.DeleteOptions{}))
		r.sleep(time.Second)
		assert.Equal(r, 1, cleanups)
	})
}

func TestCleanupRunsWhenApplyDeletesItsObjectAndFails(t *testing.T) {
	withPod(t, 0, func(r *podRig) {
		cleanups := 0
		r.finalize(ours, func(ctx context.Context, _ *reconcile.Request, p *corev1.Pod) error {
			assert.NoError(r, r.pods.Delete(ctx, p, metav1.DeleteOptions{}))
			return errFatal
		}, counting(&cleanups))
		r.sleep(time.Second)
		assert.Equal(r, 1, cleanups)
		_, err := r.client.Get(r.Context(), "a", metav1.GetOptions{})
		assert.True(r, apierrors.IsNotFound(err))
	})
}

// vanishing is a server that can remove a Pod although it has finalizers.
type vanishing struct {
	late
	events *watch.RaceFreeFakeWatcher
	gone   *bool
}

func (v vanishing) Watch(context.Context, metav1.ListOptions) (watch.Interface, error) {
	return v.events, nil
}

func (v vanishing) List(ctx context.Context, opts metav1.ListOptions) (*corev1.PodList, error) {
	list, err := v.late.List(ctx, opts)
	if *v.gone && err == nil {
		list.Items = nil
	}
	return list, err
}

func TestCleanupRunsOnTheLastStateOnlyOfAnObjectThatRacedWithItsFinalizer(t *testing.T) {
	deleted := func(server vanishing, last *corev1.Pod) { *server.gone = true; server.events.Delete(last) }
	for name, c := range map[string]struct {
		vanish   func(vanishing, *corev1.Pod)
		results  []error
		cleanups int
		events   []string
	}{
		"removed by the server":       {deleted, nil, 1, nil},
		"cleanup is retried":          {deleted, []error{errBoom, errBoom}, 3, nil},
		"cleanup is retried for long": {deleted, []error{reconcile.RetryAfter(errBoom, 10*time.Minute)}, 2, nil},
		"cleanup gives up":            {deleted, []error{reconcile.Fatal(errors.New("no"))}, 1, nil},
		"only left the selector":      {func(server vanishing, last *corev1.Pod) { server.events.Delete(last) }, nil, 0, []string{"Warning FinalizerStranded"}},
		"let go by an admin while the watch was down": {func(server vanishing, _ *corev1.Pod) {
			*server.gone = true
			server.events.Error(&apierrors.NewResourceExpired("too old").ErrStatus)
		}, nil, 0, nil},
		"let go by an admin long after it got the finalizer": {func(server vanishing, last *corev1.Pod) {
			time.Sleep(65 * time.Second)
			deleted(server, last)
		}, nil, 0, nil},
	} {
		t.Run(name, func(t *testing.T) {
			withPod(t, 0, func(r *podRig) {
				server := vanishing{late{r.client, 0}, watch.NewRaceFreeFake(), new(bool)}
				r.pods = informer.New(func(string) vanishing { return server }, informer.Options{})
				cleanups, recorder := 0, record.NewFakeRecorder(10)
				r.start(reconcile.WithFinalizer(r.pods, ours, nothing, counting(&cleanups, c.results...)),
					reconcile.Options{Sources: []informer.Source{r.pods.Changes()}, Events: recorder}, r.pods)
				last, err := r.client.Get(r.Context(), "a", metav1.GetOptions{})
				require.NoError(r, err)
				server.events.Modify(last.DeepCopy())
				r.sleep(time.Second)

				c.vanish(server, last)
				r.sleep(11 * time.Minute)
				r.trigger("a")
				assert.Equal(r, c.cleanups, cleanups)
				require.Len(r, recorder.Events, len(c.events))
				for _, event := range c.events {
					assert.Contains(r, <-recorder.Events, event)
					assert.Contains(r, r.log(), "Its deletion will hang")
				}
			})
		})
	}
}

// Two informers can have one Go type and one name, as those of two clusters do.
func TestAnObjectThatVanishesFromAnotherInformerGetsNoCleanup(t *testing.T) {
	withPod(t, 0, func(r *podRig) {
		elsewhere := vanishing{late{r.client, 0}, watch.NewRaceFreeFake(), new(bool)}
		others := informer.New(func(string) vanishing { return elsewhere }, informer.Options{})
		cleanups := 0
		r.start(reconcile.WithFinalizer(r.pods, ours, nothing, counting(&cleanups)),
			reconcile.Options{Sources: []informer.Source{r.pods.Changes(), others.Changes()}}, r.pods, others)
		namesake := pod("a")
		namesake.UID, namesake.ResourceVersion, namesake.Finalizers = "another", "99", []string{ours}
		elsewhere.events.Modify(namesake)
		r.sleep(time.Second)
		elsewhere.events.Delete(namesake)
		r.sleep(time.Second)
		assert.Zero(r, cleanups)
	})
}
