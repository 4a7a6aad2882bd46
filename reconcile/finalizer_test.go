package reconcile_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
)

const ours, theirs = "example.com/ours", "example.com/theirs"

func nothing(context.Context, *reconcile.Request, *corev1.Pod) error { return nil }

func (r *podRig) finalize(name string, apply, cleanup podFunc) {
	r.start(reconcile.WithFinalizer(r.pods, name, apply, cleanup), reconcile.Options{Sources: []informer.Source{r.pods.Changes()}}, r.pods)
}

func (r *podRig) finalizers() []string {
	p, err := r.client.Get(r.Context(), "a", metav1.GetOptions{})
	assert.NoError(r, err)
	return p.Finalizers
}

func TestFinalizerIsSavedFirstAndRemovedLast(t *testing.T) {
	withPod(t, 0, func(r *podRig) {
		applies, cleanups := 0, 0
		r.finalize(ours, func(context.Context, *reconcile.Request, *corev1.Pod) error {
			applies++
			assert.Equal(r, []string{ours}, r.finalizers())
			return nil
		}, func(ctx context.Context, req *reconcile.Request, p *corev1.Pod) error {
			switch cleanups++; cleanups {
			case 1:
				return errBoom
			case 2:
				req.RequeueAfter(time.Minute)
				return nil
			}
			return r.stamp(ctx, p)
		})
		assert.Positive(r, applies)
		require.NoError(r, r.client.Delete(r.Context(), "a", metav1.DeleteOptions{}))
		r.sleep(time.Second)
		assert.Equal(r, []string{ours}, r.finalizers())
		r.sleep(time.Minute)
		_, err := r.client.Get(r.Context(), "a", metav1.GetOptions{})
		assert.True(r, apierrors.IsNotFound(err))
		assert.Equal(r, 3, cleanups)
	})
}

func TestAnotherControllersFinalizerSurvives(t *testing.T) {
	withPod(t, time.Second, func(r *podRig) {
		r.finalize(ours, nothing, nothing)
		r.patch(`{"metadata":{"finalizers":["` + theirs + `"]}}`)
		r.trigger("a")
		r.sleep(time.Minute)
		assert.Equal(r, []string{theirs, ours}, r.finalizers())

		r.patch(`{"metadata":{"finalizers":["` + ours + `","example.com/leaving","` + theirs + `"]}}`)
		require.NoError(r, r.client.Delete(r.Context(), "a", metav1.DeleteOptions{}))
		r.sleep(500 * time.Millisecond)
		r.patch(`{"metadata":{"finalizers":["` + ours + `","` + theirs + `"]}}`)
		r.sleep(time.Minute)
		assert.Equal(r, []string{theirs}, r.finalizers())
	})
}

func TestAddingAFinalizerFromAStaleCacheKeepsAnothers(t *testing.T) {
	withPod(t, time.Second, func(r *podRig) {
		fn := reconcile.WithFinalizer(r.pods, ours, nothing, nothing)
		r.start(fn, reconcile.Options{WaitFor: []informer.Cache{r.pods}}, r.pods)
		r.patch(`{"metadata":{"finalizers":["` + theirs + `"]}}`)
		r.trigger("a")
		r.sleep(time.Minute)
		assert.Equal(r, []string{theirs, ours}, r.finalizers())
	})
}

func TestRemovingTheFinalizerOfAVanishedObjectSucceeds(t *testing.T) {
	withPod(t, time.Second, func(r *podRig) {
		r.finalize(ours, nothing, func(context.Context, *reconcile.Request, *corev1.Pod) error {
			r.patch(`{"metadata":{"finalizers":null}}`)
			return nil
		})
		r.sleep(2 * time.Second) // so that the finalizer's own event cannot cause a second cleanup
		require.NoError(r, r.client.Delete(r.Context(), "a", metav1.DeleteOptions{}))
		r.sleep(time.Minute)
		require.Greater(r, len(r.ran("a")), 2)
		for _, run := range r.ran("a") {
			assert.NoError(r, run.Err)
		}
	})
}

func TestBadFinalizerNameIsFatal(t *testing.T) {
	withPod(t, 0, func(r *podRig) {
		r.finalize("not a name", nothing, nothing)
		assert.True(r, reconcile.IsFatal(r.ran("a")[0].Err))
	})
}
