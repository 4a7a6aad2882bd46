package main

import (
	"context"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	crreconcile "sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/setpoint/setpoint/app"
	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
)

func labelsOurs(ctx context.Context, config *rest.Config, ran func(listing)) error {
	keys := make(chan informer.Key, labelsKeys)
	for n := range labelsKeys {
		keys <- informer.Key{Namespace: metav1.NamespaceDefault, Name: groupName(n)}
	}
	parts, err := app.Parts("labels", config, func(a *app.App) error {
		pods := app.Watch[*corev1.Pod](a, informer.Options{})
		return a.Controller("labels", func(ctx context.Context, req *reconcile.Request) error {
			start := time.Now()
			found, err := pods.Track(ctx).List(req.Key.Namespace, labels.SelectorFromSet(labels.Set{groupLabel: req.Key.Name}))
			ran(listing{time.Since(start), len(found), err})
			return nil
		}, reconcile.Options{Sources: []informer.Source{informer.Channel(keys)}})
	})
	if err != nil {
		return err
	}
	return reconcile.Run(ctx, parts...)
}

// labelsPeer reads an event's key off the Pod's label, so finding the key costs it nothing.
// It needs no run to subscribe, so it starts with only one, which shows that it has synced.
func labelsPeer(indexed bool) labelsController {
	return func(ctx context.Context, config *rest.Config, ran func(listing)) error {
		mapper := meta.NewDefaultRESTMapper(nil) // a replay has no discovery
		mapper.Add(corev1.SchemeGroupVersion.WithKind("Pod"), meta.RESTScopeNamespace)
		mgr, err := manager.New(config, manager.Options{
			Metrics:        metricsserver.Options{BindAddress: "0"},
			MapperProvider: func(*rest.Config, *http.Client) (meta.RESTMapper, error) { return mapper, nil },
		})
		if err == nil && indexed {
			err = mgr.GetFieldIndexer().IndexField(ctx, &corev1.Pod{}, groupLabel, func(pod client.Object) []string {
				return []string{pod.GetLabels()[groupLabel]}
			})
		}
		if err != nil {
			return err
		}
		request := func(group string) crreconcile.Request {
			return crreconcile.Request{NamespacedName: client.ObjectKey{Namespace: metav1.NamespaceDefault, Name: group}}
		}
		err = builder.ControllerManagedBy(mgr).Named("labels").
			WatchesRawSource(source.Func(func(_ context.Context, q workqueue.TypedRateLimitingInterface[crreconcile.Request]) error {
				q.Add(request(groupName(0)))
				return nil
			})).
			Watches(&corev1.Pod{}, handler.EnqueueRequestsFromMapFunc(func(_ context.Context, pod client.Object) []crreconcile.Request {
				return []crreconcile.Request{request(pod.GetLabels()[groupLabel])}
			}), builder.WithPredicates(predicate.Funcs{CreateFunc: func(e event.CreateEvent) bool { return !e.IsInInitialList }})).
			WithOptions(controller.Options{MaxConcurrentReconciles: 4, SkipNameValidation: new(true)}).
			Complete(crreconcile.Func(func(ctx context.Context, req crreconcile.Request) (crreconcile.Result, error) {
				var match client.ListOption = client.MatchingLabels{groupLabel: req.Name}
				if indexed {
					match = client.MatchingFields{groupLabel: req.Name}
				}
				start, found := time.Now(), &corev1.PodList{}
				err := mgr.GetClient().List(ctx, found, client.InNamespace(req.Namespace), match)
				ran(listing{time.Since(start), len(found.Items), err})
				return crreconcile.Result{}, nil
			}))
		if err != nil {
			return err
		}
		return mgr.Start(ctx)
	}
}
