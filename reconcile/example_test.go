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

	"github.com/setpoint/setpoint/internal/example/mirror"
	"github.com/setpoint/setpoint/reconcile"
)

// The README's controller, on a stock fake clientset.
func Example() {
	kube := fake.NewClientset(&corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web", Labels: map[string]string{"mirror": "true"}},
		Data:       map[string]string{"greeting": "hello"},
	})
	ctx, stop := context.WithTimeout(context.Background(), time.Minute)
	defer stop()
	secrets, err := kube.CoreV1().Secrets("shop").Watch(ctx, metav1.ListOptions{})
	if err != nil {
		log.Fatal(err)
	}
	go func() {
		secret := (<-secrets.ResultChan()).Object.(*corev1.Secret)
		fmt.Printf("%s: %s\n", secret.Name, secret.Data["greeting"])
		stop()
	}()
	if err := mirror.Run(ctx, kube); err != nil {
		log.Fatal(err)
	}
	// Output: web: hello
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
