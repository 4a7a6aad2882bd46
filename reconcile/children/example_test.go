package children_test

import (
	"context"
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/children"
)

// Each ConfigMap gets a Secret for each of its keys.
func Example() {
	kube := fake.NewClientset(&corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web", UID: "5f0c"},
		Data:       map[string]string{"greeting": "hello"},
	})
	ctx, stop := context.WithCancel(context.Background())
	defer stop()

	configs := informer.New(kube.CoreV1().ConfigMaps, informer.Options{})
	secrets := informer.New(kube.CoreV1().Secrets, informer.Options{})
	parts, err := children.New(secrets, children.Options{
		Kind:  corev1.SchemeGroupVersion.WithKind("Secret"),
		Owner: corev1.SchemeGroupVersion.WithKind("ConfigMap"),
	})
	if err != nil {
		log.Fatal(err)
	}

	split := func(ctx context.Context, _ *reconcile.Request, cm *corev1.ConfigMap) error {
		var want []*corev1.Secret
		for key, value := range cm.Data {
			want = append(want, &corev1.Secret{
				ObjectMeta: metav1.ObjectMeta{Name: cm.Name + "-" + key},
				StringData: map[string]string{"value": value},
			})
		}
		return parts.Sync(ctx, cm, want...)
	}
	c, err := reconcile.New("split", reconcile.For(configs, split), reconcile.Options{
		Sources: []informer.Source{configs.Changes()},
		OnRun:   func(reconcile.Result) { stop() }, // one run is enough here
	})
	if err == nil {
		err = reconcile.Run(ctx, configs, secrets, c)
	}
	if err != nil {
		log.Fatal(err)
	}

	made, err := kube.CoreV1().Secrets("shop").Get(context.Background(), "web-greeting", metav1.GetOptions{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(string(made.Data["value"]), "from", metav1.GetControllerOf(made).Name)
	// Output: hello from web
}
