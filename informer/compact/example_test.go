package compact_test

import (
	"context"
	"fmt"
	"log"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/cache"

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
	// Output: node-7
}

// An informer factory uses the packed informer for a kind if it is given one before anything
// else asks for that kind.
func ExampleNewSharedIndexInformer() {
	kube := fake.NewClientset(&corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"},
		Spec:       corev1.PodSpec{NodeName: "node-7"},
	})
	factory := informers.NewSharedInformerFactory(kube, 0)
	factory.InformerFor(&corev1.Pod{}, func(kube kubernetes.Interface, resync time.Duration) cache.SharedIndexInformer {
		pods := kube.CoreV1().Pods(metav1.NamespaceAll)
		lw := cache.ToListWatcherWithWatchListSemantics(&cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
				return pods.List(ctx, opts)
			},
			WatchFuncWithContext: pods.Watch,
		}, kube)
		return compact.NewSharedIndexInformer(lw, &corev1.Pod{}, resync, cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc})
	})
	lister := factory.Core().V1().Pods().Lister()

	ctx, stop := context.WithCancel(context.Background())
	defer factory.Shutdown()
	defer stop()
	factory.Start(ctx.Done())
	factory.WaitForCacheSync(ctx.Done())

	pod, err := lister.Pods("shop").Get("web")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(pod.Spec.NodeName)
	// Output: node-7
}
