package reconciletest_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/informer/crdclient"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

// Widget is a custom resource whose controllers make Secrets.
type Widget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Status            struct {
		Done  bool   `json:"done,omitempty"`
		Token string `json:"token,omitempty"`
	} `json:"status"`
}

func (w *Widget) DeepCopyObject() runtime.Object {
	c := *w
	c.ObjectMeta = *w.DeepCopy()
	return &c
}

var widgetCRD = reconciletest.CRD{
	Resource: schema.GroupVersionResource{Group: "shop.example", Version: "v1", Resource: "widgets"},
	Kind:     "Widget",
}

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: "shop", Name: name} }

// app is the memory of one process.
type app struct {
	clients reconciletest.Clients
	widgets *informer.Informer[*Widget]
	secrets *informer.Informer[*corev1.Secret]
	token   string
}

type step func(ctx context.Context, a *app, req *reconcile.Request, w *Widget) error

// controller builds a program that runs fn on each Widget.
func controller(fn step, tune ...func(*reconcile.Options)) func(reconciletest.Clients) ([]reconcile.Runner, error) {
	return func(c reconciletest.Clients) ([]reconcile.Runner, error) {
		client, err := crdclient.New[*Widget](c.Config, widgetCRD.Resource, crdclient.Options{})
		if err != nil {
			return nil, err
		}
		a := &app{
			clients: c,
			widgets: informer.New(client.Namespace, informer.Options{SharedLists: true}),
			secrets: informer.New(c.Kube.CoreV1().Secrets, informer.Options{}),
		}
		opts := reconcile.Options{Sources: []informer.Source{
			a.widgets.Changes(), a.secrets.Owners(schema.GroupKind{Group: "shop.example", Kind: "Widget"}),
		}}
		for _, f := range tune {
			f(&opts)
		}
		ctl, err := reconcile.New("widgets", reconcile.For(a.widgets, func(ctx context.Context, req *reconcile.Request, w *Widget) error {
			return fn(ctx, a, req, w)
		}), opts)
		return []reconcile.Runner{a.widgets, a.secrets, ctl}, err
	}
}

// startWith runs fn on one Widget, shop/web.
func startWith(h *reconciletest.Harness, fn step, tune ...func(*reconcile.Options)) {
	h.Install(widgetCRD)
	h.Add(&Widget{ObjectMeta: named("web")})
	h.Start(controller(fn, tune...))
}

func idle(context.Context, *app, *reconcile.Request, *Widget) error { return nil }

func childOf(w *Widget, name string) *corev1.Secret {
	secret := &corev1.Secret{ObjectMeta: named(name)}
	secret.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(w, widgetCRD.Resource.GroupVersion().WithKind("Widget"))}
	return secret
}

func widgetsOf(t *testing.T, h *reconciletest.Harness) crdclient.Interface[*Widget] {
	client, err := crdclient.New[*Widget](h.Config, widgetCRD.Resource, crdclient.Options{})
	require.NoError(t, err)
	return client.Namespace("shop")
}

func secretsOf(t *testing.T, h *reconciletest.Harness) []corev1.Secret {
	list, err := h.Kube.CoreV1().Secrets("shop").List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	return list.Items
}
