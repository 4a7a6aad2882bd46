package app_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/app"
	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/informer/crdclient"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/children"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
	"github.com/setpoint/setpoint/reconcile/status"
)

// lamp is deliberately not named after its kind.
type lamp struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Status            struct {
		Conditions []metav1.Condition `json:"conditions,omitempty"`
	} `json:"status"`
}

func (l *lamp) DeepCopyObject() runtime.Object {
	out := *l
	out.ObjectMeta, out.Status.Conditions = *l.ObjectMeta.DeepCopy(), slices.Clone(l.Status.Conditions)
	return &out
}

const lightsCRD = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: lights.home.example}
spec:
  group: home.example
  names: {plural: lights, kind: Light}
  scope: Cluster
  versions:
  - name: v1
    served: true
    storage: true
    subresources: {status: {}}
    schema:
      openAPIV3Schema:
        type: object
        properties:
          status: {type: object, properties: {conditions: {type: array, items: {type: object, x-kubernetes-preserve-unknown-fields: true}}}}
`

var (
	lights     = informer.Kind{GroupVersionKind: schema.GroupVersionKind{Group: "home.example", Version: "v1", Kind: "Light"}, Resource: "lights"}
	configKind = informer.Kind{GroupVersionKind: corev1.SchemeGroupVersion.WithKind("ConfigMap"), Resource: "configmaps", Namespaced: true}
)

func setUpOffline(setup func(*app.App)) error {
	_, err := app.Parts("test", &rest.Config{Host: "http://127.0.0.1:1"}, func(a *app.App) error { setup(a); return nil })
	return err
}

func startOnKit(h *reconciletest.Harness, setup func(*app.App) error) {
	h.Start(func(c reconciletest.Clients) ([]reconcile.Runner, error) { return app.Parts("test", c.Config, setup) })
}

func watchLamps(a *app.App) *informer.Informer[*lamp] {
	app.Define[*lamp](a, []byte(lightsCRD), "v1")
	return app.Watch[*lamp](a, informer.Options{})
}

func leaveAlone[T informer.Object](context.Context, *reconcile.Request, T) error { return nil }

func TestEachMistakeSaysWhatToWrite(t *testing.T) {
	type steps = app.Steps[*lamp]
	none := informer.Options{}
	for want, mistake := range map[string]func(*app.App){
		"first call app.Define[*app_test.lamp](a, manifest, version)": func(a *app.App) {
			lamps := app.Watch[*lamp](a, none)
			lamps.NewIndex(func(*lamp) []string { return nil })
			assert.Error(t, app.Own[*corev1.Secret](a, lamps, children.Options{}).Sync(t.Context(), &lamp{}))
			assert.NoError(t, app.Reconcile(a, lamps, steps{Apply: leaveAlone[*lamp]}), "it only follows from the first")
		},
		`does not serve version "v2": pass one of ["v1"]`: func(a *app.App) {
			app.Define[*lamp](a, []byte(lightsCRD), "v2")
			app.Watch[*lamp](a, none)
		},
		"the manifest has 2 CustomResourceDefinitions": func(a *app.App) { app.Define[*lamp](a, []byte(lightsCRD+"---"+lightsCRD), "v1") },
		"reading the manifest":                         func(a *app.App) { app.Define[*lamp](a, []byte("a: [b"), "v1") },
		"a spec.scope of Namespaced or Cluster": func(a *app.App) {
			app.Define[*lamp](a, []byte(strings.Replace(lightsCRD, "Cluster", "cluster", 1)), "v1")
		},
		"defined already": func(a *app.App) {
			watchLamps(a)
			app.Define[*lamp](a, []byte(strings.ReplaceAll(lightsCRD, "v1\n    ", "v2\n    ")), "v2")
		},
		"say which in informer.Options.Kind": func(a *app.App) { app.Watch[*unstructured.Unstructured](a, none) },
		"needs a Version, a Kind and a Resource": func(a *app.App) {
			app.Watch[*lamp](a, informer.Options{Kind: informer.Kind{Resource: "lights"}})
		},
		"leave the option out": func(a *app.App) { app.Watch[*corev1.Secret](a, informer.Options{Kind: configKind}) },
		"option LabelSelector": func(a *app.App) { app.Watch[*corev1.Secret](a, informer.Options{LabelSelector: "a in b"}) },
		"set Options.Resource to a name for a second one": func(a *app.App) {
			app.Watch[*corev1.Secret](a, informer.Options{LabelSelector: "a"})
			app.Watch[*corev1.Secret](a, informer.Options{LabelSelector: "b"})
		},
		"the steps have no Apply": func(a *app.App) { _ = app.Reconcile(a, watchLamps(a), steps{}) },
		`write Finalizer: "example.com/cleanup"`: func(a *app.App) {
			_ = app.Reconcile(a, watchLamps(a), steps{Apply: leaveAlone[*lamp], Cleanup: leaveAlone[*lamp]})
		},
		`the Finalizer "a b"`: func(a *app.App) {
			_ = app.Reconcile(a, watchLamps(a), steps{Apply: leaveAlone[*lamp], Cleanup: leaveAlone[*lamp], Finalizer: "a b"})
		},
		"the informer is nil": func(a *app.App) { _ = app.Reconcile(a, nil, steps{Apply: leaveAlone[*lamp]}) },
		"no status is kept": func(a *app.App) {
			_ = app.Reconcile(a, watchLamps(a), steps{Apply: leaveAlone[*lamp], NoStatus: true, Status: status.Options[*lamp]{Types: []string{"Lit"}}})
		},
		"set NoStatus in one of them": func(a *app.App) {
			_ = app.Reconcile(a, watchLamps(a), steps{Apply: leaveAlone[*lamp]})
			_ = app.Reconcile(a, watchLamps(a), steps{Apply: leaveAlone[*lamp], Name: "second"})
		},
		"add `subresources: {status: {}}`": func(a *app.App) {
			app.Define[*lamp](a, []byte(strings.Replace(lightsCRD, "subresources: {status: {}}", "", 1)), "v1")
			_ = app.Reconcile(a, app.Watch[*lamp](a, none), steps{Apply: leaveAlone[*lamp]})
		},
	} {
		t.Run(want, func(t *testing.T) {
			err := setUpOffline(mistake)
			require.ErrorContains(t, err, want)
			assert.NotContains(t, err.Error(), "\napp.", "one mistake is reported once")
		})
	}
}

func TestTheSetUpFailsWithAllItsMistakesOnce(t *testing.T) {
	_, err := app.Parts("test", &rest.Config{Host: "http://127.0.0.1:1"}, func(a *app.App) error {
		app.Watch[*lamp](a, informer.Options{})
		return app.Reconcile(a, app.Watch[*corev1.Secret](a, informer.Options{}), app.Steps[*corev1.Secret]{})
	})
	require.Error(t, err)
	assert.Regexp(t, `^app.Watch\[\*app_test.lamp\]: .*\napp.Reconcile\[\*v1.Secret\]: the steps have no Apply.*$`, err.Error())
}

func TestATypeAndKindHaveOneInformerInWhicheverOrder(t *testing.T) {
	require.NoError(t, setUpOffline(func(a *app.App) {
		first := app.Watch[*corev1.Secret](a, informer.Options{})
		assert.Same(t, first, app.Watch[*corev1.Secret](a, informer.Options{LabelSelector: "a"}))
		assert.Same(t, first, app.Watch[*corev1.Secret](a, informer.Options{LabelSelector: "a"}))
		assert.Same(t, first, app.Watch[*corev1.Secret](a, informer.Options{}))
		assert.Equal(t, "a", first.Options().LabelSelector)
		assert.NotSame(t, first, app.Watch[*corev1.Secret](a, informer.Options{LabelSelector: "b", Resource: "others"}))
		assert.NotSame(t, app.Watch[*unstructured.Unstructured](a, informer.Options{Kind: lights}), app.Watch[*unstructured.Unstructured](a, informer.Options{Kind: configKind}))
	}))
}

func TestWatchServesEveryFormOfAnObjectAndAPlainReadWaitsForIt(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		h.Install(reconciletest.CRD{Manifest: []byte(lightsCRD)})
		hall := &unstructured.Unstructured{}
		hall.SetGroupVersionKind(lights.GroupVersionKind)
		hall.SetName("hall")
		h.Add(hall, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}})
		hallKey, webKey := informer.Key{Name: "hall"}, informer.Key{Namespace: "shop", Name: "web"}
		var results []error
		startOnKit(h, func(a *app.App) error {
			typed := app.Watch[*lamp](a, informer.Options{Kind: lights})
			wholeLights, wholeConfigs := app.Watch[*unstructured.Unstructured](a, informer.Options{Kind: lights}), app.Watch[*unstructured.Unstructured](a, informer.Options{Kind: configKind})
			bareLights, bareConfigs := app.Watch[*metav1.PartialObjectMetadata](a, informer.Options{Kind: lights}), app.Watch[*metav1.PartialObjectMetadata](a, informer.Options{Kind: configKind})
			// This controller has no cache among its sources, so nothing but the App holds it back.
			return a.Task("read", func(context.Context) error {
				results = []error{errorOf(typed.Get(hallKey)), errorOf(wholeLights.Get(hallKey)), errorOf(bareLights.Get(hallKey)),
					errorOf(wholeConfigs.Get(webKey)), errorOf(bareConfigs.Get(webKey))}
				return nil
			})
		})
		h.Settle()
		assert.Equal(t, make([]error, 5), results)
	})
}

func errorOf[T any](_ T, err error) error { return err }

func TestReconcileKeepsTheStatusOfADefinedKindInBothStepsAndOfNoOther(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		h.Install(reconciletest.CRD{Manifest: []byte(lightsCRD)})
		h.Add(&appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}})
		stuck := true
		startOnKit(h, func(a *app.App) error {
			_ = app.Reconcile(a, app.Watch[*appsv1.Deployment](a, informer.Options{}), app.Steps[*appsv1.Deployment]{Apply: leaveAlone[*appsv1.Deployment]})
			return app.Reconcile(a, watchLamps(a), app.Steps[*lamp]{
				Apply: leaveAlone[*lamp], Finalizer: "home.example/off",
				Cleanup: func(context.Context, *reconcile.Request, *lamp) error {
					if stuck {
						return status.Reason("SwitchStuck", assert.AnError)
					}
					return nil
				},
			})
		})
		client, err := crdclient.New[*lamp](h.Config, lights.GroupVersion().WithResource("lights"), crdclient.Options{Kind: "Light"})
		require.NoError(t, err)
		reason := func() string {
			h.Advance(time.Second)
			hall, err := client.Get(t.Context(), "hall", metav1.GetOptions{})
			require.NoError(t, err)
			return meta.FindStatusCondition(hall.Status.Conditions, "Ready").Reason
		}
		require.NoError(t, errorOf(client.Create(t.Context(), &lamp{ObjectMeta: metav1.ObjectMeta{Name: "hall"}}, metav1.CreateOptions{})))
		assert.Equal(t, "Reconciled", reason())
		require.NoError(t, client.Delete(t.Context(), "hall", metav1.DeleteOptions{}))
		assert.Equal(t, "SwitchStuck", reason())
		stuck = false
		h.Advance(time.Minute)
		assert.True(t, apierrors.IsNotFound(errorOf(client.Get(t.Context(), "hall", metav1.GetOptions{}))))

		assert.NotContains(t, fmt.Sprint(h.Writes()), "deployments")
		assert.Subset(t, controllersThatRan(h), []string{"deployment", "light"})
	})
}

func controllersThatRan(h *reconciletest.Harness) (names []string) {
	for _, run := range h.Runs() {
		names = append(names, run.Controller)
	}
	return names
}
