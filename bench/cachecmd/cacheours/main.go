// Cacheours is the cache benchmarks' controller on Setpoint.
package main

import (
	"context"
	"flag"
	"log"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/setpoint/setpoint/bench/cachecmd/session"
	"github.com/setpoint/setpoint/bench/wholecmd/job"
	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/informer/compact"
	"github.com/setpoint/setpoint/informer/crdclient"
	"github.com/setpoint/setpoint/internal/test/cluster"
	"github.com/setpoint/setpoint/reconcile"
)

var (
	packed = flag.Bool("compact", false, "use the compact store")
	strip  = flag.Bool("strip", false, "drop managedFields")
)

func main() { session.Main(start) }

func start(ctx context.Context, s *session.Session) (session.Reads, error) {
	opts := informer.Options{DropManagedFields: *strip}
	if *packed {
		opts.Store = compact.Store()
	}
	switch s.Kind {
	case session.Pods:
		return typed[*corev1.Pod](ctx, s, corev1.SchemeGroupVersion.WithResource(s.Kind), opts)
	case session.Secrets:
		return typed[*corev1.Secret](ctx, s, corev1.SchemeGroupVersion.WithResource(s.Kind), opts)
	case session.Certificates:
		return typed[*cluster.Certificate](ctx, s, cluster.Certificates, opts)
	}
	client, err := dynamic.NewForConfig(s.Config)
	if err != nil {
		return session.Reads{}, err
	}
	return control(ctx, s, informer.New(client.Resource(cluster.Certificates).Namespace, opts))
}

func typed[T crdclient.Object](ctx context.Context, s *session.Session, resource schema.GroupVersionResource, opts informer.Options) (session.Reads, error) {
	client, err := crdclient.New[T](s.Config, resource, crdclient.Options{})
	if err != nil {
		return session.Reads{}, err
	}
	return control(ctx, s, informer.New(client.Namespace, opts))
}

func control[T informer.Object](ctx context.Context, s *session.Session, objects *informer.Informer[T]) (session.Reads, error) {
	byOwner := objects.NewIndex(func(obj T) []string { return job.Owner(obj) })
	c, err := reconcile.New("cache", reconcile.For(objects, func(_ context.Context, _ *reconcile.Request, obj T) error {
		s.Ran(obj)
		return nil
	}), reconcile.Options{Sources: []informer.Source{objects.Changes()}, Workers: job.Workers, SyncTimeout: session.Patience})
	if err != nil {
		return session.Reads{}, err
	}
	go func() { log.Fatal(reconcile.Run(ctx, objects, c)) }()
	return session.Reads{
		Each: func(visit func(metav1.Object)) error {
			all, err := objects.List("", nil)
			for _, obj := range all {
				visit(obj)
			}
			return err
		},
		Get: func(key informer.Key) error {
			_, err := objects.Get(key)
			return err
		},
		ByOwner: func(uid string) (int, error) {
			found, err := byOwner.List(uid)
			return len(found), err
		},
		ByLabel: func(namespace string, selector labels.Selector) (int, error) {
			found, err := objects.List(namespace, selector)
			return len(found), err
		},
	}, nil
}
