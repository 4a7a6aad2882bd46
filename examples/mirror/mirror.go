package main

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/app"
	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/children"
)

func setup(a *app.App) error {
	configs := app.Watch[*corev1.ConfigMap](a, informer.Options{})
	mirrors := app.Own[*corev1.Secret](a, configs, children.Options{})

	mirror := func(ctx context.Context, _ *reconcile.Request, cm *corev1.ConfigMap) error {
		want, err := render(cm) // a Secret with the same data, if cm is labelled mirror=true
		if err != nil {
			return reconcile.Fatal(err) // no retry helps; wait for an edit
		}
		return mirrors.Sync(ctx, cm, want...) // creates, repairs and prunes; at rest it makes no request
	}
	return app.Reconcile(a, configs, app.Steps[*corev1.ConfigMap]{Apply: mirror})
}

// render returns no Secret for a ConfigMap without the label. A selector on the ConfigMaps
// would cache less, but a ConfigMap that lost the label would then keep its Secret.
func render(cm *corev1.ConfigMap) ([]*corev1.Secret, error) {
	if cm.Labels["mirror"] != "true" {
		return nil, nil
	}
	if len(cm.BinaryData) > 0 {
		return nil, errors.New("binaryData is not mirrored")
	}
	return []*corev1.Secret{{ObjectMeta: metav1.ObjectMeta{Name: cm.Name}, StringData: cm.Data}}, nil
}
