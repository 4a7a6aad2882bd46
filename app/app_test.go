package app_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/app"
	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
	"github.com/setpoint/setpoint/webhook"
)

// unused is a config through which no test sends anything.
var unused = &rest.Config{Host: "http://127.0.0.1:1"}

func onKit(setup func(*app.App) error) func(reconciletest.Clients) ([]reconcile.Runner, error) {
	return func(c reconciletest.Clients) ([]reconcile.Runner, error) { return app.Parts("demo", c.Config, setup) }
}

func idle(context.Context, *reconcile.Request) error { return nil }

func withSource() reconcile.Options {
	return reconcile.Options{Sources: []informer.Source{new(informer.Handler)}}
}

func TestPartsTakeNoLeaseAndAreNotRateLimited(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		for n := range 100 {
			h.Add(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: fmt.Sprint("web-", n)}})
		}
		h.Start(onKit(setup))
		h.Advance(time.Second)
		require.Len(t, h.Writes(), 100)
		for _, write := range h.Writes() {
			assert.Equal(t, "secrets", write.Resource)
		}
	})
}

func TestPartsLeaveTheCallersConfigAlone(t *testing.T) {
	config := &rest.Config{Host: unused.Host, QPS: 3, Burst: 3}
	_, err := app.Parts("demo", config, func(a *app.App) error {
		assert.InDelta(t, 3, a.Config.QPS, 0, "a limit that was asked for stays")
		assert.Regexp(t, "^demo/", a.Config.UserAgent)
		assert.Equal(t, "default", a.Namespace)
		return a.Controller("idle", idle, withSource())
	})
	require.NoError(t, err)
	assert.Equal(t, &rest.Config{Host: unused.Host, QPS: 3, Burst: 3}, config)
}

func widgets() webhook.ServerOptions {
	return webhook.ServerOptions{Upkeep: webhook.UpkeepOff, CRDs: []webhook.CRD{{Name: "widgets.toys.example", Handler: new(informer.Handler)}}}
}

func TestMistakesInTheSetUpAreNamed(t *testing.T) {
	for want, setup := range map[string]func(*app.App) error{
		"function is nil": nil,
		"added nothing":   func(*app.App) error { return nil },
		"panic: oops":     func(*app.App) error { panic("oops") },
		"part 1 is nil":   func(a *app.App) error { a.Add((*informer.Informer[*corev1.Pod])(nil)); return nil },
		"part 2 is nil":   func(a *app.App) error { a.Add(new(mailer), reconcile.RunnerFunc(nil)); return nil },
		"Sources is empty": func(a *app.App) error {
			return a.Controller("idle", idle, reconcile.Options{})
		},
		"controller idle, which would run on every replica": func(a *app.App) error {
			c, err := reconcile.New("idle", idle, withSource())
			a.Add(c)
			return err
		},
		"build it with App.Webhook": func(a *app.App) error { a.Add(new(webhook.Server)); return nil },
		"controller idle: another has the same name": func(a *app.App) error {
			require.NoError(t, a.Controller("idle", idle, withSource()))
			return a.Controller("idle", idle, withSource())
		},
		"webhook: ": func(a *app.App) error { return a.Webhook(webhook.ServerOptions{}) },
		"called twice": func(a *app.App) error {
			require.NoError(t, a.Webhook(widgets()))
			return a.Webhook(widgets())
		},
	} {
		_, err := app.Parts("demo", unused, setup)
		assert.ErrorContains(t, err, want)
	}
	_, err := app.Parts("demo", nil, setup)
	require.ErrorContains(t, err, "config is nil")
	_, err = app.Parts("", unused, setup)
	require.ErrorContains(t, err, "needs a name")
}

func TestNothingIsAddedAfterTheSetUp(t *testing.T) {
	var kept *app.App
	parts, err := app.Parts("demo", unused, func(a *app.App) error {
		kept = a
		c, err := a.NewController("idle", idle, withSource())
		a.Add(c) // not needed, and harmless
		return err
	})
	require.NoError(t, err)
	assert.Len(t, parts, 2, "the Events and the controller")
	require.ErrorContains(t, kept.Controller("late", idle, withSource()), "after the set-up")
	require.ErrorContains(t, kept.Webhook(widgets()), "after the set-up")
}

func TestATaskIsRetriedUntilItSucceedsAndHasNoTimeout(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		calls := 0
		h.Start(onKit(func(a *app.App) error {
			return a.Task("slow", func(ctx context.Context) error {
				if calls++; calls < 3 {
					return errors.New("not yet")
				}
				time.Sleep(10 * time.Minute)
				return ctx.Err()
			})
		}))
		h.Advance(24 * time.Hour)
		require.Len(t, h.Runs(), 3)
		assert.Equal(t, reconcile.OutcomeSuccess, h.Runs()[2].Outcome)
	})
}

// Gadget is in no scheme, and has no kind set, as from a generated clientset.
type Gadget struct{ corev1.ConfigMap }

func TestEventsNeedNoSchemeAndSurviveTheStop(t *testing.T) {
	named := func(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: "shop", Name: name, UID: "1"} }
	gadget := &Gadget{corev1.ConfigMap{ObjectMeta: named("generated")}}
	gadget.ManagedFields = []metav1.ManagedFieldsEntry{{APIVersion: "toys.example/v2"}}
	objects := []runtime.Object{
		&corev1.ConfigMap{ObjectMeta: named("built-in")},
		&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "cluster-scoped"}},
		&Gadget{corev1.ConfigMap{TypeMeta: metav1.TypeMeta{APIVersion: "toys.example/v1", Kind: "Widget"}, ObjectMeta: named("custom")}},
		&unstructured.Unstructured{Object: map[string]any{"apiVersion": "toys.example/v1", "kind": "Toy", "metadata": map[string]any{"namespace": "shop", "name": "dynamic"}}},
		gadget,
	}
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		h.Start(onKit(func(a *app.App) error {
			a.Add(reconcile.RunnerFunc(func(ctx context.Context) error {
				<-ctx.Done()
				for _, object := range objects {
					a.Events.Event(object, corev1.EventTypeNormal, "Stopped", "100%d done")
				}
				return nil
			}))
			return a.Controller("idle", idle, withSource())
		}))
		h.Stop()
		events, err := h.Kube.CoreV1().Events("").List(t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		var about []string
		for _, e := range events.Items {
			about = append(about, fmt.Sprint(e.Namespace, " ", e.InvolvedObject.APIVersion, " ", e.InvolvedObject.Kind, " ", e.InvolvedObject.Name))
			assert.Equal(t, "100%d done", e.Message)
			assert.Equal(t, "demo", e.Source.Component)
		}
		assert.ElementsMatch(t, []string{
			"shop v1 ConfigMap built-in", "default v1 Node cluster-scoped", "shop toys.example/v1 Widget custom",
			"shop toys.example/v1 Toy dynamic", "shop toys.example/v2 Gadget generated",
		}, about)
	})
}

// client-go names an Event by its object and the time, and the kit's clock can stand still.
func TestTwoEventsAtOneInstantAreBothKept(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		h.Start(onKit(func(a *app.App) error {
			for _, reason := range []string{"First", "Second"} {
				a.Events.Event(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n"}}, corev1.EventTypeNormal, reason, "")
			}
			return a.Controller("idle", idle, withSource())
		}))
		h.Stop()
		events, err := h.Kube.CoreV1().Events("").List(t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		assert.Len(t, events.Items, 2)
	})
}
