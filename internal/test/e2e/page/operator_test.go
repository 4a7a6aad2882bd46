//go:build e2e && browser

package page_test

import (
	"context"
	"errors"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/ktesting"

	"github.com/setpoint/setpoint/app"
	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/children"
	"github.com/setpoint/setpoint/reconcile/status"
)

const crd = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: sites.shop.example}
spec:
  group: shop.example
  names: {kind: Site, plural: sites}
  scope: Namespaced
  versions:
  - name: v1
    served: true
    storage: true
    subresources: {status: {}}
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec: {type: object, additionalProperties: {type: string}}
          status:
            type: object
            properties:
              observedGeneration: {type: integer}
              conditions: {type: array, items: {type: object, x-kubernetes-preserve-unknown-fields: true}}
`

var siteKind = informer.Kind{GroupVersionKind: schema.GroupVersionKind{Group: "shop.example", Version: "v1", Kind: "Site"}, Resource: "sites", Namespaced: true}

// setup is an operator that keeps a Deployment for each Site, and a ConfigMap for each of its pages.
func setup(a *app.App) error {
	app.Define[*unstructured.Unstructured](a, []byte(crd), "v1")
	sites := app.Watch[*unstructured.Unstructured](a, informer.Options{Kind: siteKind})
	secrets := app.Watch[*corev1.Secret](a, informer.Options{})
	services := app.Watch[*corev1.Service](a, informer.Options{})
	deployments := app.Own[*appsv1.Deployment](a, sites, children.Options{})
	configMaps := app.Own[*corev1.ConfigMap](a, sites, children.Options{})

	return app.Reconcile(a, sites, app.Steps[*unstructured.Unstructured]{Apply: func(ctx context.Context, _ *reconcile.Request, site *unstructured.Unstructured) error {
		spec, _, _ := unstructured.NestedStringMap(site.Object, "spec")
		if spec["failWith"] != "" {
			return reconcile.Fatal(errors.New(spec["failWith"]))
		}
		secret, err := secrets.Track(ctx).Get(informer.Key{Namespace: site.GetNamespace(), Name: "database"})
		if apierrors.IsNotFound(err) {
			return reconcile.Fatal(status.Reason("SecretMissing", err))
		} else if err != nil {
			return err
		}
		if _, err := services.Track(ctx).List(site.GetNamespace(), nil); err != nil {
			return err
		}
		labels := map[string]string{"site": site.GetName()}
		d := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: site.GetName()}}
		d.Spec.Selector, d.Spec.Template.Labels = &metav1.LabelSelector{MatchLabels: labels}, labels
		d.Spec.Template.Spec.Containers = []corev1.Container{{Name: "web", Image: "web", ImagePullPolicy: corev1.PullPolicy(spec["pull"])}}
		_, err = deployments.Apply(ctx, site, d)
		var pages []*corev1.ConfigMap
		for page := range strings.FieldsSeq(spec["pages"]) {
			pages = append(pages, &corev1.ConfigMap{
				ObjectMeta: metav1.ObjectMeta{Name: site.GetName() + "-" + page},
				Data:       map[string]string{"password": string(secret.Data["password"])},
			})
		}
		return errors.Join(err, configMaps.Sync(ctx, site, pages...))
	}})
}

// runOperator returns the admin address of an operator that ends with the test.
func runOperator(t *testing.T, opts app.Options) string {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, free.Close())
	opts.HTTPAddr, opts.AdminAddr = "127.0.0.1:0", free.Addr().String()
	ended := make(chan error, 1)
	go func() {
		ended <- app.Run(klog.NewContext(t.Context(), ktesting.NewLogger(t, ktesting.NewConfig(ktesting.Verbosity(0)))), "site-operator", opts, setup)
	}()
	t.Cleanup(func() { assert.NoError(t, <-ended) })
	return opts.AdminAddr
}
