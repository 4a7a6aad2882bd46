package planted_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/app"
	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/informer/compact"
	"github.com/setpoint/setpoint/informer/crdclient"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/children"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
	"github.com/setpoint/setpoint/reconcile/status"
)

// conditionedSite is a Site whose status is kept by package status.
type conditionedSite struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              SiteSpec `json:"spec"`
	Status            struct {
		Conditions []metav1.Condition `json:"conditions,omitempty"`
	} `json:"status"`
}

func (s *conditionedSite) DeepCopyObject() runtime.Object {
	c := *s
	c.ObjectMeta, c.Status.Conditions = *s.DeepCopy(), slices.Clone(s.Status.Conditions)
	return &c
}

func (s *conditionedSite) site() *Site { return &Site{ObjectMeta: s.ObjectMeta, Spec: s.Spec} }

// withLibraries is the same operator, built from the opt-in packages.
func withLibraries(a *app.App, outside *cloud) error {
	client, err := crdclient.New[*conditionedSite](a.Config, siteResource, crdclient.Options{})
	if err != nil {
		return err
	}
	packed := informer.Options{Store: compact.Store()}
	sites, secrets := informer.New(client.Namespace, packed), informer.New(a.Kube.CoreV1().Secrets, packed)
	configs, deployments := informer.New(a.Kube.CoreV1().ConfigMaps, packed), informer.New(a.Kube.AppsV1().Deployments, packed)
	a.Add(sites, secrets, configs, deployments)
	configSet, configErr := children.New(configs, children.Options{Kind: corev1.SchemeGroupVersion.WithKind("ConfigMap"), Owner: siteKind})
	deploymentSet, deploymentErr := children.New(deployments, children.Options{Kind: appsv1.SchemeGroupVersion.WithKind("Deployment"), Owner: siteKind})
	if err := errors.Join(configErr, deploymentErr); err != nil {
		return err
	}
	sync := func(ctx context.Context, _ *reconcile.Request, s *conditionedSite) error {
		secret, err := secrets.Track(ctx).Get(informer.Key{Namespace: s.Namespace, Name: s.Spec.SecretName})
		if apierrors.IsNotFound(err) {
			status.Progressing(ctx, "NoSecret", "waiting for the Secret")
			return nil
		}
		if err != nil {
			return err
		}
		config, deployment := configOf(s.site(), bucketOf(s.site())), deploymentOf(s.site(), secret)
		config.OwnerReferences, deployment.OwnerReferences = nil, nil
		return errors.Join(outside.put(bucketOf(s.site()), s.Spec.Title), configSet.Sync(ctx, s, config), deploymentSet.Sync(ctx, s, deployment))
	}
	cleanUp := func(_ context.Context, _ *reconcile.Request, s *conditionedSite) error {
		return outside.delete(bucketOf(s.site()))
	}
	opts := status.Options[*conditionedSite]{Conditions: func(s *conditionedSite) *[]metav1.Condition { return &s.Status.Conditions }}
	return a.Controller("sites", reconcile.WithFinalizer(sites, "web.example/bucket", status.Keep(sites, opts, sync), cleanUp),
		reconcile.Options{Sources: []informer.Source{sites.Changes()}})
}

func TestAControllerOfOptInPackagesPassesTheAudit(t *testing.T) {
	reconciletest.Audit(t, quickly(func(t *testing.T, h *reconciletest.Harness) func() {
		h.CollectGarbage()
		h.Install(reconciletest.CRD{Resource: siteResource, Kind: siteKind.Kind})
		client, err := crdclient.New[*conditionedSite](h.Config, siteResource, crdclient.Options{})
		require.NoError(t, err)
		sites, outside := client.Namespace("acme"), newCloud(h)
		h.Add(
			&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "acme", Name: "token"}, Data: map[string][]byte{"token": []byte("t1")}},
			&Site{ObjectMeta: metav1.ObjectMeta{Namespace: "acme", Name: "shop"}, Spec: SiteSpec{Title: "Old", Replicas: 1, SecretName: "token"}},
		)
		h.Start(func(c reconciletest.Clients) ([]reconcile.Runner, error) {
			return app.Parts("sites", c.Config, func(a *app.App) error { return withLibraries(a, outside) })
		})
		h.Settle()
		_, err = sites.Patch(t.Context(), "shop", types.MergePatchType, []byte(`{"spec": {"title": "New"}}`), metav1.PatchOptions{})
		require.NoError(t, err)
		h.Settle()
		shop, err := sites.Get(t.Context(), "shop", metav1.GetOptions{})
		require.NoError(t, err)
		require.True(t, meta.IsStatusConditionTrue(shop.Status.Conditions, "Ready"))
		require.NoError(t, sites.Delete(t.Context(), "shop", metav1.DeleteOptions{}))
		return func() { assert.Empty(t, outside.buckets()) }
	}))
}
