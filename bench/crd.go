package main

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/informer/crdclient"
)

// installCRD waits until the kind is served, and returns a client for the namespace default.
func installCRD[T informer.Object](ctx context.Context, config *rest.Config, manifest []byte, resource schema.GroupVersionResource) (crdclient.Interface[T], error) {
	crd := &unstructured.Unstructured{}
	if err := yaml.Unmarshal(manifest, crd); err != nil {
		return nil, err
	}
	crds := dynamic.NewForConfigOrDie(config).Resource(crd.GroupVersionKind().GroupVersion().WithResource("customresourcedefinitions"))
	if _, err := crds.Create(ctx, crd, metav1.CreateOptions{}); err != nil {
		return nil, err
	}
	all, err := crdclient.New[T](config, resource, crdclient.Options{})
	if err != nil {
		return nil, err
	}
	client := all.Namespace(metav1.NamespaceDefault)
	return client, wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
		_, err := client.List(ctx, metav1.ListOptions{})
		return err == nil, nil
	})
}
