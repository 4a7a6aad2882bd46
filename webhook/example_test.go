package webhook_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/webhook"
	"github.com/setpoint/setpoint/webhook/certs"
	"github.com/setpoint/setpoint/webhook/webhooktest"
)

var hub = schema.GroupVersionKind{Group: "shop.example", Version: "v1", Kind: "Widget"}

type Widget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              struct {
		Size  int64  `json:"size,omitempty"`
		Color string `json:"color,omitempty"`
	} `json:"spec"`
}

type WidgetV1alpha1 struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              struct {
		Count int64 `json:"count,omitempty"`
	} `json:"spec"`
}

func toHub(in *WidgetV1alpha1, out *Widget) error {
	out.Spec.Size = in.Spec.Count
	return nil
}

func fromHub(in *Widget, out *WidgetV1alpha1) error {
	out.Spec.Count = in.Spec.Size
	return nil
}

// A whole webhook, in a pod behind the Service shop/shop-webhook.
func Example() {
	manifest, err := os.ReadFile("widgets.yaml")
	if err != nil {
		log.Fatal(err)
	}
	config, err := rest.InClusterConfig()
	if err != nil {
		log.Fatal(err)
	}
	handler, err := webhook.NewHandler(hub, webhook.HandlerOptions{},
		webhook.Spoke("v1alpha1", toHub, fromHub))
	if err != nil {
		log.Fatal(err)
	}
	server, err := webhook.NewServer(dynamic.NewForConfigOrDie(config), webhook.ServerOptions{
		CRDs:    []webhook.CRD{{Manifest: manifest, Handler: handler}},
		Service: webhook.Service{Namespace: "shop", Name: "shop-webhook"},
		Secret:  certs.SecretOptions{Namespace: "shop", Name: "shop-webhook-certs"},
	})
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	if err := server.Run(ctx); err != nil {
		log.Fatal(err)
	}
}

// The old version has no color, yet an edit through it keeps the color.
func ExampleNewHandler() {
	handler, err := webhook.NewHandler(hub, webhook.HandlerOptions{}, webhook.Spoke("v1alpha1", toHub, fromHub))
	if err != nil {
		log.Fatal(err)
	}
	w := &Widget{}
	w.SetGroupVersionKind(hub)
	w.Spec.Size, w.Spec.Color = 1, "red"

	old, err := webhooktest.Convert(context.Background(), handler, w, "shop.example/v1alpha1")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(old.Object["spec"], strings.Contains(old.GetAnnotations()[webhook.PreserveAnnotation], "red"))

	old.Object["spec"] = map[string]any{"count": 2}
	back, err := webhooktest.Convert(context.Background(), handler, old, "shop.example/v1")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(back.Object["spec"])
	// Output:
	// map[count:1] true
	// map[color:red size:2]
}

// Versions that differ only in name need no types.
func ExampleNewReviewHandler() {
	handler, err := webhook.NewReviewHandler(hub.GroupKind(), webhook.HandlerOptions{}, func(_ context.Context, review *webhook.Review) error {
		for _, object := range review.Objects {
			object.SetAPIVersion(review.DesiredAPIVersion)
		}
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	w := &Widget{}
	w.SetGroupVersionKind(hub)
	converted, err := webhooktest.Convert(context.Background(), handler, w, "shop.example/v2")
	fmt.Println(converted.GetAPIVersion(), err)
	// Output: shop.example/v2 <nil>
}
