package metrics_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/metrics"
	"github.com/setpoint/setpoint/reconcile"
)

// podWith returns a Pod, whose conditions are a struct of its own. Each is given as "Type Status Reason".
func podWith(name string, conditions ...string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name}}
	for _, c := range conditions {
		words := strings.Fields(c)
		pod.Status.Conditions = append(pod.Status.Conditions,
			corev1.PodCondition{Type: corev1.PodConditionType(words[0]), Status: corev1.ConditionStatus(words[1]), Reason: words[2]})
	}
	return pod
}

// withConditions calls test in a bubble, once the Pods have been counted.
func withConditions(t *testing.T, pods []runtime.Object, test func(*testing.T, *fake.Clientset, *metrics.Conditions)) {
	synctest.Test(t, func(t *testing.T) {
		kube := fake.NewClientset(pods...)
		objects := informer.New(kube.CoreV1().Pods, informer.Options{})
		counts := metrics.NewConditions("Pod", objects)
		ctx, stop := context.WithCancel(t.Context())
		done := make(chan error)
		go func() { done <- reconcile.Run(ctx, objects, counts) }()
		defer func() { stop(); assert.NoError(t, <-done) }()
		synctest.Wait()
		test(t, kube, counts)
	})
}

func countedConditions(t *testing.T) (counted *metrics.Conditions) {
	withConditions(t, []runtime.Object{podWith("a", "Ready True Up")}, func(_ *testing.T, _ *fake.Clientset, c *metrics.Conditions) { counted = c })
	return counted
}

// conditionSeries returns each count by its labels, as "Type Status Reason".
func conditionSeries(t *testing.T, counts *metrics.Conditions) map[string]float64 {
	synctest.Wait()
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(counts)
	families, err := registry.Gather()
	require.NoError(t, err)
	series := map[string]float64{}
	for _, m := range families[0].GetMetric() {
		labels := map[string]string{}
		for _, label := range m.GetLabel() {
			labels[label.GetName()] = label.GetValue()
		}
		assert.Equal(t, "Pod", labels["kind"])
		series[labels["condition"]+" "+labels["status"]+" "+labels["reason"]] = m.GetGauge().GetValue()
	}
	return series
}

func TestConditionsFollowTheObjects(t *testing.T) {
	pods := []runtime.Object{podWith("a", "Ready True Up"), podWith("b", "Ready True Up"), podWith("new")}
	withConditions(t, pods, func(t *testing.T, kube *fake.Clientset, counts *metrics.Conditions) {
		assert.Equal(t, map[string]float64{"Ready True Up": 2}, conditionSeries(t, counts))

		_, err := kube.CoreV1().Pods("shop").UpdateStatus(t.Context(), podWith("a", "Ready False Down", "Stalled Maybe Down"), metav1.UpdateOptions{})
		require.NoError(t, err)
		assert.Equal(t, map[string]float64{"Ready True Up": 1, "Ready False Down": 1, "Stalled Unknown Down": 1}, conditionSeries(t, counts))

		require.NoError(t, kube.CoreV1().Pods("shop").Delete(t.Context(), "a", metav1.DeleteOptions{}))
		assert.Equal(t, map[string]float64{"Ready True Up": 1, "Ready False Down": 0, "Stalled Unknown Down": 0}, conditionSeries(t, counts))
	})
}

func TestTheLabelsOfConditionsAreBounded(t *testing.T) {
	var pods []runtime.Object
	for n := range 200 {
		pods = append(pods, podWith(fmt.Sprint("pod-", n), fmt.Sprint("Ready False Error", n), fmt.Sprint("Step", n, "\xff", strings.Repeat("x", 300), " True Done")))
	}
	withConditions(t, pods, func(t *testing.T, kube *fake.Clientset, counts *metrics.Conditions) {
		series := conditionSeries(t, counts)
		assert.Len(t, series, 21+17)
		assert.EqualValues(t, 180, series["Ready False Other"])
		assert.EqualValues(t, 184, series["Other True Done"])
		for labels := range series {
			assert.LessOrEqual(t, len(labels), 64+len(" True Done"))
		}

		_, err := kube.CoreV1().Pods("shop").Create(t.Context(), podWith("late", "Stalled True NoQuota"), metav1.CreateOptions{})
		require.NoError(t, err)
		assert.EqualValues(t, 1, conditionSeries(t, counts)["Stalled True NoQuota"])
	})
}
