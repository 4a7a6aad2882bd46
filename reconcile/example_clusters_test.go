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
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"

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
	changes, err := edge.CoreV1().ConfigMaps("shop").Watch(context.Background(), metav1.ListOptions{ResourceVersion: "2"})
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := context.WithTimeout(context.Background(), time.Minute)
	go func() {
		defer stop()
		for range 3 {
			event := <-changes.ResultChan()
			cm := event.Object.(*corev1.ConfigMap)
			fmt.Println(event.Type, cm.Name, cm.Data)
		}
	}()
	if err := copyConfigs(ctx, hub, edge); err != nil {
		log.Fatal(err)
	}
	// Unordered output:
	// ADDED added map[level:info]
	// MODIFIED edited map[level:debug]
	// DELETED removed map[level:info]
}
