package main

import (
	"context"
	"errors"
	"iter"
	"strconv"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/setpoint/setpoint/bench/cachecmd/session"
	"github.com/setpoint/setpoint/internal/test/cluster"
	"github.com/setpoint/setpoint/internal/test/controlplane"
)

// The same contenders on a real API server, which also writes the managedFields. Most of
// this area's time goes to filling it.
var _ = register("cache-real", 23, cacheArea(cacheReal))

func cacheReal(ctx context.Context, dir string, t *table) (err error) {
	cp, err := controlplane.Start(ctx, controlplane.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cp.Stop()) }()
	config := cp.Config()
	config.ContentType = runtime.ContentTypeProtobuf
	core, err := corev1client.NewForConfig(config)
	if err != nil {
		return err
	}
	c := cluster.New(5)
	for _, name := range c.Namespaces {
		if _, err := core.Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{}); err != nil {
			return err
		}
	}
	return cacheRealPods(ctx, dir, t, cp, core, c)
}

func cacheRealPods(ctx context.Context, dir string, t *table, cp *controlplane.ControlPlane, core corev1client.CoreV1Interface, c *cluster.Cluster) error {
	count := cacheObjects(15_000)
	err := loadAll(ctx, c.Pods(count, 10), func(ctx context.Context, pod *corev1.Pod) error {
		_, err := cluster.Load(ctx, core.Pods(pod.Namespace), pod)
		return err
	})
	if err != nil {
		return err
	}
	markers := core.Pods(metav1.NamespaceDefault)
	on := cacheTarget{
		kubeconfig: cp.Kubeconfig(), kind: session.Pods, objects: count,
		mark: func(ctx context.Context, number int) error {
			_, err := markers.Create(ctx, &corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{Name: session.MarkerPrefix + strconv.Itoa(number)},
				Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "marker", Image: "none"}}},
			}, metav1.CreateOptions{})
			return err
		},
		unmark: func(ctx context.Context) error {
			return markers.DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{})
		},
	}
	m, err := mediansOfEach(1,
		cacheRun(ctx, dir, cacheTuned, on, cacheSelect), cacheRun(ctx, dir, cachePacked, on, cacheSelect), cacheRun(ctx, dir, cacheCompact, on, cachePeak))
	if err != nil {
		return err
	}
	pods := digits(float64(count)) + " Pods, 10 a workload, "
	ours := comparison{t, pods + "compact", m[2], m[0]}
	ours.add(cacheHeap, timesBetter(8), "")
	ours.add(cachePeak, nil, "") // with so few, the program's own 20 MB are a large part
	ours.add(cacheStartCPU, timesBetter(1.2), "")

	// The peer itself, with the one line that gives it crcache.
	packed := comparison{t, pods + "the peer with crcache", m[1], m[0]}
	packed.add(cacheHeap, timesBetter(10), "Heap of controller-runtime with crcache")
	packed.add(cachePeak, timesBetter(4), "")
	packed.add(cacheStartCPU, costsAtMost(1.2), "")
	for _, read := range []int{cacheGet, cacheList, cacheSelect} {
		packed.add(read, costsAtMost(1), "")
	}
	on.noStreaming = true
	m, err = mediansOfEach(1, cacheRun(ctx, dir, cacheTuned, on, cachePeak), cacheRun(ctx, dir, cachePacked, on, cachePeak))
	if err == nil {
		paged := comparison{t, packed.work + ", no streaming lists", m[1], m[0]}
		paged.add(cachePeak, timesBetter(4), "")
		paged.add(cacheStartCPU, costsAtMost(1.2), "")
	}
	return err
}

// loadAll calls load for every object, several at a time, until one fails.
func loadAll[T any](ctx context.Context, objects iter.Seq[T], load func(context.Context, T) error) error {
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(32)
	for obj := range objects {
		if groupCtx.Err() != nil {
			break
		}
		group.Go(func() error { return load(groupCtx, obj) })
	}
	return errors.Join(group.Wait(), ctx.Err())
}
