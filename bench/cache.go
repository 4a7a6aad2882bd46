package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"os"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/setpoint/setpoint/bench/cachecmd/session"
	"github.com/setpoint/setpoint/internal/test/cluster"
)

// What a large cache costs, in processes of their own that list from a replay. Memory
// hardly varies between runs, so most figures have one round.
var _ = register("cache", 22, cacheArea(cacheWorkloads, cacheOnlyChildren, cacheCertificates, cacheSecrets))

const (
	cacheReplayed    = 50_000
	cacheSecretCount = 10_000
	cacheSecretSize  = 4096
	cacheUpdates     = 20_000
	cacheBusyPods    = 200
)

// cacheObjects is usual, or what SETPOINT_OBJECTS says.
func cacheObjects(usual int) int {
	if n, err := strconv.Atoi(os.Getenv("SETPOINT_OBJECTS")); err == nil {
		return n
	}
	return usual
}

// cacheRows adds rows to the table. dir holds the contenders.
type cacheRows func(ctx context.Context, dir string, t *table) error

func cacheArea(parts ...cacheRows) func(context.Context, *table) error {
	return func(ctx context.Context, t *table) error {
		dir, err := buildContenders(ctx, "./cachecmd/...")
		if err != nil {
			return err
		}
		for n := 0; err == nil && n < len(parts); n++ {
			err = parts[n](ctx, dir, t)
		}
		return errors.Join(err, os.RemoveAll(dir))
	}
}

// costsAtMost wants our figure to be at most n times the peer's.
func costsAtMost(n float64) target {
	return func(r row) (string, bool) { return fmt.Sprintf("≤ %g × the peer's", n), r.Ours <= n*r.Theirs }
}

// A comparison is the figures of one of our contenders and of the peer, on the same objects.
type comparison struct {
	t           *table
	work        string
	ours, tuned []float64
}

func (c comparison) add(figure int, goal target, headline string) {
	what := [...]string{
		cacheStartCPU: "CPU to start", cacheHeap: "heap", cachePeak: "peak RSS through start and relist",
		cacheUpdate: "CPU of an update event and its run", cacheGet: "CPU of a Get", cacheList: "CPU of a cold index List of 10",
		cacheSelect: "CPU of a List of 10 by namespace and label", cacheBusyUpdate: "CPU of an event of a Pod that keeps changing, and its run",
	}
	u := seconds
	if figure == cacheHeap || figure == cachePeak {
		u = byteSize
	}
	c.t.add(row{Work: c.work + ": " + what[figure], Unit: u, Ours: c.ours[figure], Peer: cachePeer, Theirs: c.tuned[figure], Target: goal, Headline: headline})
}

func blankPod(meta metav1.ObjectMeta) runtime.Object { return &corev1.Pod{ObjectMeta: meta} }

func cacheWorkloads(ctx context.Context, dir string, t *table) error {
	c, count := cluster.New(1), cacheObjects(cacheReplayed)
	var busy []*corev1.Pod
	var updateErr error
	updates := map[int][][]byte{}
	flap := func(figure int, pod *corev1.Pod) *corev1.Pod {
		pod = c.Flap(pod)
		event, err := protobufEvent(watch.Modified, pod)
		updates[figure], updateErr = append(updates[figure], event), errors.Join(updateErr, err)
		return pod
	}
	r, err := newReplay(dir, session.Pods, func(yield func(*corev1.Pod) bool) {
		for pod := range c.Pods(count, 10) {
			if len(updates[cacheUpdate]) < cacheUpdates {
				if changed := flap(cacheUpdate, pod); len(updates[cacheUpdate])%10 == 1 && len(busy) < cacheBusyPods {
					busy = append(busy, changed)
				}
			}
			if !yield(pod) {
				return
			}
		}
	}, blankPod)
	if err != nil {
		return err
	}
	defer r.server.Close()
	// In a cluster, one event seldom follows a sibling's.
	once := updates[cacheUpdate]
	rand.New(rand.NewPCG(1, 1)).Shuffle(len(once), func(a, b int) { once[a], once[b] = once[b], once[a] })
	for n := range cacheUpdates {
		busy[n%len(busy)] = flap(cacheBusyUpdate, busy[n%len(busy)])
	}
	on := r.target()
	on.update = func(figure int) int { r.send(updates[figure]...); return len(updates[figure]) }
	m, err := mediansOfEach(1, cacheRun(ctx, dir, cacheCompact, on, cacheBusyUpdate), cacheRun(ctx, dir, cacheTuned, on, cacheBusyUpdate), cacheRun(ctx, dir, cachePlain, on, cachePeak))
	if err = errors.Join(err, updateErr); err != nil {
		return err
	}
	pods := digits(float64(count)) + " Pods"
	packed := comparison{t, pods + ", 10 a workload, compact", m[0], m[1]}
	packed.add(cacheHeap, timesBetter(10), "Heap of "+pods+", compact store")
	packed.add(cachePeak, timesBetter(8), "Their peak memory through a relist")
	packed.add(cacheStartCPU, timesBetter(1.2), "")
	packed.add(cacheGet, timesBetter(1.2), "")
	packed.add(cacheList, costsAtMost(1.7), "")
	packed.add(cacheSelect, nil, "")
	packed.add(cacheUpdate, costsAtMost(2.5), "")
	packed.add(cacheBusyUpdate, timesBetter(0.9), "")
	plain := comparison{t, pods + ", plain store without managedFields", m[2], m[1]}
	plain.add(cacheHeap, nil, "")
	plain.add(cachePeak, timesBetter(1.5), "")
	return nil
}

// compareOnce runs the compact store and the peer.
func compareOnce(ctx context.Context, dir string, t *table, work string, on cacheTarget, last int) (comparison, error) {
	m, err := mediansOfEach(1, cacheRun(ctx, dir, cacheCompact, on, last), cacheRun(ctx, dir, cacheTuned, on, last))
	if err != nil {
		return comparison{}, err
	}
	return comparison{t, digits(float64(on.objects)) + " " + work + ", compact", m[0], m[1]}, nil
}

func cacheOnlyChildren(ctx context.Context, dir string, t *table) error {
	r, err := newReplay(dir, session.Pods, cluster.New(2).Pods(cacheObjects(cacheReplayed), 1), blankPod)
	if err != nil {
		return err
	}
	defer r.server.Close()
	c, err := compareOnce(ctx, dir, t, "Pods with no siblings", r.target(), cachePeak)
	if err == nil {
		c.add(cacheHeap, timesBetter(4), "Heap of Pods with no siblings, compact store")
		c.add(cachePeak, timesBetter(4), "")
		c.add(cacheStartCPU, nil, "")
	}
	return err
}

func cacheCertificates(ctx context.Context, dir string, t *table) error {
	r, err := newReplay(dir, session.Certificates, times(cacheObjects(cacheReplayed), cluster.New(3).Certificate), func(meta metav1.ObjectMeta) runtime.Object {
		return &cluster.Certificate{TypeMeta: metav1.TypeMeta{APIVersion: cluster.Certificates.GroupVersion().String(), Kind: "Certificate"}, ObjectMeta: meta}
	})
	if err != nil {
		return err
	}
	defer r.server.Close()
	on := r.target()
	typed, err := compareOnce(ctx, dir, t, "custom resources", on, cachePeak)
	if err != nil {
		return err
	}
	typed.add(cacheHeap, timesBetter(5), "")
	typed.add(cachePeak, timesBetter(5), "")

	r.objects = r.objects[:len(r.objects)/5] // JSON is slow to decode, and these rows need no more
	on = r.target()
	m, err := mediansOfEach(3, cacheRun(ctx, dir, cachePlain, on, cacheStartCPU), cacheRun(ctx, dir, cacheTuned, on, cacheStartCPU))
	if err != nil {
		return err
	}
	comparison{t, digits(float64(on.objects)) + " custom resources, plain store", m[0], m[1]}.add(cacheStartCPU, timesBetter(2), "")
	on.kind = session.Unstructured
	untyped, err := compareOnce(ctx, dir, t, "unstructured custom resources", on, cacheHeap)
	if err == nil {
		untyped.add(cacheHeap, timesBetter(5), "")
	}
	return err
}

func cacheSecrets(ctx context.Context, dir string, t *table) error {
	c := cluster.New(4)
	r, err := newReplay(dir, session.Secrets, times(cacheSecretCount, func() *corev1.Secret { return c.Secret(cacheSecretSize) }),
		func(meta metav1.ObjectMeta) runtime.Object { return &corev1.Secret{ObjectMeta: meta} })
	if err != nil {
		return err
	}
	defer r.server.Close()
	secrets, err := compareOnce(ctx, dir, t, "Secrets of 4 KiB of random bytes", r.target(), cachePeak)
	if err == nil {
		secrets.add(cacheHeap, costsAtMost(1.05), "Heap of random Secrets, compact store")
		secrets.add(cachePeak, costsAtMost(1.05), "")
	}
	return err
}

// times yields count results of next.
func times[T any](count int, next func() T) iter.Seq[T] {
	return func(yield func(T) bool) {
		for n := 0; n < count && yield(next()); n++ {
		}
	}
}
