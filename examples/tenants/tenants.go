package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/restmapper"
)

const (
	tenantLabel = "tenants.setpoint.example/enabled"
	countLabel  = "tenants.setpoint.example/count"
)

type counter struct {
	namespaces *informer.Informer[*corev1.Namespace]
	requests   *informer.Informer[*corev1.ConfigMap]
	mapper     *restmapper.Mapper
	watches    *watches
}

func setup(kube kubernetes.Interface, objects metadata.Interface) ([]reconcile.Runner, error) {
	c := &counter{
		namespaces: informer.NewCluster(kube.CoreV1().Namespaces(), informer.Options{LabelSelector: tenantLabel + "=true"}),
		requests:   informer.New(kube.CoreV1().ConfigMaps, informer.Options{LabelSelector: countLabel}),
		mapper:     restmapper.New(kube.Discovery(), restmapper.Options{}),
		watches:    newWatches(objects),
	}
	// Without this, the informer would begin with all namespaces, which it has no right to.
	if err := c.requests.SetNamespaces(nil); err != nil {
		return nil, err
	}
	// Every namespace maps to one key, so that two runs cannot set the list at once.
	tenants, err := reconcile.New("tenants", c.followTenants, reconcile.Options{Sources: []informer.Source{
		c.namespaces.Map(func(context.Context, *corev1.Namespace) ([]informer.Key, error) {
			return []informer.Key{{Name: "tenants"}}, nil
		}),
	}})
	if err != nil {
		return nil, err
	}
	counts, err := reconcile.New("counts", c.count, reconcile.Options{Sources: []informer.Source{c.requests.Changes()}})
	c.watches.controller = counts
	return []reconcile.Runner{c.namespaces, c.requests, c.watches, tenants, counts}, err
}

func (c *counter) followTenants(context.Context, *reconcile.Request) error {
	namespaces, err := c.namespaces.List("", nil)
	if err != nil {
		return err
	}
	var names []string
	for _, namespace := range namespaces {
		names = append(names, namespace.Name)
	}
	return errors.Join(c.watches.setTenants(names), c.requests.SetNamespaces(names))
}

func (c *counter) count(ctx context.Context, req *reconcile.Request) error {
	request, err := c.requests.Get(req.Key)
	if apierrors.IsNotFound(err) {
		return c.watches.release(req.Key)
	} else if err != nil {
		return err
	}
	resource, err := c.resourceOf(ctx, request)
	if err != nil {
		return errors.Join(err, c.watches.release(req.Key))
	}
	objects, err := c.watches.acquire(req.Key, resource)
	if err != nil {
		return err
	}
	// A tracked read waits for a new watch to sync, and misses nothing while it attaches.
	found, err := objects.Track(ctx).List(request.Namespace, nil)
	if err != nil || request.Data["count"] == strconv.Itoa(len(found)) {
		return err
	}
	request.Data["count"] = strconv.Itoa(len(found))
	_, err = c.requests.Update(ctx, request, metav1.UpdateOptions{})
	return err
}

func (c *counter) resourceOf(ctx context.Context, request *corev1.ConfigMap) (none schema.GroupVersionResource, _ error) {
	kind := schema.FromAPIVersionAndKind(request.Data["apiVersion"], request.Data["kind"])
	if kind.Version == "" || kind.Kind == "" {
		return none, reconcile.Fatal(errors.New("the data needs apiVersion and kind, such as apps/v1 and Deployment"))
	}
	mapping, err := c.mapper.RESTMappingWithContext(ctx, kind.GroupKind(), kind.Version)
	switch {
	case meta.IsNoMatchError(err):
		return none, reconcile.RetryAfter(err, time.Minute) // its CRD may yet be installed
	case err != nil:
		return none, err
	case mapping.Scope.Name() != meta.RESTScopeNameNamespace:
		return none, reconcile.Fatal(fmt.Errorf("a %s belongs to no namespace", kind.Kind))
	}
	return mapping.Resource, nil
}
