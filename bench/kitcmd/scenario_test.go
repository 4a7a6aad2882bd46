//go:build e2e

// Package kitcmd_test is one scenario, on the test kit and on a new control plane.
// It is a test binary because the kit needs a *testing.T. Each test prints the
// time that it took, in which the kit's teardown counts and the control plane's does not.
package kitcmd_test

import (
	"context"
	"fmt"
	"reflect"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/test/controlplane"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

const (
	namespace = "bench"
	objects   = 10
)

func TestOnKit(t *testing.T) {
	began := time.Now()
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		h.Start(func(c reconciletest.Clients) ([]reconcile.Runner, error) { return mirror(c.Kube) })
		scenario(t, h.Kube, func(done func() bool) {
			h.Settle()
			require.True(t, done())
		})
	})
	fmt.Println("seconds:", time.Since(began).Seconds())
}

func TestOnControlPlane(t *testing.T) {
	began := time.Now()
	cp, err := controlplane.Start(t.Context(), controlplane.Options{})
	require.NoError(t, err)
	defer func() { require.NoError(t, cp.Stop()) }()
	kube := kubernetes.NewForConfigOrDie(cp.Config())
	parts, err := mirror(kube)
	require.NoError(t, err)

	ctx, stop := context.WithCancel(t.Context())
	stopped := make(chan error)
	go func() { stopped <- reconcile.Run(ctx, parts...) }()
	defer func() {
		stop()
		require.NoError(t, <-stopped)
	}()
	scenario(t, kube, func(done func() bool) { require.Eventually(t, done, time.Minute, 2*time.Millisecond) })
	fmt.Println("seconds:", time.Since(began).Seconds())
}

// scenario creates, edits and deletes ConfigMaps, and awaits their Secrets after each round.
func scenario(t *testing.T, kube kubernetes.Interface, await func(done func() bool)) {
	ctx, configs := t.Context(), kube.CoreV1().ConfigMaps(namespace)
	_, err := kube.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}, metav1.CreateOptions{})
	require.NoError(t, err)
	round := func(value string, secrets int, act func(*corev1.ConfigMap) error) {
		for i := range objects {
			require.NoError(t, act(&corev1.ConfigMap{
				ObjectMeta: metav1.ObjectMeta{Name: strconv.Itoa(i)}, BinaryData: map[string][]byte{"value": []byte(value)},
			}))
		}
		await(func() bool {
			list, err := kube.CoreV1().Secrets(namespace).List(ctx, metav1.ListOptions{})
			if err != nil {
				return false
			}
			for _, secret := range list.Items {
				if string(secret.Data["value"]) != value {
					return false
				}
			}
			return len(list.Items) == secrets
		})
	}
	round("one", objects, func(cm *corev1.ConfigMap) error {
		_, err := configs.Create(ctx, cm, metav1.CreateOptions{})
		return err
	})
	round("two", objects, func(cm *corev1.ConfigMap) error {
		_, err := configs.Update(ctx, cm, metav1.UpdateOptions{})
		return err
	})
	round("", 0, func(cm *corev1.ConfigMap) error { return configs.Delete(ctx, cm.Name, metav1.DeleteOptions{}) })
}

// mirror keeps a Secret for each ConfigMap.
func mirror(kube kubernetes.Interface) ([]reconcile.Runner, error) {
	only := informer.Options{Namespaces: []string{namespace}}
	configs, secrets := informer.New(kube.CoreV1().ConfigMaps, only), informer.New(kube.CoreV1().Secrets, only)
	c, err := reconcile.New("mirror", func(ctx context.Context, req *reconcile.Request) error {
		cm, err := configs.Get(req.Key)
		secret, secretErr := secrets.Get(req.Key)
		switch {
		case apierrors.IsNotFound(err) && secretErr == nil:
			err = secrets.Delete(ctx, secret, metav1.DeleteOptions{})
		case err != nil:
		case apierrors.IsNotFound(secretErr):
			secret = &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: cm.Name}, Data: cm.BinaryData}
			_, err = secrets.Create(ctx, secret, metav1.CreateOptions{})
		case secretErr != nil:
			err = secretErr
		case !reflect.DeepEqual(secret.Data, cm.BinaryData):
			secret.Data = cm.BinaryData
			_, err = secrets.Update(ctx, secret, metav1.UpdateOptions{})
		}
		if apierrors.IsNotFound(err) {
			return nil
		}
		return err
	}, reconcile.Options{Sources: []informer.Source{configs.Changes(), secrets.Changes()}})
	return []reconcile.Runner{configs, secrets, c}, err
}
