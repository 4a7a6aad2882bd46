package main

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	informers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	listers "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

// Stage 1: an informer pushes keys.
//
// An informer lists the objects once, and then watches them. It keeps a copy of each, so
// reading is free. A controller's function is not told what changed, because that may be out of
// date by the time it runs. It gets the object's key, reads how things are now, and mends them.
//
// The server gives an object a new resourceVersion at each change. Stages 3 and 4 use that to tell
// which change an event is about.
//
// In the library: informer/internal/listwatch follows the server, and informer/cachesource.go pushes keys.

// A Key is an object's namespace and name.
type Key = cache.ObjectName

// A Func brings one key to the state that it should be in. One call of it is a run.
type Func func(ctx context.Context, c Client, key Key) error

// A Client reads copies from the cache, and writes to the server. Later stages wrap it.
type Client interface {
	Get(key Key) (*corev1.ConfigMap, error)
	List(namespace string) ([]*corev1.ConfigMap, error)
	// Save creates an object that has no resourceVersion, and updates any other.
	Save(ctx context.Context, cm *corev1.ConfigMap) (*corev1.ConfigMap, error)
}

// Stage1 runs each key as it comes.
func Stage1(ctx context.Context, kube kubernetes.Interface, fn Func) error {
	c, keys := newCached(kube), make(chan Key)
	push := func(key Key, _ string) {
		select {
		case keys <- key:
		case <-ctx.Done():
		}
	}
	return c.watch(ctx, push, func() {
		for ctx.Err() == nil {
			select {
			case <-ctx.Done():
			case key := <-keys:
				if err := fn(ctx, c, key); err != nil {
					klog.FromContext(ctx).Error(err, "Run failed", "key", key)
				}
			}
		}
	})
}

// cached is the first Client.
type cached struct {
	kube     kubernetes.Interface
	informer cache.SharedIndexInformer
	lister   listers.ConfigMapLister
}

func newCached(kube kubernetes.Interface) cached {
	informer := informers.NewConfigMapInformer(kube, metav1.NamespaceAll, 0, cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc})
	return cached{kube, informer, listers.NewConfigMapLister(informer.GetIndexer())}
}

// watch calls changed for each object at the start, and for each change after that. version
// is the object's resourceVersion, or empty if it was deleted. Once the cache is full, watch calls work.
func (c cached) watch(ctx context.Context, changed func(key Key, version string), work func()) error {
	stored := func(obj any) { cm := obj.(*corev1.ConfigMap); changed(cache.MetaObjectToName(cm), cm.ResourceVersion) }
	_, err := c.informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    stored,
		UpdateFunc: func(_, obj any) { stored(obj) },
		DeleteFunc: func(obj any) {
			if key, err := cache.DeletionHandlingObjectToName(obj); err == nil {
				changed(key, "")
			}
		},
	})
	if err != nil {
		return err
	}
	go c.informer.RunWithContext(ctx)
	// A run that read a half-filled cache would take the missing objects for deleted.
	if cache.WaitFor(ctx, "", c.informer.HasSyncedChecker()) {
		work()
	}
	return nil
}

func (c cached) Get(key Key) (*corev1.ConfigMap, error) {
	cm, err := c.lister.ConfigMaps(key.Namespace).Get(key.Name)
	return cm.DeepCopy(), err
}

func (c cached) List(namespace string) ([]*corev1.ConfigMap, error) {
	all, err := c.lister.ConfigMaps(namespace).List(labels.Everything())
	for n := range all {
		all[n] = all[n].DeepCopy()
	}
	return all, err
}

func (c cached) Save(ctx context.Context, cm *corev1.ConfigMap) (*corev1.ConfigMap, error) {
	if cm.ResourceVersion == "" {
		return c.kube.CoreV1().ConfigMaps(cm.Namespace).Create(ctx, cm, metav1.CreateOptions{})
	}
	return c.kube.CoreV1().ConfigMaps(cm.Namespace).Update(ctx, cm, metav1.UpdateOptions{})
}
