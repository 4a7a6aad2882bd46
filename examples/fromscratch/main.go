// Command fromscratch builds a controller in five stages, on client-go alone. Read the stages
// in order: each mends a bug of the one before. This file has what they all run.
//
//	go run . -stage 5    # against the cluster that KUBECONFIG names
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
)

// A Stage calls fn for the ConfigMaps of a cluster, until ctx ends.
type Stage func(ctx context.Context, kube kubernetes.Interface, fn Func) error

var stages = []Stage{Stage1, Stage2, Stage3, Stage4, Stage5}

func main() {
	stage := flag.Int("stage", len(stages), "which stage to run, from 1 to 5")
	flag.Parse()
	if *stage < 1 || *stage > len(stages) {
		log.Fatalf("there is no stage %d", *stage)
	}
	config, err := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err = stages[*stage-1](ctx, kubernetes.NewForConfigOrDie(config), greet)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

// greet keeps one child for each ConfigMap that is labelled greet=true. The child holds the
// greeting of the ConfigMap called settings.
func greet(ctx context.Context, c Client, key Key) error {
	parent, err := c.Get(key)
	if apierrors.IsNotFound(err) || err == nil && parent.Labels["greet"] != "true" {
		return nil
	} else if err != nil {
		return err
	}
	settings, err := c.Get(Key{Namespace: key.Namespace, Name: "settings"})
	if err != nil {
		return fmt.Errorf("%w: %w", ErrFatal, err) // asking the cache again would not help
	}
	all, err := c.List(key.Namespace)
	if err != nil {
		return err
	}
	child := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
		Namespace: key.Namespace, GenerateName: key.Name + "-",
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(parent, corev1.SchemeGroupVersion.WithKind("ConfigMap"))},
	}}
	// A new child gets a random name, so only this search keeps a run from making a second one.
	for _, other := range all {
		if metav1.IsControlledBy(other, parent) {
			child = other
		}
	}
	if greeting := settings.Data["greeting"]; child.Name == "" || child.Data["greeting"] != greeting {
		child.Data = map[string]string{"greeting": greeting}
		_, err = c.Save(ctx, child)
	}
	return err
}
