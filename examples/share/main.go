// Command share hands a Secret's keys to others. It merges them into a Secret that someone
// else keeps, and it copies the Secret to the namespaces that ask for it.
package main

import (
	"context"
	_ "embed"
	"errors"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/setpoint/setpoint/app"
	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/children"
	"github.com/setpoint/setpoint/reconcile/status"
)

// acceptLabel is on a Namespace, and names the one from which it takes copies. Without it,
// anyone who may create a Share could put Secrets in every namespace.
const acceptLabel = "share.example/accept-from"

//go:embed crd.yaml
var crd []byte

func main() { app.Main("share", setup) }

func setup(a *app.App) error {
	app.Define[*Share](a, crd, "v1")
	shares := app.Watch[*Share](a, informer.Options{})
	// A namespace that stops asking loses its copy even while another write fails, hence PruneAlways.
	c := controller{
		secrets:    app.Watch[*corev1.Secret](a, informer.Options{}),
		namespaces: app.Watch[*corev1.Namespace](a, informer.Options{}),
		copies:     app.Own[*corev1.Secret](a, shares, children.Options{Anywhere: true, PruneAlways: true}),
		merged:     app.Patch[*corev1.Secret](a, shares, children.Options{}),
	}
	return app.Reconcile(a, shares, app.Steps[*Share]{Apply: c.sync})
}

type controller struct {
	secrets    *informer.Informer[*corev1.Secret]
	namespaces *informer.Informer[*corev1.Namespace]
	copies     *children.Set[*corev1.Secret]
	merged     *children.Patches[*corev1.Secret]
}

func (c controller) sync(ctx context.Context, _ *reconcile.Request, share *Share) error {
	source, err := c.secrets.Track(ctx).Get(informer.Key{Namespace: share.Namespace, Name: share.Spec.Secret})
	if apierrors.IsNotFound(err) {
		return reconcile.Fatal(status.Reason("SecretMissing", err))
	} else if err != nil {
		return err
	}
	takers, err := c.namespaces.Track(ctx).List("", labels.SelectorFromSet(labels.Set{acceptLabel: share.Namespace}))
	if err != nil {
		return err
	}

	var copies, merged []*corev1.Secret
	for _, namespace := range takers {
		if namespace.Name != share.Namespace && namespace.DeletionTimestamp == nil {
			copies = append(copies, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace.Name, Name: share.Name}, Data: source.Data})
		}
	}
	if name := share.Spec.MergeInto; name != "" {
		merged = append(merged, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: source.Data})
	}
	return errors.Join(c.copies.Sync(ctx, share, copies...), c.merged.Sync(ctx, share, merged...))
}
