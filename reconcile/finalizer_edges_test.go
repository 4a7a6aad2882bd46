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
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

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

func (v vanishing) Patch(ctx context.Context, name string, pt types.PatchType, data []byte, opts metav1.PatchOptions, _ ...string) (*corev1.Pod, error) {
	if *v.gone {
		return nil, apierrors.NewNotFound(corev1.Resource("pods"), name)
	}
	return v.late.Patch(ctx, name, pt, data, opts)
}

func TestCleanupRunsOnTheLastStateOfAnObjectThatVanished(t *testing.T) {
	for name, c := range map[string]struct {
		gone     bool
		results  []error
		cleanups int
	}{
		"removed by the server": {true, nil, 1},
		"cleanup is retried":    {true, []error{errBoom, errBoom}, 3},
		"cleanup gives up":      {true, []error{reconcile.Fatal(errors.New("no"))}, 1},
		"only left a selector":  {false, nil, 0},
	} {
		t.Run(name, func(t *testing.T) {
			withPod(t, 0, func(r *podRig) {
				server := vanishing{late{r.client, 0}, watch.NewRaceFreeFake(), new(bool)}
				r.pods = informer.New(func(string) vanishing { return server }, informer.Options{})
				cleanups := 0
				r.finalize(ours, nothing, counting(&cleanups, c.results...))
				last, err := r.client.Get(r.Context(), "a", metav1.GetOptions{})
				require.NoError(r, err)
				server.events.Modify(last.DeepCopy())
				r.sleep(time.Second)

				*server.gone = c.gone
				server.events.Delete(last)
				r.sleep(time.Second)
				r.trigger("a")
				assert.Equal(r, c.cleanups, cleanups)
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
