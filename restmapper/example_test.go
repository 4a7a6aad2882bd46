package restmapper_test

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	discoveryfake "k8s.io/client-go/discovery/fake"
	"k8s.io/client-go/dynamic"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/setpoint/setpoint/restmapper"
)

var podMonitor = schema.GroupKind{Group: "monitoring.coreos.com", Kind: "PodMonitor"}

// cluster stands in for kube.Discovery(). It starts with only Pods.
func cluster() (d *discoveryfake.FakeDiscovery, installPodMonitors func()) {
	d = &discoveryfake.FakeDiscovery{Fake: &clienttesting.Fake{}}
	d.Resources = []*metav1.APIResourceList{
		{GroupVersion: "v1", APIResources: []metav1.APIResource{{Name: "pods", Kind: "Pod", Namespaced: true}}},
	}
	return d, func() {
		d.Resources = append(d.Resources, &metav1.APIResourceList{
			GroupVersion: "monitoring.coreos.com/v1",
			APIResources: []metav1.APIResource{{Name: "podmonitors", Kind: "PodMonitor", Namespaced: true}},
		})
	}
}

func Example() {
	ctx := context.Background()
	discovery, installPodMonitors := cluster()
	mapper := restmapper.New(discovery, restmapper.Options{})

	report := func() {
		mapping, err := mapper.RESTMappingWithContext(ctx, podMonitor)
		_, limited := restmapper.IsRateLimited(err)
		switch {
		case err == nil:
			fmt.Println("served as", mapping.Resource.Resource)
		case meta.IsNoMatchError(err) && !limited:
			fmt.Println("not installed")
		case meta.IsNoMatchError(err):
			fmt.Println("not installed a moment ago")
		default:
			fmt.Println("unknown:", err)
		}
	}
	report()
	installPodMonitors()
	report()
	// Output:
	// not installed
	// served as podmonitors
}

// deleteOptional deletes an object of a namespaced kind that may not exist.
func deleteOptional(ctx context.Context, mapper *restmapper.Mapper, client dynamic.Interface, kind schema.GroupKind, namespace, name string) error {
	mapping, err := mapper.Waiting().RESTMappingWithContext(ctx, kind)
	if meta.IsNoMatchError(err) {
		return nil // no such kind, so no such object
	}
	if err != nil {
		return err // an outage: the object may well exist
	}
	err = client.Resource(mapping.Resource).Namespace(namespace).Delete(ctx, name, metav1.DeleteOptions{})
	if apierrors.IsNotFound(err) {
		return nil // the object is gone, or its kind has gone since the snapshot
	}
	return err
}

// A finalizer must not let go on a guess, so it waits for a sure answer.
func ExampleMapper_Waiting() {
	ctx := context.Background()
	discovery, installPodMonitors := cluster()
	client := dynamicfake.NewSimpleDynamicClient(runtime.NewScheme())
	mapper := restmapper.New(discovery, restmapper.Options{Rate: 100, Burst: 1})

	err := deleteOptional(ctx, mapper, client, podMonitor, "shop", "web")
	fmt.Println("error:", err, "- deletes sent:", len(client.Actions()))

	installPodMonitors()
	err = deleteOptional(ctx, mapper, client, podMonitor, "shop", "web")
	fmt.Println("error:", err, "- deletes sent:", len(client.Actions()))
	// Output:
	// error: <nil> - deletes sent: 0
	// error: <nil> - deletes sent: 1
}
