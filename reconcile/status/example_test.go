package status_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/status"
)

// A load balancer's controller reports a Service that it cannot serve.
func ExampleKeep() {
	kube := fake.NewClientset(&corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}})
	ctx, stop := context.WithCancel(context.Background())
	defer stop()

	services := informer.New(kube.CoreV1().Services, informer.Options{})
	balance := status.Keep(services, status.Options[*corev1.Service]{}, func(_ context.Context, _ *reconcile.Request, s *corev1.Service) error {
		if len(s.Spec.Ports) == 0 {
			return reconcile.Fatal(status.Reason("NoPorts", errors.New("spec.ports is empty")))
		}
		s.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{Hostname: s.Name + ".example"}}
		return nil
	})
	c, err := reconcile.New("balancer", reconcile.For(services, balance), reconcile.Options{
		Sources: []informer.Source{services.Changes()},
		OnRun:   func(reconcile.Result) { stop() }, // one run is enough here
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
	// Output:
	// Ready False NoPorts spec.ports is empty
	// Stalled True NoPorts spec.ports is empty
}
