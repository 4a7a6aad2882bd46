package app_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/app"
	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

func ExampleMain() {
	app.Main("mirror", setup)
}

// setup names the parts of a program that makes a Secret for each ConfigMap.
func setup(a *app.App) error {
	configs := informer.New(a.Kube.CoreV1().ConfigMaps, informer.Options{})
	a.Add(configs)

	mirror := func(ctx context.Context, _ *reconcile.Request, cm *corev1.ConfigMap) error {
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: cm.Name}, StringData: cm.Data}
		_, err := a.Kube.CoreV1().Secrets(cm.Namespace).Create(ctx, secret, metav1.CreateOptions{})
		if apierrors.IsAlreadyExists(err) {
			return nil
		}
		return err
	}
	return a.Controller("mirror", reconcile.For(configs, mirror), reconcile.Options{
		Sources: []informer.Source{configs.Changes()},
	})
}

// A controller that is built without the App would have no lease, so the App refuses it.
func ExampleApp_Add() {
	_, err := app.Parts("mirror", &rest.Config{Host: "http://127.0.0.1:1"}, func(a *app.App) error {
		configs := informer.New(a.Kube.CoreV1().ConfigMaps, informer.Options{})
		c, err := reconcile.New("mirror", func(context.Context, *reconcile.Request) error { return nil },
			reconcile.Options{Sources: []informer.Source{configs.Changes()}})
		a.Add(configs, c)
		return err
	})
	fmt.Println(err)
	// Output: App.Add: part 2 is the controller mirror, which would run on every replica; build it with App.Controller
}

func TestTheSameSetUpOnTheKit(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		h.Start(func(c reconciletest.Clients) ([]reconcile.Runner, error) {
			return app.Parts("mirror", c.Config, setup)
		})
		h.Add(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}})
		h.Settle()
		_, err := h.Kube.CoreV1().Secrets("shop").Get(t.Context(), "web", metav1.GetOptions{})
		require.NoError(t, err)
	})
}
