package certs_test

import (
	"context"
	"fmt"
	"log"

	"k8s.io/apimachinery/pkg/runtime"
	dynamicfake "k8s.io/client-go/dynamic/fake"

	"github.com/setpoint/setpoint/webhook/certs"
)

// A server of your own would set tls.Config.GetCertificate to secret.GetCertificate.
func ExampleSecret() {
	ctx, stop := context.WithCancel(context.Background())
	secret, err := certs.NewSecret(dynamicfake.NewSimpleDynamicClient(runtime.NewScheme()), certs.SecretOptions{
		Namespace: "shop", Name: "certs", Hosts: []string{"hook.shop.svc"},
		OnChange: stop, // this example ends at the first certificate
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := secret.Run(ctx); err != nil {
		log.Fatal(err)
	}
	cert, err := secret.GetCertificate(nil)
	fmt.Println(cert.Leaf.DNSNames, err)
	// Output: [hook.shop.svc] <nil>
}
