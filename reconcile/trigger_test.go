package reconcile_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/workqueue"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/test/lagging"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

// podRig is a rig on the test kit's server, which has resourceVersions, with one Pod, "a".
type podRig struct {
	*rig
	client corev1client.PodInterface
	pods   *informer.Informer[*corev1.Pod]
}

type podFunc = func(context.Context, *reconcile.Request, *corev1.Pod) error

// withPod runs a test on both queues, with a watch that is lag late.
func withPod(t *testing.T, lag time.Duration, test func(*podRig)) {
	for _, name := range []string{"default queue", "client-go queue"} {
		t.Run(fmt.Sprintf("%s, watch %v late", name, lag), func(t *testing.T) {
			reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
				h.Add(pod("a"))
				r := &podRig{rig: &rig{T: t}, client: h.Kube.CoreV1().Pods("ns")}
				if name == "client-go queue" {
					r.queue = workqueue.NewTyped[reconcile.Key]()
				}
				r.pods = informer.New(func(string) late { return late{r.client, lag} }, informer.Options{})
				test(r)
				require.NoError(t, r.stop())
			})
		})
	}
}

type late struct {
	corev1client.PodInterface
	lag time.Duration
}

func (late) IsWatchListSemanticsUnSupported() bool { return true }

func (l late) Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	w, err := l.PodInterface.Watch(ctx, opts)
	if err != nil {
		return nil, err
	}
	return lagging.Watch(w, l.lag), nil
}

func (r *podRig) run(fn podFunc, opts reconcile.Options) {
	opts.Sources = append(opts.Sources, r.pods.Changes())
	r.start(reconcile.For(r.pods, fn), opts, r.pods)
}

func (r *podRig) patch(patch string, subresources ...string) {
	_, err := r.client.Patch(r.Context(), "a", types.MergePatchType, []byte(patch), metav1.PatchOptions{}, subresources...)
	assert.NoError(r, err)
}

// stamp writes a status that differs each time.
func (r *podRig) stamp(ctx context.Context, p *corev1.Pod) error {
	time.Sleep(time.Millisecond)
	p.Status.Message = time.Now().String()
	_, err := r.pods.UpdateStatus(ctx, p, metav1.UpdateOptions{})
	time.Sleep(time.Millisecond) // an undelayed event comes before the run has ended
	return err
}

func TestEchoEndsNeitherBackoffNorFatal(t *testing.T) {
	for err, want := range map[error]int{errBoom: 10, errFatal: 1} {
		for _, lag := range []time.Duration{0, 100 * time.Millisecond} {
			withPod(t, lag, func(r *podRig) {
				r.run(func(ctx context.Context, _ *reconcile.Request, p *corev1.Pod) error {
					assert.NoError(r, r.stamp(ctx, p))
					return err
				}, reconcile.Options{})
				r.sleep(6 * time.Second)
				assert.Len(r, r.ran("a"), want)
				r.patch(`{"spec":{"nodeName":"n1"}}`)
				r.sleep(lag + 2*time.Millisecond)
				assert.Len(r, r.ran("a"), want+1, "a spec edit runs at once")
				assert.Equal(r, "Pod ns/a changed", r.explain("a").Runs[0].Trigger)
			})
		}
	}
}

func TestCreatingAndDeletingAChildAreEchoes(t *testing.T) {
	withPod(t, 0, func(r *podRig) {
		r.run(func(ctx context.Context, _ *reconcile.Request, p *corev1.Pod) error {
			if p.Name != "a" {
				return nil
			}
			child := pod("child")
			child.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(p, corev1.SchemeGroupVersion.WithKind("Pod"))}
			child, err := r.pods.Create(ctx, child, metav1.CreateOptions{})
			assert.NoError(r, err)
			assert.NoError(r, r.pods.Delete(ctx, child, metav1.DeleteOptions{}))
			return errFatal
		}, reconcile.Options{Sources: []informer.Source{r.pods.Owners(schema.GroupKind{Kind: "Pod"})}})
		r.sleep(time.Minute)
		assert.Len(r, r.ran("a"), 1)
	})
}

func TestFixDuringAFatalRunIsNotTakenForAnEcho(t *testing.T) {
	withPod(t, 0, func(r *podRig) {
		r.patch(`{"status":{"message":"bad spec"}}`, "status")
		r.run(func(ctx context.Context, req *reconcile.Request, p *corev1.Pod) error {
			if p.Spec.NodeName != "" {
				return nil
			}
			r.patch(`{"spec":{"nodeName":"n1"}}`)
			reply, err := r.pods.Patch(ctx, req.Key, types.MergePatchType, []byte(`{"status":{"message":"bad spec"}}`), metav1.PatchOptions{}, "status")
			assert.NoError(r, err)
			assert.Equal(r, "n1", reply.Spec.NodeName)
			return errFatal
		}, reconcile.Options{})
		runs := r.ran("a")
		require.Len(r, runs, 2)
		assert.Equal(r, reconcile.OutcomeSuccess, runs[1].Outcome)
	})
}

func TestSelfTriggeringKeyIsSlowedAndNamed(t *testing.T) {
	for _, throughInformer := range []bool{true, false} {
		withPod(t, 0, func(r *podRig) {
			r.run(func(ctx context.Context, _ *reconcile.Request, p *corev1.Pod) error {
				if !throughInformer {
					ctx = r.Context() // so the write cannot be traced to this run
				}
				return r.stamp(ctx, p)
			}, reconcile.Options{})
			r.sleep(500 * time.Millisecond)
			assert.Len(r, r.ran("a"), 21)
			assert.Equal(r, "slowed", r.explain("a").State)
			r.sleep(time.Minute)
			assert.Len(r, r.ran("a"), 81)
			assert.Equal(r, 1, strings.Count(r.log(), `keeps triggering itself`))
			assert.Contains(r, r.log(), `key="ns/a"`)

			r.patch(`{"metadata":{"labels":{"a":"b"}}}`)
			r.sleep(2 * time.Millisecond)
			assert.Len(r, r.ran("a"), 82, "other triggers run at once")
		})
	}
}

func TestHotLoopLimitCanBeChanged(t *testing.T) {
	for limit, want := range map[int]int{5: 6, -1: 250} {
		withPod(t, 0, func(r *podRig) {
			r.run(func(ctx context.Context, _ *reconcile.Request, p *corev1.Pod) error { return r.stamp(ctx, p) }, reconcile.Options{HotLoopLimit: limit})
			r.sleep(500 * time.Millisecond)
			assert.Len(r, r.ran("a"), want)
		})
	}
}

func TestStatusChangesWithRestAreNoHotLoop(t *testing.T) {
	withPod(t, 0, func(r *podRig) {
		r.run(func(context.Context, *reconcile.Request, *corev1.Pod) error { return nil }, reconcile.Options{})
		for n := range 60 {
			r.patch(fmt.Sprintf(`{"status":{"message":"%d"}}`, n), "status")
			r.sleep(time.Duration(n%2) * 2 * time.Second)
		}
		assert.Len(r, r.ran("a"), 61)
		assert.Empty(r, r.log())
	})
}

func TestRetrySeesTheOriginalObject(t *testing.T) {
	withPod(t, 0, func(r *podRig) {
		r.run(func(_ context.Context, _ *reconcile.Request, p *corev1.Pod) error {
			assert.Empty(r, p.Spec.NodeName)
			p.Spec.NodeName = "edited"
			return errBoom
		}, reconcile.Options{})
		r.sleep(15 * time.Millisecond)
		assert.Len(r, r.ran("a"), 2)
	})
}

func TestLoopOfUnconditionalPatchesIsSlowed(t *testing.T) {
	for _, result := range []error{nil, errFatal} {
		withPod(t, 0, func(r *podRig) {
			r.run(func(ctx context.Context, req *reconcile.Request, _ *corev1.Pod) error {
				time.Sleep(time.Millisecond)
				patch := fmt.Appendf(nil, `{"metadata":{"annotations":{"at":"%d"}}}`, time.Now().UnixNano())
				_, err := r.pods.Patch(ctx, req.Key, types.MergePatchType, patch, metav1.PatchOptions{})
				assert.NoError(r, err)
				return result
			}, reconcile.Options{})
			r.sleep(3500 * time.Millisecond)
			assert.Len(r, r.ran("a"), 24)
			assert.Contains(r, r.log(), "keeps triggering itself")
		})
	}
}

// Each change of the key's object then comes twice: from Changes, and from the tracked list.
func TestAKeyThatTracksItsOwnKindStillKnowsItsEchoes(t *testing.T) {
	stamp := func() []byte { return fmt.Appendf(nil, `{"status":{"message":"%d"}}`, time.Now().UnixNano()) }
	tracking := func(r *podRig, fn podFunc) {
		r.run(func(ctx context.Context, req *reconcile.Request, p *corev1.Pod) error {
			time.Sleep(time.Millisecond)
			_, err := r.pods.Track(ctx).List("ns", nil)
			assert.NoError(r, err)
			return fn(ctx, req, p)
		}, reconcile.Options{})
		r.sleep(3500 * time.Millisecond)
	}
	withPod(t, 0, func(r *podRig) {
		tracking(r, func(ctx context.Context, _ *reconcile.Request, p *corev1.Pod) error {
			assert.NoError(r, r.stamp(ctx, p))
			return errFatal
		})
		assert.Len(r, r.ran("a"), 1)
	})
	withPod(t, 0, func(r *podRig) {
		tracking(r, func(context.Context, *reconcile.Request, *corev1.Pod) error {
			r.patch(string(stamp()), "status")
			return nil
		})
		assert.Less(r, len(r.ran("a")), 30)
	})
}

func TestAPatchThatChangesNothingDoesNotHideSomeoneElsesStatus(t *testing.T) {
	withPod(t, 100*time.Millisecond, func(r *podRig) {
		r.run(func(ctx context.Context, req *reconcile.Request, p *corev1.Pod) error {
			if p.Status.Message == "" {
				r.patch(`{"status":{"message":"theirs"}}`, "status")
			}
			_, err := r.pods.Patch(ctx, req.Key, types.MergePatchType, []byte(`{"metadata":{}}`), metav1.PatchOptions{})
			assert.NoError(r, err)
			return errFatal
		}, reconcile.Options{})
		r.sleep(time.Minute)
		assert.Len(r, r.ran("a"), 2)
	})
}

func TestAJSONPatchThatNamesItsVersionIsACertainEcho(t *testing.T) {
	withPod(t, 0, func(r *podRig) {
		r.run(func(ctx context.Context, req *reconcile.Request, p *corev1.Pod) error {
			patch := fmt.Appendf(nil, `[{"op":"replace","path":"/metadata/resourceVersion","value":%[1]q},{"op":"add","path":"/metadata/labels","value":{"at":%[1]q}}]`, p.ResourceVersion)
			_, err := r.pods.Patch(ctx, req.Key, types.JSONPatchType, patch, metav1.PatchOptions{})
			assert.NoError(r, err)
			return errFatal
		}, reconcile.Options{})
		r.sleep(time.Minute)
		assert.Len(r, r.ran("a"), 1)
	})
}
