package crdclient_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/informer/crdclient"
)

type Widget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec WidgetSpec `json:"spec"`
}

type WidgetSpec struct {
	Size int64 `json:"size"`
}

func (w *Widget) DeepCopyObject() runtime.Object { // or let controller-gen write it
	out := *w
	out.ObjectMeta = *w.ObjectMeta.DeepCopy()
	return &out
}

var widgetResource = schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: "widgets"}

// exampleCluster stands in for an API server that holds one good Widget and one bad.
func exampleCluster() (config *rest.Config, stop func()) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Has("watch") {
			return // nothing ever changes
		}
		fmt.Fprint(w, `{"metadata": {"resourceVersion": "2"}, "items": [
			{"metadata": {"namespace": "shop", "name": "bolt", "resourceVersion": "1"}, "spec": {"size": 8}},
			{"metadata": {"namespace": "shop", "name": "nut", "resourceVersion": "2"}, "spec": {"size": "large"}}]}`)
	}))
	return &rest.Config{Host: server.URL}, server.Close
}

func Example() {
	config, stop := exampleCluster()
	defer stop()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()

	client, err := crdclient.New[*Widget](config, widgetResource, crdclient.Options{})
	if err != nil {
		log.Fatal(err)
	}
	widgets := informer.New(client.Namespace, informer.Options{})

	go widgets.Run(ctx) //nolint:errcheck // WaitForSync reports the same errors
	if err := widgets.WaitForSync(ctx); err != nil {
		log.Fatal(err)
	}
	bolt, err := widgets.Get(informer.Key{Namespace: "shop", Name: "bolt"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(bolt.Spec.Size)
	// Output: 8
}

func ExampleClient_List() {
	config, stop := exampleCluster()
	defer stop()
	ctx := context.Background()

	client, err := crdclient.New[*Widget](config, widgetResource, crdclient.Options{})
	if err != nil {
		log.Fatal(err)
	}
	list, err := client.Namespace("shop").List(ctx, metav1.ListOptions{})
	if errors.Is(err, crdclient.ErrUndecodable) {
		fmt.Println("skipped:", err) // list holds the others
	} else if err != nil {
		log.Fatal(err)
	}
	for _, widget := range list.Items {
		fmt.Println(widget.Kind, widget.Name, widget.Spec.Size)
	}
	// Output:
	// skipped: widgets.example.com "shop/nut" cannot be decoded as crdclient_test.Widget: json: cannot unmarshal string into Go struct field WidgetSpec.spec.size of type int64
	// Widget bolt 8
}
