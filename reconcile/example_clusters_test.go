package reconcile_test

import (
	"context"
	"fmt"
	"log"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
)

// copyConfigs keeps a copy in edge of each of hub's ConfigMaps that has the label copy.
func copyConfigs(ctx context.Context, hub, edge kubernetes.Interface) error {
	labelled := informer.Options{LabelSelector: "copy"}
	originals := informer.New(hub.CoreV1().ConfigMaps, labelled)
	copies := informer.New(edge.CoreV1().ConfigMaps, labelled)

	c, err := reconcile.New("copy", func(ctx context.Context, req *reconcile.Request) error {
		original, originalErr := originals.Get(req.Key)
		copied, copyErr := copies.Get(req.Key)
		var err error
		switch {
		case apierrors.IsNotFound(originalErr) && apierrors.IsNotFound(copyErr):
		case apierrors.IsNotFound(originalErr) && copyErr == nil:
			err = copies.Delete(ctx, copied, metav1.DeleteOptions{})
		case originalErr != nil:
			err = originalErr
		case apierrors.IsNotFound(copyErr):
			meta := metav1.ObjectMeta{Namespace: original.Namespace, Name: original.Name, Labels: original.Labels}
			_, err = copies.Create(ctx, &corev1.ConfigMap{ObjectMeta: meta, Data: original.Data}, metav1.CreateOptions{})
		case copyErr != nil:
			err = copyErr
		case !maps.Equal(copied.Data, original.Data):
			copied.Data = original.Data
			_, err = copies.Update(ctx, copied, metav1.UpdateOptions{})
		}
		return err
	}, reconcile.Options{Sources: []informer.Source{originals.Changes(), copies.Changes()}})
	if err != nil {
		return err
	}
	return reconcile.Run(ctx, originals, copies, c)
}

// An informer belongs to the client that it was made from, so one controller can read
// one cluster and write another.
func Example_twoClusters() {
	config := func(name, level string) *corev1.ConfigMap {
		return &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, Labels: map[string]string{"copy": ""}},
			Data:       map[string]string{"level": level},
		}
	}
	hub := fake.NewSimpleClientset(config("added", "info"), config("edited", "debug"))
	edge := fake.NewSimpleClientset(config("edited", "info"), config("removed", "info"))
	ctx, stop := context.WithTimeout(context.Background(), time.Minute)
	writes := make(chan string, 10)
	edge.PrependReactor("*", "configmaps", func(action clienttesting.Action) (bool, runtime.Object, error) {
		if action.GetVerb() != "list" {
			writes <- action.GetVerb()
		}
		return false, nil, nil
	})
	go func() {
		defer stop()
		seen := sets.Set[string]{}
		for seen.Len() < 3 {
			seen.Insert(<-writes)
		}
	}()
	if err := copyConfigs(ctx, hub, edge); err != nil {
		log.Fatal(err)
	}
	list, _ := edge.CoreV1().ConfigMaps("shop").List(context.Background(), metav1.ListOptions{})
	for _, cm := range list.Items {
		fmt.Println(cm.Name, cm.Data)
	}
	// Unordered output:
	// added map[level:info]
	// edited map[level:debug]
}
