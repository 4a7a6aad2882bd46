package app_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/metadata"

	"github.com/setpoint/setpoint/app"
	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

func TestAWarningThatRepeatsIsLimitedAndHidesNoOther(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		h.Start(onKit(func(a *app.App) error {
			node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n"}}
			for range 40 {
				a.Events.Event(node, corev1.EventTypeWarning, "Old", "")
				time.Sleep(time.Millisecond)
			}
			a.Events.Event(node, corev1.EventTypeWarning, "New", "")
			return a.Controller("idle", idle, withSource())
		}))
		h.Stop()
		events, err := h.Kube.CoreV1().Events("").List(t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		counts := map[string]int32{}
		for _, e := range events.Items {
			counts[e.Reason] += e.Count
		}
		assert.Equal(t, map[string]int32{"Old": 25, "New": 1}, counts)
	})
}

func TestAnEventAboutAMetadataOnlyObjectNamesItsTrueKind(t *testing.T) {
	kind := informer.Kind{GroupVersionKind: appsv1.SchemeGroupVersion.WithKind("ReplicaSet"), Resource: "replicasets", Namespaced: true}
	for name, c := range map[string]struct {
		opts informer.Options
		want string
	}{
		"by Kind":     {informer.Options{Kind: kind}, "apps/v1 ReplicaSet web"},
		"by Resource": {informer.Options{Resource: "replicasets.apps"}, "apps/v1 ReplicaSet web"},
		"by neither":  {informer.Options{}, " web$"},
	} {
		t.Run(name, func(t *testing.T) {
			reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
				h.Add(&appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}})
				h.Start(onKit(func(a *app.App) error {
					sets := informer.New(metadata.NewForConfigOrDie(a.Config).Resource(kind.GroupVersion().WithResource(kind.Resource)).Namespace, c.opts)
					a.Add(sets)
					return a.Controller("sets", reconcile.For(sets, func(_ context.Context, _ *reconcile.Request, set *metav1.PartialObjectMetadata) error {
						a.Events.Event(set, corev1.EventTypeNormal, "Seen", "")
						return nil
					}), reconcile.Options{Sources: []informer.Source{sets.Changes()}})
				}))
				h.Settle()
				h.Stop()
				events, err := h.Kube.CoreV1().Events("").List(t.Context(), metav1.ListOptions{})
				require.NoError(t, err)
				require.Len(t, events.Items, 1)
				about := events.Items[0].InvolvedObject
				assert.Regexp(t, c.want, fmt.Sprint(about.APIVersion, " ", about.Kind, " ", about.Name))
				assert.NotContains(t, about.String(), "PartialObjectMetadata")
			})
		})
	}
}
