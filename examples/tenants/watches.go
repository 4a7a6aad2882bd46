package main

import (
	"context"
	"errors"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/metadata"
	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
)

// watches runs an informer for each resource that a ConfigMap asks for, in exactly
// the namespaces of the ConfigMaps that do.
type watches struct {
	client     metadata.Interface
	controller *reconcile.Controller
	started    chan struct{} // closed when Run has set ctx
	goroutines sync.WaitGroup

	mu         sync.Mutex
	ctx        context.Context
	tenants    sets.Set[string]
	byResource map[schema.GroupVersionResource]*watch
}

// A watch exists only while it has users.
type watch struct {
	objects *informer.Informer[*metav1.PartialObjectMetadata]
	users   sets.Set[informer.Key]
	stop    func()
}

func newWatches(client metadata.Interface) *watches {
	return &watches{client: client, started: make(chan struct{}), byResource: map[schema.GroupVersionResource]*watch{}}
}

// Run lends the watches its context, and waits for them at the stop. The controller
// that starts them has stopped by then, since the App stops controllers first.
func (ws *watches) Run(ctx context.Context) error {
	ws.ctx = ctx
	close(ws.started)
	<-ctx.Done()
	ws.goroutines.Wait()
	return nil
}

// acquire makes user a user of this resource and of no other.
func (ws *watches) acquire(user informer.Key, resource schema.GroupVersionResource) (*informer.Informer[*metav1.PartialObjectMetadata], error) {
	<-ws.started
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if !ws.tenants.Has(user.Namespace) {
		return nil, informer.ErrNotWatched // it left during this run
	}
	w := ws.byResource[resource]
	if w != nil && w.users.Has(user) {
		return w.objects, nil
	}
	for _, other := range ws.byResource {
		other.users.Delete(user)
	}
	if w == nil {
		w = &watch{users: sets.Set[informer.Key]{}}
		w.objects = informer.New(ws.client.Resource(resource).Namespace, informer.Options{Resource: resource.GroupResource().String(), Optional: true})
		ws.byResource[resource] = w
	}
	w.users.Insert(user)
	return w.objects, ws.adjust()
}

func (ws *watches) release(user informer.Key) error {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for _, w := range ws.byResource {
		w.users.Delete(user)
	}
	return ws.adjust()
}

// setTenants releases the users of other namespaces. Their keys will not run again,
// so they cannot do that themselves.
func (ws *watches) setTenants(names []string) error {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.tenants = sets.New(names...)
	for _, w := range ws.byResource {
		for user := range w.users {
			if !ws.tenants.Has(user.Namespace) {
				w.users.Delete(user)
			}
		}
	}
	return ws.adjust()
}

// adjust starts, narrows and stops the informers to suit their users.
func (ws *watches) adjust() (err error) {
	for resource, w := range ws.byResource {
		var namespaces []string
		for user := range w.users {
			namespaces = append(namespaces, user.Namespace)
		}
		err = errors.Join(err, w.objects.SetNamespaces(namespaces))
		if len(w.users) == 0 {
			w.stop()
			delete(ws.byResource, resource)
		} else if w.stop == nil {
			ws.start(w)
		}
	}
	return err
}

// start runs the informer, and has the controller watch it. That wakes its users, and
// shows the cache in the controller's Stats, Check and Explain.
func (ws *watches) start(w *watch) {
	usersOf := w.objects.Map(func(_ context.Context, obj *metav1.PartialObjectMetadata) (keys []informer.Key, _ error) {
		ws.mu.Lock()
		defer ws.mu.Unlock()
		for user := range w.users {
			if user.Namespace == obj.Namespace {
				keys = append(keys, user)
			}
		}
		return keys, nil
	})
	ctx, cancel := context.WithCancel(ws.ctx)
	w.stop = cancel
	ws.goroutines.Go(func() {
		watching := reconcile.RunnerFunc(func(ctx context.Context) error { return ws.controller.Watch(ctx, usersOf) })
		if err := reconcile.Run(ctx, w.objects, watching); err != nil {
			klog.FromContext(ctx).Error(err, "Watch failed")
		}
	})
}
