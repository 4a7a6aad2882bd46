// Cachepeer is the cache benchmarks' controller on controller-runtime. It is told the
// kinds, so that it spends no more on discovery than Setpoint does.
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	crlog "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/setpoint/setpoint/bench/cachecmd/session"
	"github.com/setpoint/setpoint/bench/wholecmd/job"
	"github.com/setpoint/setpoint/controllerruntime/crcache"
	"github.com/setpoint/setpoint/internal/test/cluster"
)

var packed = flag.Bool("packed", false, "use crcache")

var certificateKind = cluster.Certificates.GroupVersion().WithKind("Certificate")

type certificateList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []cluster.Certificate `json:"items"`
}

func (l *certificateList) DeepCopyObject() runtime.Object {
	out := &certificateList{TypeMeta: l.TypeMeta, ListMeta: *l.ListMeta.DeepCopy()}
	for n := range l.Items {
		out.Items = append(out.Items, *l.Items[n].DeepCopyObject().(*cluster.Certificate))
	}
	return out
}

func main() { session.Main(start) }

func newObject(kind string) client.Object {
	switch kind {
	case session.Pods:
		return &corev1.Pod{}
	case session.Secrets:
		return &corev1.Secret{}
	case session.Certificates:
		return &cluster.Certificate{}
	}
	obj := &unstructured.Unstructured{}
	obj.SetGroupVersionKind(certificateKind)
	return obj
}

func newManager(config *rest.Config) (manager.Manager, error) {
	scheme, mapper := runtime.NewScheme(), meta.NewDefaultRESTMapper(nil)
	if err := corev1.AddToScheme(scheme); err != nil {
		return nil, err
	}
	scheme.AddKnownTypes(certificateKind.GroupVersion(), &cluster.Certificate{})
	scheme.AddKnownTypeWithName(certificateKind.GroupVersion().WithKind("CertificateList"), &certificateList{})
	metav1.AddToGroupVersion(scheme, certificateKind.GroupVersion())
	mapper.Add(certificateKind, meta.RESTScopeNamespace)
	mapper.Add(corev1.SchemeGroupVersion.WithKind("Pod"), meta.RESTScopeNamespace)
	mapper.Add(corev1.SchemeGroupVersion.WithKind("Secret"), meta.RESTScopeNamespace)
	opts := manager.Options{
		Scheme:         scheme,
		MapperProvider: func(*rest.Config, *http.Client) (meta.RESTMapper, error) { return mapper, nil },
		Metrics:        metricsserver.Options{BindAddress: "0"},
		Cache:          cache.Options{DefaultTransform: cache.TransformStripManagedFields()},
	}
	if *packed {
		opts.NewCache = crcache.New
	}
	return manager.New(config, opts)
}

func start(ctx context.Context, s *session.Session) (session.Reads, error) {
	crlog.SetLogger(klog.Background())
	mgr, err := newManager(s.Config)
	if err != nil {
		return session.Reads{}, err
	}
	objects := mgr.GetCache()
	err = errors.Join(
		objects.IndexField(ctx, newObject(s.Kind), "owner", func(obj client.Object) []string { return job.Owner(obj) }),
		builder.ControllerManagedBy(mgr).For(newObject(s.Kind)).WithOptions(controller.Options{MaxConcurrentReconciles: job.Workers, CacheSyncTimeout: session.Patience}).
			Complete(reconcile.Func(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
				obj := newObject(s.Kind)
				err := objects.Get(ctx, req.NamespacedName, obj)
				if err == nil {
					s.Ran(obj)
				}
				return reconcile.Result{}, client.IgnoreNotFound(err)
			})))
	if err != nil {
		return session.Reads{}, err
	}
	go func() { log.Fatal(mgr.Start(ctx)) }()
	return session.Reads{ // only Pods are read this way
		Each: func(visit func(metav1.Object)) error {
			var all corev1.PodList
			err := objects.List(ctx, &all, client.UnsafeDisableDeepCopy)
			for n := range all.Items {
				visit(&all.Items[n])
			}
			return err
		},
		Get: func(key toolscache.ObjectName) error { return objects.Get(ctx, key.AsNamespacedName(), &corev1.Pod{}) },
		ByOwner: func(uid string) (int, error) {
			var found corev1.PodList
			err := objects.List(ctx, &found, client.MatchingFields{"owner": uid})
			return len(found.Items), err
		},
		ByLabel: func(namespace string, selector labels.Selector) (int, error) {
			var found corev1.PodList
			err := objects.List(ctx, &found, client.InNamespace(namespace), client.MatchingLabelsSelector{Selector: selector})
			return len(found.Items), err
		},
	}, nil
}
