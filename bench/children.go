package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/internal/test/controlplane"
)

const (
	childrenOwners  = 1000
	childrenEach    = 5
	childrenWorkers = 8
	// childrenSilence is how long a controller must make no request to count as at rest.
	childrenSilence = time.Second
)

// Each ConfigMap owns a Secret for each of its keys, on a real API server. The figures are
// counts, which hardly vary, so there is one round.
var _ = register("children", 25, func(ctx context.Context, t *table) error {
	cp, err := controlplane.Start(ctx, controlplane.Options{})
	if err != nil {
		return err
	}
	defer func() { _ = cp.Stop() }()
	contender := func(controller childrenController) func() ([]float64, error) {
		return func() ([]float64, error) { return childrenRequests(ctx, cp, controller) }
	}
	m, err := mediansOfEach(1, contender(childrenOurs), contender(childrenPeer))
	if err != nil {
		return err
	}
	add := func(what string, ours, theirs float64, goal target, headline string) {
		t.add(row{
			Work: fmt.Sprintf("%s owners with %d children: %s", digits(childrenOwners), childrenEach, what), Unit: countOf("requests"),
			Ours: ours, Peer: wholePeer + ", an apply in every run", Theirs: theirs, Target: goal, Headline: headline,
		})
	}
	ours, peer := m[0], m[1]
	add("launch to rest", ours[0], peer[0], nil, "")
	add("an edit of each owner that changes one child", ours[1], peer[1], nil, "")
	add("both", ours[0]+ours[1], peer[0]+peer[1], timesBetter(2), "Requests to keep owned children")
	return nil
})

// A childrenController keeps the Secrets of one namespace until ctx ends.
type childrenController func(ctx context.Context, config *rest.Config, namespace string) error

// childrenRequests returns a controller's requests from its launch to rest, and from an
// edit of each owner to rest.
func childrenRequests(ctx context.Context, cp *controlplane.ControlPlane, controller childrenController) (figures []float64, err error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
	defer cancel()
	kube, err := kubernetes.NewForConfig(cp.Config())
	if err != nil {
		return nil, err
	}
	namespace, err := kube.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "children-"}}, metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	configs, data := kube.CoreV1().ConfigMaps(namespace.Name), map[string]string{}
	for n := range childrenEach {
		data[strconv.Itoa(n)] = "first"
	}
	err = childrenForEachOwner(func(name string) error {
		_, err := configs.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: data}, metav1.CreateOptions{})
		return err
	})
	if err != nil {
		return nil, err
	}

	var requests atomic.Int64
	config := cp.Config()
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return childrenCounter{next, &requests} })
	running, stop := context.WithCancel(ctx)
	ended := make(chan error, 1)
	go func() { defer stop(); ended <- controller(running, config, namespace.Name) }()
	defer func() { stop(); err = errors.Join(err, <-ended) }()

	// awaitRest waits until the controller is silent and has done its work.
	awaitRest := func(edited int) error {
		for last := int64(-1); running.Err() == nil; time.Sleep(childrenSilence) {
			if now := requests.Load(); now != last {
				last = now
				continue
			}
			secrets, err := kube.CoreV1().Secrets(namespace.Name).List(ctx, metav1.ListOptions{})
			if err != nil {
				return err
			}
			values := map[string]int{}
			for _, s := range secrets.Items {
				if metav1.GetControllerOf(&s) != nil {
					values[string(s.Data["value"])]++
				}
			}
			if values["first"] == childrenOwners*childrenEach-edited && values["second"] == edited && requests.Load() == last {
				figures = append(figures, float64(requests.Swap(0)))
				return nil
			}
		}
		return fmt.Errorf("the children did not come to rest: %w", running.Err())
	}
	if err := awaitRest(0); err != nil {
		return nil, err
	}
	err = childrenForEachOwner(func(name string) error {
		_, err := configs.Patch(ctx, name, types.MergePatchType, []byte(`{"data":{"0":"second"}}`), metav1.PatchOptions{})
		return err
	})
	if err == nil {
		err = awaitRest(childrenOwners)
	}
	return figures, err
}

func childrenForEachOwner(do func(name string) error) error {
	var group errgroup.Group
	group.SetLimit(childrenWorkers)
	for n := range childrenOwners {
		group.Go(func() error { return do("owner-" + strconv.Itoa(n)) })
	}
	return group.Wait()
}

type childrenCounter struct {
	next     http.RoundTripper
	requests *atomic.Int64
}

func (c childrenCounter) RoundTrip(r *http.Request) (*http.Response, error) {
	c.requests.Add(1)
	return c.next.RoundTrip(r)
}
