// Command tenants counts objects for a changing set of namespaces, with rights only
// in those namespaces.
//
// A namespace is a tenant while it has the label tenants.setpoint.example/enabled=true.
// A tenant asks for a count with a ConfigMap that has the label
// tenants.setpoint.example/count, and apiVersion and kind in its data. The program
// writes the number of such objects in that namespace to the ConfigMap's count.
//
// It needs list and watch on namespaces. In each tenant it needs list, watch and
// update on ConfigMaps, and list and watch on the kinds to count.
package main

import (
	"context"
	"log"
	"os"
	"os/signal"
	"syscall"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/setpoint/setpoint/reconcile"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(clientcmd.NewDefaultClientConfigLoadingRules(), nil).ClientConfig()
	if err != nil {
		return err
	}
	config.QPS = -1 // the server's own priority and fairness limits the requests
	kube, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	objects, err := metadata.NewForConfig(config)
	if err != nil {
		return err
	}
	parts, err := setup(kube, objects)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	return reconcile.Run(ctx, parts...)
}
