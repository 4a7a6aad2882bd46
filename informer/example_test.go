package informer_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
)

// Pods run again whenever a Secret that they mount changes.
func ExampleInformer_Map() {
	kube := fake.NewClientset(
		&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "tls"}},
		&corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"},
			Spec: corev1.PodSpec{Volumes: []corev1.Volume{
				{VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: "tls"}}},
			}},
		},
	)
	pods := informer.New(kube.CoreV1().Pods, informer.Options{})
	secrets := informer.New(kube.CoreV1().Secrets, informer.Options{})

	bySecret := pods.NewIndex(func(pod *corev1.Pod) (secrets []string) {
		for _, volume := range pod.Spec.Volumes {
			if volume.Secret != nil {
				secrets = append(secrets, pod.Namespace+"/"+volume.Secret.SecretName)
			}
		}
		return secrets
	})
	mounters := secrets.Map(func(_ context.Context, secret *corev1.Secret) (keys []informer.Key, _ error) {
		found, err := bySecret.List(secret.Namespace + "/" + secret.Name)
		for _, pod := range found {
			keys = append(keys, informer.Key{Namespace: pod.Namespace, Name: pod.Name})
		}
		return keys, err
	})

	runOnce(mounters, pods, secrets)
	// Output: run shop/web
}

// A Pod runs again when the Secret that it read appears, although no source names Secrets.
func ExampleInformer_Track() {
	kube := fake.NewClientset(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}})
	pods := informer.New(kube.CoreV1().Pods, informer.Options{})
	secrets := informer.New(kube.CoreV1().Secrets, informer.Options{})
	ctx, stop := context.WithTimeout(context.Background(), time.Minute)
	defer stop()

	c, err := reconcile.New("example", func(ctx context.Context, req *reconcile.Request) error {
		_, err := secrets.Track(ctx).Get(informer.Key{Namespace: req.Key.Namespace, Name: "tls"})
		fmt.Println("run", req.Key, "- has its Secret:", err == nil)
		if apierrors.IsNotFound(err) {
			tls := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "tls"}}
			_, err = kube.CoreV1().Secrets("shop").Create(ctx, tls, metav1.CreateOptions{}) // someone supplies it
			return err
		}
		stop()
		return err
	}, reconcile.Options{Sources: []informer.Source{pods.Changes()}})
	if err == nil {
		err = reconcile.Run(ctx, pods, secrets, c)
	}
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// run shop/web - has its Secret: false
	// run shop/web - has its Secret: true
}

// A program that has an informer factory keeps it and its listers, and gives one
// controller Setpoint's queue and loop.
func ExampleFromSharedInformer() {
	kube := fake.NewClientset(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}})
	ctx, stop := context.WithTimeout(context.Background(), time.Minute)
	defer stop()

	factory := informers.NewSharedInformerFactory(kube, 0)
	pods := factory.Core().V1().Pods()
	c, err := reconcile.New("pods", func(_ context.Context, req *reconcile.Request) error {
		pod, err := pods.Lister().Pods(req.Key.Namespace).Get(req.Key.Name)
		if apierrors.IsNotFound(err) {
			return nil
		} else if err != nil {
			return err
		}
		fmt.Println("run", pod.Name)
		stop()
		return nil
	}, reconcile.Options{Sources: []informer.Source{informer.FromSharedInformer(pods.Informer(), nil)}})
	if err != nil {
		log.Fatal(err)
	}
	factory.Start(ctx.Done())
	defer factory.Shutdown()
	if err := c.Run(ctx); err != nil {
		log.Fatal(err)
	}
	// Output: run web
}

// An inventory outside the cluster knows which machines need attention. Each
// record names the object that stands for the machine.
func ExamplePoll() {
	inventory := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `[{"team": "shop", "host": "db-1", "healthy": true}, {"team": "shop", "host": "db-2", "healthy": false}]`)
	}))
	defer inventory.Close()

	unhealthy := func(ctx context.Context) (keys []informer.Key, _ error) {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, inventory.URL, nil)
		if err != nil {
			return nil, err
		}
		resp, err := inventory.Client().Do(req)
		if err != nil {
			return nil, err
		}
		defer resp.Body.Close()
		if resp.StatusCode != http.StatusOK {
			return nil, fmt.Errorf("inventory answered %s", resp.Status)
		}
		var machines []struct {
			Team, Host string
			Healthy    bool
		}
		if err := json.NewDecoder(resp.Body).Decode(&machines); err != nil {
			return nil, err
		}
		for _, m := range machines {
			if !m.Healthy {
				keys = append(keys, informer.Key{Namespace: m.Team, Name: m.Host})
			}
		}
		return keys, nil
	}
	source := informer.Poll(time.Minute, unhealthy, informer.PollOptions{Name: "inventory"})

	runOnce(source)
	// Output: run shop/db-2
}

// runOnce runs a controller that prints its first key and stops.
func runOnce(source informer.Source, caches ...reconcile.Runner) {
	ctx, stop := context.WithTimeout(context.Background(), time.Minute)
	defer stop()
	c, err := reconcile.New("example", func(_ context.Context, req *reconcile.Request) error {
		fmt.Println("run", req.Key)
		stop()
		return nil
	}, reconcile.Options{Sources: []informer.Source{source}})
	if err == nil {
		err = reconcile.Run(ctx, append(caches, c)...)
	}
	if err != nil {
		log.Fatal(err)
	}
}
