package main

import (
	"context"
	"io"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	crcache "sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	crreconcile "sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/setpoint/setpoint/app"
	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/children"
)

func childrenOurs(ctx context.Context, config *rest.Config, namespace string, timed func(func() error)) error {
	parts, err := app.Parts("children", config, func(a *app.App) error {
		configs := app.Watch[*corev1.ConfigMap](a, informer.Options{Namespaces: []string{namespace}})
		secrets := app.Own[*corev1.Secret](a, configs, children.Options{})
		return app.Reconcile(a, configs, app.Steps[*corev1.ConfigMap]{Apply: func(ctx context.Context, _ *reconcile.Request, cm *corev1.ConfigMap) error {
			timed(func() error {
				var want []*corev1.Secret
				for key, value := range cm.Data {
					want = append(want, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: cm.Name + "-" + key}, Data: map[string][]byte{"value": []byte(value)}})
				}
				return secrets.Sync(ctx, cm, want...)
			})
			return nil
		}})
	})
	if err != nil {
		return err
	}
	// It logs each write. The lines are made, as by default, and then dropped.
	logger := textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(io.Discard)))
	return reconcile.Run(klog.NewContext(ctx, logger), parts...)
}

func childrenPeer(ctx context.Context, config *rest.Config, namespace string, timed func(func() error)) error {
	mgr, err := manager.New(config, manager.Options{
		Metrics: metricsserver.Options{BindAddress: "0"},
		Cache:   crcache.Options{DefaultNamespaces: map[string]crcache.Config{namespace: {}}},
	})
	if err != nil {
		return err
	}
	write := func(ctx context.Context, req crreconcile.Request) error {
		cm := &corev1.ConfigMap{}
		if err := mgr.GetClient().Get(ctx, req.NamespacedName, cm); err != nil {
			return err
		}
		for key, value := range cm.Data {
			secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: cm.Name + "-" + key}}
			_, err := controllerutil.CreateOrUpdate(ctx, mgr.GetClient(), secret, func() error {
				secret.Data = map[string][]byte{"value": []byte(value)}
				return controllerutil.SetControllerReference(cm, secret, mgr.GetScheme())
			})
			if err != nil {
				return err
			}
		}
		return nil
	}
	err = builder.ControllerManagedBy(mgr).For(&corev1.ConfigMap{}).Owns(&corev1.Secret{}).
		WithOptions(controller.Options{SkipNameValidation: new(true)}).
		Complete(crreconcile.Func(func(ctx context.Context, req crreconcile.Request) (crreconcile.Result, error) {
			timed(func() error { return write(ctx, req) })
			return crreconcile.Result{}, nil
		}))
	if err != nil {
		return err
	}
	return mgr.Start(ctx)
}
