// Command mirror is the README's controller. It keeps a Secret beside each
// ConfigMap that is labelled mirror=true, in the cluster that KUBECONFIG names.
package main

import (
	"context"
	"log"
	"os"
	"os/signal"
	"syscall"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
)

func main() {
	config, err := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err = run(ctx, kubernetes.NewForConfigOrDie(config))
	stop()
	if err != nil {
		log.Fatal(err)
	}
}
