package reconcile_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
)

// trackRig is a rig whose key "reader" reads Pods that are no source.
type trackRig struct {
	*rig
	kube    *fake.Clientset
	pods    *informer.Informer[*corev1.Pod]
	counted int
}

func withTracking(t *testing.T, test func(*trackRig)) {
	onDefaultQueue(t, func(r *rig) {
		kube := fake.NewSimpleClientset()
		test(&trackRig{rig: r, kube: kube, pods: informer.New(kube.CoreV1().Pods, informer.Options{})})
	})
}

func (r *trackRig) read(opts reconcile.Options, read func(context.Context) error) {
	r.start(func(ctx context.Context, _ *reconcile.Request) error { return read(ctx) }, opts, r.pods)
	r.trigger("reader")
	r.woken()
}

// woken returns how often the reader has run since the last call.
func (r *trackRig) woken() int {
	before := r.counted
	r.counted = len(r.ran("reader"))
	return r.counted - before
}

// put creates or replaces a Pod, and returns how often that made the reader run.
func (r *trackRig) put(name string, podLabels labels.Set) int {
	p := pod(name)
	p.Labels, p.Status.Message = podLabels, fmt.Sprint(len(r.kube.Actions()))
	if _, err := r.kube.CoreV1().Pods("ns").Update(r.Context(), p, metav1.UpdateOptions{}); err != nil {
		_, err = r.kube.CoreV1().Pods("ns").Create(r.Context(), p, metav1.CreateOptions{})
		require.NoError(r, err)
	}
	return r.woken()
}

func (r *trackRig) remove(name string) int {
	require.NoError(r, r.kube.CoreV1().Pods("ns").Delete(r.Context(), name, metav1.DeleteOptions{}))
	return r.woken()
}

func TestATrackedGetWakesWhenItsObjectAppearsChangesOrGoes(t *testing.T) {
	withTracking(t, func(r *trackRig) {
		r.read(reconcile.Options{}, func(ctx context.Context) error {
			_, _ = r.pods.Track(ctx).Get(key("system:wanted"))
			return nil
		})
		assert.Equal(r, []int{0, 1, 1, 1}, []int{r.put("other", nil), r.put("system:wanted", nil), r.put("system:wanted", nil), r.remove("system:wanted")})
		_, text := get(reconcile.Explain(r.Controller), "namespace=ns&name=reader")
		assert.Regexp(r, `tracking +Pod ns/system:wanted`, text)
	})
}

func TestExplainNamesATrackedCacheAndAnIndexButNoIndexValue(t *testing.T) {
	withTracking(t, func(r *trackRig) {
		byOwner := r.pods.NewIndex(func(p *corev1.Pod) []string { return []string{p.Labels["owner"]} })
		r.read(reconcile.Options{}, func(ctx context.Context) error {
			_, _ = r.pods.Track(ctx).Get(key("absent"))
			_, err := byOwner.Track(ctx).ListIn("ns", "alice")
			return err
		})
		r.put("web", labels.Set{"owner": "alice"})
		_, text := get(reconcile.Explain(r.Controller), "")
		assert.Regexp(r, `Pod +synced +1`, text)
		_, text = get(reconcile.Explain(r.Controller), "namespace=ns&name=reader")
		assert.Regexp(r, `tracking +Pod ns/absent \(missing\)\n +tracking +Pod in ns, by the index from tracking_test.go:\d+\n`, text)
		assert.NotContains(r, text, "alice")
	})
}

func TestATrackedListMatchesTheOldAndTheNewState(t *testing.T) {
	in, out := labels.Set{"app": "web", "tier": "1"}, labels.Set{"app": "db", "legacy": "yes"}
	for _, selector := range []string{"app=web", "app in (web,api),tier", "tier", "app!=db", "!legacy", "tier>0", "index"} {
		withTracking(t, func(r *trackRig) {
			byApp := r.pods.NewIndex(func(p *corev1.Pod) []string { return []string{p.Labels["app"]} })
			r.read(reconcile.Options{}, func(ctx context.Context) (err error) {
				parsed, _ := labels.Parse(selector)
				if selector == "index" {
					_, err = byApp.Track(ctx).List("web")
				} else {
					_, err = r.pods.Track(ctx).List("ns", parsed)
				}
				return err
			})
			assert.Equal(r, []int{0, 1, 1, 1, 0, 0}, []int{r.put("a", out), r.put("a", in), r.put("a", in), r.put("a", out), r.put("a", out), r.remove("a")}, selector)
		})
	}
}

func TestPredicatesJudgeEditsButNotMembership(t *testing.T) {
	withTracking(t, func(r *trackRig) {
		web := labels.Set{"app": "web"}
		r.read(reconcile.Options{}, func(ctx context.Context) error {
			_, err := r.pods.Track(ctx, func(_, _ *corev1.Pod) bool { return false }).List("", labels.SelectorFromSet(web))
			return err
		})
		assert.Equal(r, []int{1, 0, 1}, []int{r.put("a", web), r.put("a", web), r.put("a", nil)})
	})
}

func TestASuccessReplacesSubscriptionsAndAFailureAddsToThem(t *testing.T) {
	withTracking(t, func(r *trackRig) {
		name, result := "first", error(nil)
		r.read(reconcile.Options{}, func(ctx context.Context) error {
			if name != "" {
				_, _ = r.pods.Track(ctx).Get(key(name))
			}
			return result
		})
		name, result = "second", errFatal
		assert.Equal(r, []int{1, 1, 1}, []int{r.put("first", nil), r.put("first", nil), r.put("second", nil)})
		result = nil
		assert.Equal(r, []int{1, 0, 1}, []int{r.put("first", nil), r.put("first", nil), r.put("second", nil)})
		name = ""
		assert.Equal(r, []int{1, 0}, []int{r.put("second", nil), r.put("second", nil)})
	})
}

func TestATrackedReadWaitsForTheSyncOrSaysThatNobodyStartedIt(t *testing.T) {
	withTracking(t, func(r *trackRig) {
		r.kube.PrependWatchReactor("pods", func(clienttesting.Action) (bool, watch.Interface, error) {
			time.Sleep(10 * time.Second)
			return false, nil, nil
		})
		forgotten := informer.New(fake.NewSimpleClientset().CoreV1().Pods, informer.Options{})
		r.start(func(ctx context.Context, req *reconcile.Request) error {
			_, err := map[string]*informer.Informer[*corev1.Pod]{"slow": r.pods, "forgotten": forgotten}[req.Key.Name].Track(ctx).List("", nil)
			return reconcile.Fatal(err)
		}, reconcile.Options{}, r.pods)
		r.trigger("slow", "forgotten")
		r.sleep(time.Minute)
		require.NoError(r, r.ran("slow")[0].Err)
		assert.Equal(r, 10*time.Second, r.ran("slow")[0].Duration)
		require.ErrorContains(r, r.ran("forgotten")[0].Err, "never started")

		_, err := r.pods.Track(r.Context()).List("", nil)
		assert.NoError(r, err, "outside a run it just reads")
	})
}

func TestEchoesThroughATrackedReadEndNoFatalAndCanBeAHotLoop(t *testing.T) {
	for result, want := range map[error]int{errFatal: 1, nil: 21} {
		withPod(t, 0, func(r *podRig) {
			r.start(func(ctx context.Context, _ *reconcile.Request) error {
				p, err := r.pods.Track(ctx).Get(key("a"))
				assert.NoError(r, err)
				assert.NoError(r, r.stamp(ctx, p))
				return result
			}, reconcile.Options{}, r.pods)
			r.trigger("reader")
			r.sleep(500 * time.Millisecond)
			assert.Len(r, r.ran("reader"), want)
		})
	}
}

func TestATrackingKeyRunsAgainWhenTheGateReopens(t *testing.T) {
	withTracking(t, func(r *trackRig) {
		g := &gate{admits: all}
		r.read(reconcile.Options{Gate: g}, func(ctx context.Context) error {
			_, err := r.pods.Track(ctx).List("ns", nil)
			return err
		})
		g.close()
		assert.Zero(r, r.put("a", nil))
		g.open(all, all)
		assert.Equal(r, 1, r.woken())
		assert.Equal(r, 1, r.put("a", nil))
		r.sink.Add(informer.Trigger{Key: informer.Everything()})
		assert.Equal(r, 1, r.woken())
	})
}

func heapBytes() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestMemoryReturnsWhenKeysStopTracking(t *testing.T) {
	withTracking(t, func(r *trackRig) {
		reads := true
		r.start(func(ctx context.Context, req *reconcile.Request) error {
			if reads {
				_, _ = r.pods.Track(ctx).Get(req.Key)
				_, _ = r.pods.Track(ctx).List("ns", labels.SelectorFromSet(labels.Set{"owner": req.Key.Name}))
			}
			return nil
		}, reconcile.Options{}, r.pods)
		heapAfterAPass := func() int64 {
			for n := range 10_000 {
				r.sink.Add(informer.Trigger{Key: key(fmt.Sprint(n))})
			}
			r.sleep(time.Second)
			r.runs = nil
			return heapBytes()
		}
		before, tracking := heapBytes(), heapAfterAPass()
		reads = false
		assert.Less(r, heapAfterAPass()-before, (tracking-before)/10)
	})
}

func TestKeysWithNoObjectKeepOnlyABoundedNumberOfSubscriptions(t *testing.T) {
	const keys = 2500
	for _, posted := range []bool{false, true} {
		onDefaultQueue(t, func(r *rig) {
			kube := fake.NewSimpleClientset(pod("lasting"))
			pods, configs := informer.New(kube.CoreV1().Pods, informer.Options{}), informer.New(kube.CoreV1().ConfigMaps, informer.Options{})
			r.start(func(ctx context.Context, _ *reconcile.Request) error {
				_, _ = configs.Track(ctx).Get(key("settings"))
				return nil
			}, reconcile.Options{Sources: []informer.Source{pods.Changes()}}, pods, configs)
			require.NoError(r, r.sink.Offer(informer.Trigger{Key: key("lasting")}))
			for n := range keys {
				if name := strconv.Itoa(n); posted {
					require.NoError(r, r.sink.Offer(informer.Trigger{Key: key(name)}))
				} else {
					_, err := pods.Create(r.Context(), pod(name), metav1.CreateOptions{})
					require.NoError(r, errors.Join(err, pods.Delete(r.Context(), pod(name), metav1.DeleteOptions{})))
				}
				r.sleep(0)
			}
			r.mu.Lock()
			r.runs = nil
			r.mu.Unlock()

			_, err := configs.Create(r.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "settings"}}, metav1.CreateOptions{})
			require.NoError(r, err)
			assert.Len(r, r.ran("lasting"), 1)
			assert.Len(r, r.ran(strconv.Itoa(keys-1)), 1, "it may be waiting for that")
			assert.Equal(r, 1001, len(r.runs))
		})
	}
}

func TestATrackedCacheCountsInTheCheckWhileItIsReadAndRuns(t *testing.T) {
	withTracking(t, func(r *trackRig) {
		stream, reads := watch.NewRaceFreeFake(), true
		r.kube.PrependWatchReactor("pods", func(clienttesting.Action) (bool, watch.Interface, error) {
			if stream.IsStopped() {
				return true, nil, errors.New("connection refused")
			}
			return true, stream, nil
		})
		ctx, stopInformer := context.WithCancel(r.Context())
		defer stopInformer()
		go func() { _ = r.pods.Run(ctx) }()
		r.start(func(ctx context.Context, _ *reconcile.Request) error {
			if reads {
				_, _ = r.pods.Track(ctx).Get(key("wanted"))
			}
			return nil
		}, reconcile.Options{})
		run := func(read bool) {
			reads = read
			r.trigger("reader")
			r.sleep(time.Minute)
		}
		run(true)
		require.NoError(r, r.Check())

		stream.Stop()
		run(true)
		assert.ErrorContains(r, r.Check(), "connection refused")
		assert.Len(r, r.Stats().Caches, 1)
		run(false)
		assert.NoError(r, r.Check(), "no key reads it now")
		run(true)
		assert.Error(r, r.Check())

		stopInformer()
		r.sleep(time.Second)
		assert.NoError(r, r.Check(), "the program has ended it")
	})
}
