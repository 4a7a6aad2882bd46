package main

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
)

// library is all five stages, on Setpoint.
func library(ctx context.Context, kube kubernetes.Interface, fn Func) error {
	configs := informer.New(kube.CoreV1().ConfigMaps, informer.Options{})
	c, err := reconcile.New("greet", func(ctx context.Context, req *reconcile.Request) error {
		err := fn(ctx, libraryClient{configs.Track(ctx), configs}, req.Key)
		if errors.Is(err, ErrFatal) {
			return reconcile.Fatal(err)
		}
		return err
	}, reconcile.Options{Sources: []informer.Source{configs.Changes()}})
	if err != nil {
		return err
	}
	return reconcile.Run(ctx, configs, c)
}

type libraryClient struct {
	informer.Reader[*corev1.ConfigMap]
	configs *informer.Informer[*corev1.ConfigMap]
}

func (c libraryClient) List(namespace string) ([]*corev1.ConfigMap, error) {
	return c.Reader.List(namespace, nil)
}

func (c libraryClient) Save(ctx context.Context, cm *corev1.ConfigMap) (*corev1.ConfigMap, error) {
	if cm.ResourceVersion == "" {
		return c.configs.Create(ctx, cm, metav1.CreateOptions{})
	}
	return c.configs.Update(ctx, cm, metav1.UpdateOptions{})
}
