package app

import (
	"context"
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/served"
)

// holdsAnyKind reports whether a type is one of the two that are not tied to a kind.
func holdsAnyKind(t reflect.Type) bool {
	return t == reflect.TypeFor[*unstructured.Unstructured]() || t == reflect.TypeFor[*metav1.PartialObjectMetadata]()
}

// newInformer chooses the client. Those two types have their own, and crdclient serves all others.
func (a *App) newInformer(t objectType, kind informer.Kind) (watchedCache, error) {
	resource := resourceOf(kind)
	explain := func(ctx context.Context, err error) error {
		return served.Explain(ctx, a.Kube.Discovery().RESTClient(), resource, err)
	}
	switch t.goType() {
	case reflect.TypeFor[*unstructured.Unstructured]():
		clientFor := func(namespace string) dynamicClient {
			return dynamicClient{a.Dynamic.Resource(resource).Namespace(namespace), explain}
		}
		if kind.Namespaced {
			return informer.New(clientFor, informer.Options{}), nil
		}
		return informer.NewCluster(clientFor(""), informer.Options{}), nil
	case reflect.TypeFor[*metav1.PartialObjectMetadata]():
		client, err := metadata.NewForConfig(a.Config)
		if err != nil {
			return nil, err
		}
		clientFor := func(namespace string) metadataClient {
			return metadataClient{client.Resource(resource).Namespace(namespace), explain}
		}
		if kind.Namespaced {
			return informer.New(clientFor, informer.Options{}), nil
		}
		return informer.NewCluster(clientFor(""), informer.Options{}), nil
	}
	return t.newInformer(a, kind)
}

// These add to client-go's clients what crdclient does by itself: see package served.
type (
	dynamicClient struct {
		dynamic.ResourceInterface
		explain func(context.Context, error) error
	}
	metadataClient struct {
		metadata.ResourceInterface
		explain func(context.Context, error) error
	}
)

func (c dynamicClient) List(ctx context.Context, opts metav1.ListOptions) (*unstructured.UnstructuredList, error) {
	list, err := c.ResourceInterface.List(ctx, opts)
	return list, c.explain(ctx, err)
}

func (c metadataClient) List(ctx context.Context, opts metav1.ListOptions) (*metav1.PartialObjectMetadataList, error) {
	list, err := c.ResourceInterface.List(ctx, opts)
	return list, c.explain(ctx, err)
}
