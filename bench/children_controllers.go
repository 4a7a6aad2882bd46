package main

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applycore "k8s.io/client-go/applyconfigurations/core/v1"
	applymeta "k8s.io/client-go/applyconfigurations/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	crcache "sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	crreconcile "sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/children"
)

func childrenOurs(ctx context.Context, config *rest.Config, namespace string) error {
	kube, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	scope, core := informer.Options{Namespaces: []string{namespace}}, corev1.SchemeGroupVersion
	configs, secrets := informer.New(kube.CoreV1().ConfigMaps, scope), informer.New(kube.CoreV1().Secrets, scope)
	set, err := children.New(secrets, children.Options{Kind: core.WithKind("Secret"), Owner: core.WithKind("ConfigMap")})
	if err != nil {
		return err
	}
	c, err := reconcile.New("children", reconcile.For(configs, func(ctx context.Context, _ *reconcile.Request, cm *corev1.ConfigMap) error {
		var want []*corev1.Secret
		for key, value := range cm.Data {
			want = append(want, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: cm.Name + "-" + key}, Data: map[string][]byte{"value": []byte(value)}})
		}
		return set.Sync(ctx, cm, want...)
	}), reconcile.Options{Workers: childrenWorkers, Sources: []informer.Source{configs.Changes()}})
	if err != nil {
		return err
	}
	return reconcile.Run(ctx, configs, secrets, c)
}

// childrenPeer does not prune, which would cost it no request here.
func childrenPeer(ctx context.Context, config *rest.Config, namespace string) error {
	mgr, err := manager.New(config, manager.Options{
		Metrics: metricsserver.Options{BindAddress: "0"},
		Cache:   crcache.Options{DefaultNamespaces: map[string]crcache.Config{namespace: {}}},
	})
	if err != nil {
		return err
	}
	apply := func(ctx context.Context, cm *corev1.ConfigMap) (crreconcile.Result, error) {
		owner := applymeta.OwnerReference().WithAPIVersion("v1").WithKind("ConfigMap").WithName(cm.Name).WithUID(cm.UID).
			WithController(true).WithBlockOwnerDeletion(true)
		for key, value := range cm.Data {
			secret := applycore.Secret(cm.Name+"-"+key, namespace).WithOwnerReferences(owner).WithData(map[string][]byte{"value": []byte(value)})
			if err := mgr.GetClient().Apply(ctx, secret, client.FieldOwner("peer"), client.ForceOwnership); err != nil {
				return crreconcile.Result{}, err
			}
		}
		return crreconcile.Result{}, nil
	}
	err = builder.ControllerManagedBy(mgr).For(&corev1.ConfigMap{}).Owns(&corev1.Secret{}).
		WithOptions(controller.Options{MaxConcurrentReconciles: childrenWorkers, SkipNameValidation: new(true)}).
		Complete(crreconcile.AsReconciler(mgr.GetClient(), childrenReconciler(apply)))
	if err != nil {
		return err
	}
	return mgr.Start(ctx)
}

type childrenReconciler func(context.Context, *corev1.ConfigMap) (crreconcile.Result, error)

func (f childrenReconciler) Reconcile(ctx context.Context, cm *corev1.ConfigMap) (crreconcile.Result, error) {
	return f(ctx, cm)
}
