package status_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/status"
)

// A load balancer's controller reports a Service that it cannot serve.
func ExampleKeep() {
	kube := fake.NewClientset(&corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}})

	services := informer.New(kube.CoreV1().Services, informer.Options{})
	balance := status.Keep(services, status.Options[*corev1.Service]{}, func(_ context.Context, _ *reconcile.Request, s *corev1.Service) error {
		if len(s.Spec.Ports) == 0 {
			return reconcile.Fatal(status.Reason("NoPorts", errors.New("spec.ports is empty")))
		}
		s.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{Hostname: s.Name + ".example"}}
		return nil
	})

	runOnce(kube, services, balance)
	// Output:
	// Ready False NoPorts spec.ports is empty
	// Stalled True NoPorts spec.ports is empty
}

// A load balancer's controller works in two steps, and shows each in a condition of its own.
func ExampleCondition() {
	kube := fake.NewClientset(&corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}})
	reserveAddress := func(*corev1.Service) error { return errors.New("account 1234 is over its limit") }
	addRoute := func(*corev1.Service) error { return nil }

	services := informer.New(kube.CoreV1().Services, informer.Options{})
	opts := status.Options[*corev1.Service]{
		Types:  []string{"Addressed", "Routed"},
		Paused: func(s *corev1.Service) bool { return s.Annotations["balancer.example/paused"] == "true" },
	}
	balance := status.Keep(services, opts, func(ctx context.Context, _ *reconcile.Request, s *corev1.Service) error {
		err := status.Public("no address is free", reserveAddress(s))
		if err := status.Condition(ctx, "Addressed", err); err != nil {
			return err
		}
		status.Ready(ctx, "Balancing", "traffic reaches the Service")
		return status.Condition(ctx, "Routed", addRoute(s))
	})

	runOnce(kube, services, balance)
	// Output:
	// Ready False Retrying no address is free
	// Reconciling True Retrying no address is free
	// Addressed False Retrying no address is free
	// Routed Unknown NotReached the last run did not reach this step
}

// A controller chooses a host name, and stores it before anything outside gets that name.
func ExampleSave() {
	kube := fake.NewClientset(&corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}})
	ensureBalancer := func(hostname string) error { return nil }

	services := informer.New(kube.CoreV1().Services, informer.Options{})
	balance := status.Keep(services, status.Options[*corev1.Service]{}, func(ctx context.Context, _ *reconcile.Request, s *corev1.Service) error {
		balancer := &s.Status.LoadBalancer
		if len(balancer.Ingress) == 0 {
			balancer.Ingress = []corev1.LoadBalancerIngress{{Hostname: rand.String(8) + ".example"}}
		}
		if err := status.Save(ctx); err != nil { // it writes only what is not stored yet
			return err
		}
		return ensureBalancer(balancer.Ingress[0].Hostname)
	})

	runOnce(kube, services, balance)
	// Output:
	// Ready True Reconciled
}

// runOnce runs a controller until its first run has ended, and prints the Service's conditions.
func runOnce(kube *fake.Clientset, services *informer.Informer[*corev1.Service], balance func(context.Context, *reconcile.Request, *corev1.Service) error) {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	c, err := reconcile.New("balancer", reconcile.For(services, balance), reconcile.Options{
		Sources: []informer.Source{services.Changes()},
		OnRun:   func(reconcile.Result) { stop() },
	})
	if err == nil {
		err = reconcile.Run(ctx, services, c)
	}
	if err != nil {
		log.Fatal(err)
	}

	s, err := kube.CoreV1().Services("shop").Get(context.Background(), "web", metav1.GetOptions{})
	if err != nil {
		log.Fatal(err)
	}
	for _, c := range s.Status.Conditions {
		fmt.Println(c.Type, c.Status, c.Reason, c.Message)
	}
}
