package main

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/children"
)

// run mirrors until ctx ends. kube is a real or a fake clientset.
func run(ctx context.Context, kube kubernetes.Interface) error {
	configs := informer.New(kube.CoreV1().ConfigMaps, informer.Options{})
	secrets := informer.New(kube.CoreV1().Secrets, informer.Options{LabelSelector: "mirrored=true"}) // so Sync prunes only ours
	core := corev1.SchemeGroupVersion
	mirrors, err := children.New(secrets, children.Options{Kind: core.WithKind("Secret"), Owner: core.WithKind("ConfigMap")})
	if err != nil {
		return err
	}

	mirror := func(ctx context.Context, _ *reconcile.Request, cm *corev1.ConfigMap) error {
		want, err := render(cm) // a Secret with the same data, if cm is labelled mirror=true
		if err != nil {
			return reconcile.Fatal(err) // no retry helps; wait for an edit
		}
		return mirrors.Sync(ctx, cm, want...) // creates, repairs and prunes; at rest it makes no request
	}
	c, err := reconcile.New("mirror", reconcile.For(configs, mirror), reconcile.Options{Sources: []informer.Source{configs.Changes()}})
	if err != nil {
		return err
	}
	return reconcile.Run(ctx, configs, secrets, c)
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
	// Another program may keep a Secret for the same ConfigMap. The label tells ours from it.
	metadata := metav1.ObjectMeta{Name: cm.Name, Labels: map[string]string{"mirrored": "true"}}
	return []*corev1.Secret{{ObjectMeta: metadata, StringData: cm.Data}}, nil
}
