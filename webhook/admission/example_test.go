package admission_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"os"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/webhook"
	"github.com/setpoint/setpoint/webhook/admission"
	"github.com/setpoint/setpoint/webhook/certs"
	"github.com/setpoint/setpoint/webhook/webhooktest"
)

func defaultPod(_ context.Context, req *admission.Request[*corev1.Pod]) error {
	if req.Object.Spec.PriorityClassName == "" {
		req.Object.Spec.PriorityClassName = "shop"
	}
	return nil
}

func validatePod(_ context.Context, req *admission.Request[*corev1.Pod]) error {
	var errs field.ErrorList
	for i, c := range req.Object.Spec.Containers {
		if strings.HasSuffix(c.Image, ":latest") {
			errs = append(errs, field.Invalid(field.NewPath("spec", "containers").Index(i).Child("image"), c.Image, "pin a version"))
		}
		if c.Resources.Limits.Memory().IsZero() {
			req.Warn("the container " + c.Name + " has no memory limit")
		}
	}
	if errs != nil {
		return apierrors.NewInvalid(req.Kind.GroupKind(), req.Name, errs)
	}
	return nil
}

// Both webhooks, in a pod behind the Service shop/shop-webhook.
func Example() {
	manifest, err := os.ReadFile("config/webhook/manifests.yaml")
	if err != nil {
		log.Fatal(err)
	}
	config, err := rest.InClusterConfig()
	if err != nil {
		log.Fatal(err)
	}
	server, err := webhook.NewServer(dynamic.NewForConfigOrDie(config), webhook.ServerOptions{
		Admission: []webhook.Admission{{
			Manifest: manifest,
			Handlers: map[string]http.Handler{
				"mpod.shop.example": admission.Default(defaultPod),
				"vpod.shop.example": admission.Validate(validatePod),
			},
		}},
		Service: webhook.Service{Namespace: "shop", Name: "shop-webhook"},
		Secret:  certs.SecretOptions{Namespace: "shop", Name: "shop-webhook-certs"},
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := server.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func ExampleDefault() {
	ctx, pod := context.Background(), &corev1.Pod{}
	admitted, err := webhooktest.Admit(ctx, admission.Default(defaultPod), admission.Request[*corev1.Pod]{Object: pod})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(admitted.Object.Spec.PriorityClassName)
	fmt.Println(string(admitted.Patch))
	// Output:
	// shop
	// [{"op":"add","path":"/spec/priorityClassName","value":"shop"}]
}

func ExampleValidate() {
	pod := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "shop:latest"}}}}
	pod.APIVersion, pod.Kind, pod.Name = "v1", "Pod", "till"
	admitted, err := webhooktest.Admit(context.Background(), admission.Validate(validatePod), admission.Request[*corev1.Pod]{Object: pod})
	fmt.Println(err)
	fmt.Println(admitted.Warnings)
	// Output:
	// Pod "till" is invalid: spec.containers[0].image: Invalid value: "shop:latest": pin a version
	// [the container app has no memory limit]
}
