package compact_test

import (
	"context"
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/informer/compact"
)

func ExampleStore() {
	kube := fake.NewClientset(&corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"},
		Spec:       corev1.PodSpec{NodeName: "node-7"},
	})
	pods := informer.New(kube.CoreV1().Pods, informer.Options{Store: compact.Store()})

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	go func() { _ = pods.Run(ctx) }() // a program gives it to reconcile.Run
	if err := pods.WaitForSync(ctx); err != nil {
		log.Fatal(err)
	}

	pod, err := pods.Get(informer.Key{Namespace: "shop", Name: "web"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(pod.Spec.NodeName)
	fmt.Println("not packed:", pods.Stats().Unpacked)
	// Output:
	// node-7
	// not packed: 0
}
