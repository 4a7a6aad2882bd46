// Package mirror is a whole controller for tests to run in their own process. It
// keeps a Secret beside each ConfigMap that is labelled mirror=true, with nothing
// but the core packages.
package mirror

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
)

// Run mirrors until ctx ends. kube is a real or a fake clientset.
func Run(ctx context.Context, kube kubernetes.Interface) error {
	configs := informer.New(kube.CoreV1().ConfigMaps, informer.Options{LabelSelector: "mirror=true"})
	secrets := informer.New(kube.CoreV1().Secrets, informer.Options{})

	mirror := func(ctx context.Context, req *reconcile.Request, cm *corev1.ConfigMap) error {
		want, err := render(cm) // a Secret of the same name, owned by cm
		if err != nil {
			return reconcile.Fatal(err) // no retry helps; wait for an edit
		}
		have, err := secrets.Get(req.Key)
		switch {
		case apierrors.IsNotFound(err): // the next Get sees this Create, however late the watch is
			_, err = secrets.Create(ctx, want, metav1.CreateOptions{})
		case err == nil && metav1.IsControlledBy(have, cm) && !equality.Semantic.DeepEqual(have.Data, want.Data):
			have.Data = want.Data
			_, err = secrets.Update(ctx, have, metav1.UpdateOptions{})
		}
		return err
	}
	c, err := reconcile.New("mirror", reconcile.For(configs, mirror), reconcile.Options{
		Sources: []informer.Source{configs.Changes(), secrets.Owners(schema.GroupKind{Kind: "ConfigMap"})},
	})
	if err != nil {
		return err
	}
	return reconcile.Run(ctx, configs, secrets, c)
}

func render(cm *corev1.ConfigMap) (*corev1.Secret, error) {
	if len(cm.BinaryData) > 0 {
		return nil, errors.New("binaryData is not mirrored")
	}
	secret := &corev1.Secret{Data: map[string][]byte{}, ObjectMeta: metav1.ObjectMeta{
		Namespace:       cm.Namespace,
		Name:            cm.Name,
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(cm, corev1.SchemeGroupVersion.WithKind("ConfigMap"))},
	}}
	for name, value := range cm.Data {
		secret.Data[name] = []byte(value)
	}
	return secret, nil
}
