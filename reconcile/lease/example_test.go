package lease_test

import (
	"context"
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/lease"
)

// runReplica is what every replica of a program runs.
func runReplica(ctx context.Context, config *rest.Config, mirror reconcile.Func) error {
	kube, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	configs := informer.New(kube.CoreV1().ConfigMaps, informer.Options{})
	gate, err := lease.New(config, lease.Options{
		Namespace:  "mirror-system",
		Name:       "mirror",
		Partitions: 16, // leave it out for leader election
		WaitFor:    configs.WaitForSync,
	})
	if err != nil {
		return err
	}
	c, err := reconcile.New("mirror", mirror, reconcile.Options{
		Sources: []informer.Source{configs.Changes()},
		Gate:    gate,
	})
	if err != nil {
		return err
	}
	return reconcile.Run(ctx, configs, gate, c) // stops c first, then releases the Leases
}

func ExampleNew() {
	config, err := rest.InClusterConfig()
	if err != nil {
		log.Fatal(err)
	}
	mirror := func(context.Context, *reconcile.Request) error { return nil }
	if err := runReplica(context.Background(), config, mirror); err != nil {
		log.Fatal(err)
	}
}

func ExampleNewForClient() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	kube := fake.NewClientset(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "web"}})
	configs := informer.New(kube.CoreV1().ConfigMaps, informer.Options{})
	gate, err := lease.NewForClient(kube.CoordinationV1(), lease.Options{Namespace: "mirror-system", Name: "mirror"})
	if err != nil {
		log.Fatal(err)
	}
	c, err := reconcile.New("mirror", func(_ context.Context, req *reconcile.Request) error {
		owned, total := gate.Partitions()
		fmt.Println(req.Key, "runs; owned:", owned, "of", total)
		stop()
		return nil
	}, reconcile.Options{Sources: []informer.Source{configs.Changes()}, Gate: gate})
	if err != nil {
		log.Fatal(err)
	}
	if err := reconcile.Run(ctx, configs, gate, c); err != nil {
		log.Fatal(err)
	}
	// Output: default/web runs; owned: [0] of 1
}
