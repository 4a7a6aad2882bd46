package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/bench/cachecmd/session"
)

const (
	labelsPods  = 50_000
	labelsGroup = 10  // Pods with one value of the label
	labelsKeys  = 500 // each is named after one value, and lists its Pods
	labelsTimed = 100 // events, one at a time
	groupLabel  = "group"
)

// Small Pods in one namespace, from a replay. The peer is measured as it is usually written, and
// with a field index that its author has added for the label.
var _ = register("labels", 7, func(ctx context.Context, t *table) error {
	dir, err := os.MkdirTemp("", "setpoint-bench-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	next := -1
	r, err := newReplay(dir, session.Pods, times(labelsPods, func() *corev1.Pod { next++; return labelledPod(next, next+1) }), blankPod)
	if err != nil {
		return err
	}
	defer r.server.Close()
	contender := func(controller labelsController, firstRuns int) func() ([]float64, error) {
		return func() ([]float64, error) { return timeLabels(ctx, r, controller, firstRuns) }
	}
	m, err := mediansOfEach(3, contender(labelsOurs, labelsKeys), contender(labelsPeer(false), 1), contender(labelsPeer(true), 1))
	if err != nil {
		return err
	}
	for figure, r := range []row{
		{Work: fmt.Sprintf("A list by label, %d of %s Pods", labelsGroup, digits(labelsPods)), Target: timesBetter(20)},
		{Work: fmt.Sprintf("An event that wakes one of %d keys with such a list, and its run", labelsKeys), Target: timesBetter(10)},
	} {
		r.Unit, r.Ours, r.Peer, r.Theirs = seconds, m[0][figure], wholePeer+", MatchingLabels", m[1][figure]
		t.add(r)
		r.Peer, r.Theirs, r.Target = wholePeer+", a field index for the label", m[2][figure], nil
		t.add(r)
	}
	return nil
})

func groupName(number int) string { return "group-" + strconv.Itoa(number) }

func labelledPod(number, version int) *corev1.Pod {
	name := "pod-" + strconv.Itoa(number)
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: metav1.NamespaceDefault, Name: name, UID: types.UID(name), ResourceVersion: strconv.Itoa(version),
			Labels: map[string]string{"app": "web", groupLabel: groupName(number / labelsGroup)},
		},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "web", Image: "registry.example/web:v1"}}},
	}
}

// A labelsController runs a key when one of the key's Pods changes, until ctx ends.
// A run lists those Pods, and passes the outcome to ran.
type labelsController func(ctx context.Context, config *rest.Config, ran func(listing)) error

// A listing is one run's list.
type listing struct {
	took time.Duration
	pods int
	err  error
}

// timeLabels returns the mean seconds of a list, and those from an event to the end of its run's list.
// It begins when the controller has made the runs of its start.
func timeLabels(ctx context.Context, r *replay, controller labelsController, firstRuns int) (figures []float64, _ error) {
	ctx, stop := context.WithTimeout(ctx, 5*time.Minute)
	defer stop()
	group, ctx := errgroup.WithContext(ctx)
	listings := make(chan listing, labelsKeys)
	next := func() (l listing) {
		select {
		case <-ctx.Done():
			l.err = ctx.Err()
		case l = <-listings:
		}
		if l.err == nil && l.pods != labelsGroup {
			l.err = fmt.Errorf("a list found %d Pods, not %d", l.pods, labelsGroup)
		}
		return l
	}
	group.Go(func() error {
		return controller(ctx, &rest.Config{Host: r.server.URL}, func(l listing) { listings <- l })
	})
	group.Go(func() error {
		defer stop()
		for range firstRuns {
			if err := next().err; err != nil {
				return err
			}
		}
		var lists, events time.Duration
		for n := range labelsTimed {
			pod := labelledPod(n*labelsGroup, replayVersion+n+1)
			pod.Status.Phase = corev1.PodRunning
			event, err := r.encode(watch.Modified, pod)
			start := time.Now()
			r.send(event)
			l := next()
			if err := errors.Join(err, l.err); err != nil {
				return err
			}
			lists, events = lists+l.took, events+time.Since(start)
		}
		figures = []float64{lists.Seconds() / labelsTimed, events.Seconds() / labelsTimed}
		return nil
	})
	err := group.Wait()
	return figures, err
}
