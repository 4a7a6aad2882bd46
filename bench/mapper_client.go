package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/setpoint/setpoint/restmapper"
)

// mapperCheckClient drives a controller-runtime client that has our mapper:
// typed objects of both scopes, and a kind that is absent and then installed.
func mapperCheckClient(ctx context.Context, config *rest.Config) error {
	d, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return err
	}
	c, err := client.New(config, client.Options{Mapper: restmapper.New(d, restmapper.Options{})})
	if err != nil {
		return err
	}

	const namespace = "mapper"
	var listed corev1.ConfigMapList
	if err := errors.Join(
		c.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}),
		c.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "settings"}}),
		c.List(ctx, &listed, client.InNamespace(namespace), client.MatchingFields{"metadata.name": "settings"}),
	); err != nil {
		return err
	}
	if len(listed.Items) != 1 {
		return fmt.Errorf("listed %d ConfigMaps, want 1", len(listed.Items))
	}

	kind := schema.GroupKind{Group: "late.example", Kind: "Widget"}
	widget := &unstructured.Unstructured{}
	widget.SetGroupVersionKind(kind.WithVersion("v1"))
	widget.SetNamespace(namespace)
	widget.SetName("first")
	for range 50 {
		if err = c.Delete(ctx, widget); !meta.IsNoMatchError(err) {
			return errors.Join(errors.New("deleting an object of an absent kind was not a no-match"), err)
		}
	}
	if err := mapperInstall(ctx, config, kind); err != nil {
		return err
	}
	delay, _ := restmapper.IsRateLimited(err)
	time.Sleep(delay) // the promise under test: after this, one try is enough
	return errors.Join(c.Create(ctx, widget), c.Delete(ctx, widget))
}
