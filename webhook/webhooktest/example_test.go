package webhooktest_test

import (
	"context"
	"fmt"
	"log"

	"github.com/setpoint/setpoint/internal/test/widget"
	"github.com/setpoint/setpoint/webhook"
	"github.com/setpoint/setpoint/webhook/webhooktest"
)

func ExampleConvert() {
	handler, err := webhook.NewHandler(widget.Kind, webhook.HandlerOptions{}, webhook.Spoke("v1alpha1", widget.Up, widget.Down))
	if err != nil {
		log.Fatal(err)
	}
	w := &widget.V1{Spec: widget.Spec{Size: 3}}
	w.SetGroupVersionKind(widget.Kind)
	old, err := webhooktest.Convert(context.Background(), handler, w, widget.Group+"/v1alpha1")
	fmt.Println(old.Object["spec"], err)
	// Output: map[count:3] <nil>
}
