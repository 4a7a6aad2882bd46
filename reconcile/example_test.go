package reconcile_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
)

// A whole controller, on a stock fake clientset. It prints each ConfigMap's greeting.
func Example() {
	kube := fake.NewClientset(&corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"},
		Data:       map[string]string{"greeting": "hello"},
	})
	ctx, stop := context.WithTimeout(context.Background(), time.Minute)
	defer stop()

	configs := informer.New(kube.CoreV1().ConfigMaps, informer.Options{})
	greet := func(_ context.Context, req *reconcile.Request, cm *corev1.ConfigMap) error {
		fmt.Printf("%s: %s\n", req.Key, cm.Data["greeting"])
		stop() // a real controller goes on until a signal
		return nil
	}
	c, err := reconcile.New("greet", reconcile.For(configs, greet), reconcile.Options{
		Sources: []informer.Source{configs.Changes()},
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := reconcile.Run(ctx, configs, c); err != nil {
		log.Fatal(err)
	}
	// Output: shop/web: hello
}

func ExampleIsFatal() {
	invalid := reconcile.Fatal(errors.New("replicas is negative"))
	fmt.Println(reconcile.IsFatal(fmt.Errorf("render: %w", invalid)))
	fmt.Println(reconcile.IsFatal(errors.Join(invalid, errors.New("status could not be written"))))
	// Output:
	// true
	// false
}

// A test can call a function once, with no controller.
func ExampleRequest_Requeued() {
	fn := func(_ context.Context, req *reconcile.Request) error {
		req.RequeueAfter(time.Hour)
		return nil
	}
	req := &reconcile.Request{Key: reconcile.Key{Namespace: "shop", Name: "web"}}
	fmt.Println(fn(context.Background(), req))
	fmt.Println(req.Requeued())
	// Output:
	// <nil>
	// 1h0m0s true
}
