package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/internal/test/controlplane"
)

const (
	childrenCount = 2000
	childrenDelay = 5 * time.Millisecond
)

// One ConfigMap owns a Secret for each of its keys. The server is a real one, and each write is
// delayed on its way there, as by a network and a disk.
var _ = register("children", 6, func(ctx context.Context, t *table) error {
	cp, err := controlplane.Start(ctx, controlplane.Options{})
	if err != nil {
		return err
	}
	defer func() { _ = cp.Stop() }()
	contender := func(controller childrenController) func() (float64, error) {
		return func() (float64, error) { return timeChildren(ctx, cp.Config(), controller) }
	}
	m, err := medians(1, contender(childrenOurs), contender(childrenPeer))
	if err != nil {
		return err
	}
	t.add(row{
		Work: fmt.Sprintf("One owner creates %s children, with %v added to each write", digits(childrenCount), childrenDelay), Unit: seconds,
		Ours: m[0], Peer: carefulPeer + " in a loop", Theirs: m[1], Target: timesBetter(4), Headline: "One owner creates " + digits(childrenCount) + " children",
	})
	return nil
})

// A childrenController keeps the Secrets of one namespace until ctx ends. In each run, it calls
// timed with the function that writes them.
type childrenController func(ctx context.Context, config *rest.Config, namespace string, timed func(func() error)) error

// timeChildren returns the seconds that a controller's first run takes.
func timeChildren(ctx context.Context, config *rest.Config, controller childrenController) (float64, error) {
	kube, err := kubernetes.NewForConfig(config)
	if err != nil {
		return 0, err
	}
	namespace, err := kube.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "children-"}}, metav1.CreateOptions{})
	if err != nil {
		return 0, err
	}
	owner := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "owner"}, Data: map[string]string{}}
	for n := range childrenCount {
		owner.Data[strconv.Itoa(n)] = "value"
	}
	if _, err := kube.CoreV1().ConfigMaps(namespace.Name).Create(ctx, owner, metav1.CreateOptions{}); err != nil {
		return 0, err
	}

	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return slowWrites{next} })
	running, stop := context.WithTimeout(ctx, 5*time.Minute)
	defer stop()
	var first sync.Once
	var elapsed time.Duration
	var errWrite error
	err = controller(running, config, namespace.Name, func(write func() error) {
		first.Do(func() {
			start := time.Now()
			errWrite = write()
			elapsed = time.Since(start)
			stop()
		})
	})
	if err := errors.Join(err, errWrite); err != nil {
		return 0, err
	}
	secrets, err := kube.CoreV1().Secrets(namespace.Name).List(ctx, metav1.ListOptions{})
	if err == nil && len(secrets.Items) != childrenCount {
		err = fmt.Errorf("%d of %d children exist", len(secrets.Items), childrenCount)
	}
	return elapsed.Seconds(), err
}

type slowWrites struct{ next http.RoundTripper }

func (s slowWrites) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Method != http.MethodGet {
		time.Sleep(childrenDelay)
	}
	return s.next.RoundTrip(r)
}
