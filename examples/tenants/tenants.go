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
	"k8s.io/client-go/metadata"

	"github.com/setpoint/setpoint/app"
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

// newCounter adds the program's parts to the App.
func newCounter(a *app.App) (*counter, error) {
	objects, err := metadata.NewForConfig(a.Config)
	if err != nil {
		return nil, err
	}
	c := &counter{
		namespaces: app.Watch[*corev1.Namespace](a, informer.Options{LabelSelector: tenantLabel + "=true"}),
		requests:   app.Watch[*corev1.ConfigMap](a, informer.Options{LabelSelector: countLabel}),
		mapper:     a.Mapper,
		watches:    newWatches(objects),
	}
	a.Add(c.watches)
	// Without this, the informer would begin with all namespaces, which it has no right to.
	if err := c.requests.SetNamespaces(nil); err != nil {
		return nil, err
	}
	// Every namespace maps to one key, so that two runs cannot set the list at once.
	err = a.Controller("tenants", c.followTenants, reconcile.Options{Sources: []informer.Source{
		c.namespaces.Map(func(context.Context, *corev1.Namespace) ([]informer.Key, error) {
			return []informer.Key{{Name: "tenants"}}, nil
		}),
	}})
	if err != nil {
		return nil, err
	}
	// This controller takes bare keys, because it must also run when a ConfigMap has gone.
	c.watches.controller, err = a.NewController("counts", c.count, reconcile.Options{Sources: []informer.Source{c.requests.Changes()}})
	return c, err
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
